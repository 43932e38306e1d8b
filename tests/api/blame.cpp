// A fault's message names the work that may have caused it.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <atomic>
#include <thread>

namespace gpumem::testing::blame {

constexpr std::uint64_t unmapped_address = 16;
const std::string culprit = "kernel write_to_address (grid 1x1x1, block 3x1x1) on \"victim\"";

Stream named_stream(gpumem_context_t context, const char *label) {
    auto options = sized<gpumem_stream_options_t>();
    options.label = label;
    Stream stream;
    REQUIRE_OK(gpumem_stream_create(context, &options, stream.out()));
    return stream;
}

std::size_t occurrences(const std::string &text, const std::string &phrase) {
    std::size_t count = 0;
    for (auto at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1)) {
        ++count;
    }
    return count;
}

struct Scene : Workspace {
    // A launch may be the call that meets the fault, so statuses are left to `message`.
    gpumem_status_t queue_good(gpumem_stream_t stream, gpumem_buffer_t buffer,
                               std::uint32_t threads = 2) const {
        return launch(kernel("increment_words"), stream, {writes(buffer), value(4U)}, threads);
    }
    void queue_bad(gpumem_stream_t stream) const {
        launch(kernel("write_to_address"), stream, {value(unmapped_address), writes_victim}, 3);
    }

    void queue_fifty() const {
        for (int round = 0; round < 25; ++round) {
            queue_good(left, bystander);
            if (round == 17) {
                queue_bad(right);
            } else {
                queue_good(right, victim);
            }
        }
    }

    std::string message() const {
        CHECK_STATUS(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER), GPUMEM_ERROR_DEVICE_FAULT);
        return gpumem_last_error_message();
    }

    Stream left = named_stream(context, "left");
    Stream right = named_stream(context, "right");
    Buffer bystander = make_labelled(context, 16, "bystander");
    Buffer victim = make_labelled(context, 16, "victim");
    gpumem_argument_t writes_victim = indirect(victim);
};

TEST_CASE("by default a fault lists the faulty launch among fifty, and no work that was awaited") {
    isolated({"GPUMEM_DEBUG=0"}, [] {
        Scene scene;
        const Buffer finished = make_labelled(scene.context, 16, "long gone");
        scene.set_words(scene.right, finished, 1);
        REQUIRE_OK(gpumem_buffer_wait(finished, GPUMEM_WAIT_FOREVER));
        scene.set_words(scene.left, finished, 1);
        REQUIRE_OK(gpumem_stream_wait(scene.left, GPUMEM_WAIT_FOREVER));

        Gate gate(scene, scene.right);
        scene.queue_fifty();
        REQUIRE_OK(gpumem_buffer_free_async(scene.victim.release()));
        gate.open();
        const std::string message = scene.message();
        INFO(message);
        CHECK(mentions(message.substr(message.find("stream \"right\":")), culprit));
        CHECK(mentions(message, "block 2x1x1) on \"victim\", 24 times"));
        CHECK(mentions(message, "GPUMEM_DEBUG=serial"));
        CHECK_FALSE(mentions(message, "set_words|long gone"));
    });
}

TEST_CASE("debug mode has the faulty launch among at most one suspect for each stream") {
    isolated({"GPUMEM_DEBUG=1"}, [] {
        const Scene scene;
        Gate gate(scene, scene.right);
        scene.queue_fifty();
        gate.open();
        const std::string message = scene.message();
        INFO(message);
        CHECK(mentions(message, "stream \"right\": " + culprit));
        CHECK(occurrences(message, "kernel ") <= 2);
    });
}

TEST_CASE("serial mode names the faulty launch alone, whatever other threads are launching") {
    isolated({"GPUMEM_DEBUG=serial"}, [] {
        const Scene scene;
        std::atomic<int> under_way = 0;
        std::vector<std::thread> others;
        for (gpumem_stream_t stream : {gpumem_stream_t(scene.left), gpumem_stream_t()}) {
            others.emplace_back([&, stream] {
                scene.queue_good(stream, scene.bystander);
                ++under_way;
                for (int round = 0; round < 200; ++round) {
                    scene.queue_good(stream, scene.bystander);
                }
            });
        }
        while (under_way != 2) {
            std::this_thread::yield();
        }
        scene.queue_fifty();
        for (std::thread &other : others) {
            other.join();
        }
        const std::string message = scene.message();
        INFO(message);
        CHECK(mentions(message, "stream \"right\": " + culprit));
        CHECK(occurrences(message, "kernel ") == 1);
    });
}

TEST_CASE(
    "a fault names copies, fills, graphs, declared work and a buffer in a freed one's place") {
    isolated({"GPUMEM_DEBUG=0"}, [] {
        const Scene scene;
        gpumem_graph_t graph = nullptr;
        REQUIRE_OK(gpumem_stream_begin_capture(scene.right));
        REQUIRE_OK(scene.queue_good(scene.right, scene.bystander));
        REQUIRE_OK(gpumem_stream_end_capture(scene.right, &graph));
        REQUIRE_OK(gpumem_graph_launch(graph, scene.right));
        REQUIRE_OK(gpumem_buffer_copy(scene.victim, scene.bystander));
        auto options = sized<gpumem_buffer_options_t>();
        options.stream = scene.right;
        Buffer tenant;
        REQUIRE_OK(gpumem_buffer_alloc(scene.context, 16, &options, tenant.out()));

        Gate gate(scene, scene.right);
        for (const char *label : {"first tenant", "second tenant"}) {
            REQUIRE_OK(gpumem_buffer_free_async(tenant.release()));
            options.label = label;
            REQUIRE_OK(gpumem_buffer_alloc(scene.context, 16, &options, tenant.out()));
            for (int round = 0; round < 3; ++round) {
                REQUIRE_OK(scene.queue_good(scene.right, tenant));
            }
        }
        void *address = nullptr;
        REQUIRE_OK(gpumem_buffer_copy_async(scene.victim, scene.bystander, scene.right));
        REQUIRE_OK(gpumem_buffer_fill_async(scene.victim, 0, 16, "x", 1, scene.right));
        REQUIRE_OK(gpumem_graph_launch(graph, scene.right));
        REQUIRE_OK(gpumem_buffer_begin_use(scene.victim, 0, scene.right, &address));
        REQUIRE_OK(gpumem_buffer_end_use(scene.victim, 0, scene.right));
        scene.queue_bad(scene.right);
        gate.open();
        const std::string message = scene.message();
        INFO(message);
        for (const char *line :
             {"\"first tenant\", 3 times", "\"second tenant\", 3 times",
              "a copy on \"victim\", \"bystander\"", "a fill on \"victim\"",
              "a graph's replay on \"bystander\"", "other code's declared work on \"victim\""}) {
            CHECK(mentions(message, line));
        }
        gpumem_graph_free(graph);
    });
}

TEST_CASE("thousands of launches give a bounded message that still names the faulty kernel") {
    NEEDS_SIMULATOR(); // A GPU's launches stall once about a thousand are queued.
    isolated({"GPUMEM_DEBUG=0", "GPUMEM_SIM_SEED=0"}, [] {
        const Scene scene;
        const Buffer wordy = make_labelled(scene.context, 16, std::string(5000, 'w'));
        std::vector<Stream> streams;
        for (int count = 0; count < 8; ++count) {
            streams.push_back(make_stream(scene.context));
        }
        for (std::uint32_t threads = 1; threads <= 300; ++threads) {
            const Arguments arguments{indirect(wordy, GPUMEM_ACCESS_READ)};
            launch(scene.kernel("nothing"), scene.right, arguments, threads);
            for (const Stream &stream : streams) {
                launch(scene.kernel("nothing"), stream, arguments, threads);
            }
        }
        scene.queue_bad(scene.right);
        CHECK_STATUS(gpumem_stream_wait(scene.right, GPUMEM_WAIT_FOREVER),
                     GPUMEM_ERROR_DEVICE_FAULT);
        const std::string message = scene.message();
        CHECK(message.size() < 64 * KiB);
        CHECK(mentions(message, "write_to_address"));
    });
}

} // namespace gpumem::testing::blame

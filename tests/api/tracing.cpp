// What GPUMEM_TRACE records. The strict reader also checks that each trace is well formed.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/workspace.h"
#include "trace/reader.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

namespace gpumem::testing::tracing {

using Kind = trace::Record::Kind;
using Lines = std::vector<std::string>;

// An isolated child shares its parent's.
class Folder {
public:
    Folder() { std::filesystem::create_directories(path_); }
    Folder(const Folder &) = delete;
    Folder &operator=(const Folder &) = delete;
    ~Folder() {
        if (!is_isolated()) {
            std::filesystem::remove_all(path_);
        }
    }

    std::string file(const std::string &name = "trace") const { return path_ / name; }
    std::string setting(const std::string &name = "trace") const {
        return "GPUMEM_TRACE=" + file(name);
    }
    std::vector<std::string> files() const {
        std::vector<std::string> all;
        for (const auto &entry : std::filesystem::directory_iterator(path_)) {
            all.push_back(entry.path());
        }
        std::sort(all.begin(), all.end());
        return all;
    }

private:
    std::filesystem::path path_ =
        std::filesystem::temp_directory_path() /
        ("gpumem-tracing-" + std::to_string(is_isolated() ? getppid() : getpid()));
};

struct Recorded {
    explicit Recorded(const std::string &path) {
        trace::Reader reader(path);
        std::map<std::uint64_t, std::string> streams{{0, "default"}};
        while (const trace::Record *record = reader.next_record()) {
            const std::string size = std::to_string(record->event.bytes);
            if (record->kind == Kind::stream) {
                streams[record->stream] = record->text;
            } else if (record->kind == Kind::reserved) {
                reserved.push_back(record->reserved_bytes);
            } else if (record->kind == Kind::fault) {
                lines.emplace_back("fault");
                fault = record->text;
            } else if (record->kind == Kind::exit) {
                lines.emplace_back("exit");
            } else if (record->event.operation == trace::Operation::free) {
                lines.push_back("free " + size);
                --live_blocks;
            } else {
                const std::string &stream = streams.at(record->stream);
                lines.push_back(size + " [" + record->text + "] on " +
                                (stream.starts_with("0x") ? "an address" : stream));
                ++live_blocks;
            }
            last_time = std::max(last_time, record->time);
        }
        CHECK(reader.is_versioned());
        CHECK(reader.warning() == "");
    }

    Lines lines;
    std::vector<std::uint64_t> reserved;
    std::string fault;
    int live_blocks = 0;
    std::uint64_t last_time = 0;
};

Outcome record(const char *scenario, const Environment &environment) {
    return run_program({beside_executable("watched"), scenario, module_path()}, environment);
}

std::string hostile_label() {
    std::string label = "\" # \\\" \\x41 \nf 1 1\n";
    for (int code = 1; code < 256; ++code) {
        label += static_cast<char>(code);
    }
    return label + "\\";
}

void allocate_variously() {
    const Context context = make_context();
    const std::string hostile = hostile_label();
    auto stream_options = sized<gpumem_stream_options_t>();
    stream_options.label = hostile.c_str();
    Stream stream;
    REQUIRE_OK(gpumem_stream_create(context, &stream_options, stream.out()));
    auto options = sized<gpumem_buffer_options_t>();
    options.stream = stream;
    options.label = hostile.c_str();
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, 1, &options, buffer.out()));
    buffer.free();

    make_buffer(context, 2);
    make_labelled(context, 3, std::string(2000, '"'));
    make_buffer(context, 0);
    make_buffer(context, 4, GPUMEM_MEMORY_PINNED);
    make_pointer(context, 5, raw_stream_of(stream));
    REQUIRE_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));

    options.stream = nullptr;
    options.label = "grows";
    options.max_size = 8 * MiB;
    REQUIRE_OK(gpumem_buffer_alloc(context, 6, &options, buffer.out()));
    REQUIRE_OK(gpumem_buffer_resize(buffer, 7, nullptr));
}

TEST_CASE("the trace has every allocation and free with its stream and any label") {
    const Folder folder;
    for (const char *mode : {"GPUMEM_DEBUG=0", "GPUMEM_DEBUG=1"}) {
        isolated({folder.setting(), mode}, allocate_variously);
        if (!is_isolated()) {
            CAPTURE(mode);
            const Recorded recorded(folder.file());
            CHECK(recorded.lines == Lines{"1 [" + hostile_label() + "] on " + hostile_label(),
                                          "free 1", "2 [] on default", "free 2",
                                          "3 [" + std::string(1024, '"') + "] on default", "free 3",
                                          "5 [] on an address", "free 5", "6 [grows] on default",
                                          "free 6", "7 [grows] on default", "free 7", "exit"});
            CHECK(recorded.last_time > 0);
        }
    }
}

TEST_CASE("threads and resizes leave a whole trace, whose reserved total is the statistics'") {
    constexpr int threads = 4;
    constexpr int rounds = 200;
    const Folder folder;
    isolated({folder.setting(), "GPUMEM_DEBUG=0"}, [] {
        Context context = make_context();
        std::vector<std::thread> workers;
        workers.reserve(threads);
        for (int count = 0; count < threads; ++count) {
            workers.emplace_back([&] {
                for (int round = 0; round < rounds; ++round) {
                    gpumem_buffer_t buffer = nullptr;
                    gpumem_buffer_alloc(context, 12345, nullptr, &buffer);
                    gpumem_buffer_free_async(buffer);
                }
            });
        }
        for (std::thread &worker : workers) {
            worker.join();
        }
        const Buffer resized = make_labelled(context, 100, "resized");
        for (const std::size_t size : {200 * KiB, 8 * MiB, 70 * MiB, 71 * MiB, KiB}) {
            const Buffer obstacle = make_buffer(context, 4 * MiB);
            REQUIRE_OK(gpumem_buffer_resize(resized, size, nullptr));
        }
        REQUIRE_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(gpumem_context_trim(context, 0));
        // The statistics travel in the trace itself, as the label of a block that stays.
        make_buffer(context, 1).release();
        const gpumem_pool_stats_t stats = stats_of(context);
        make_labelled(context, 1,
                      std::to_string(stats.reserved_bytes) + " " +
                          std::to_string(stats.peak_reserved_bytes))
            .release();
    });
    if (!is_isolated()) {
        const Recorded recorded(folder.file());
        const auto count = [&](const std::string &line) {
            return std::count(recorded.lines.begin(), recorded.lines.end(), line);
        };
        CHECK(count("12345 [] on default") == threads * rounds);
        CHECK(count("free 12345") == threads * rounds);
        for (const std::size_t size : {200 * KiB, 8 * MiB, 70 * MiB, 71 * MiB, KiB}) {
            CHECK(count(std::to_string(size) + " [resized] on default") == 1);
        }
        CHECK(recorded.live_blocks == 2);
        REQUIRE_FALSE(recorded.reserved.empty());
        const auto peak = *std::max_element(recorded.reserved.begin(), recorded.reserved.end());
        CHECK(count("1 [" + std::to_string(recorded.reserved.back()) + " " + std::to_string(peak) +
                    "] on default") == 1);
    }
}

TEST_CASE("the trace survives a fault that is followed by abort") {
    const Folder folder;
    CHECK(record("fault-and-abort", {folder.setting()}).ending == "signal 6");
    const Recorded recorded(folder.file());
    CHECK(recorded.lines ==
          Lines{"1000 [early] on work", "2000 [kept] on work", "fault", "free 1000"});
    CHECK(mentions(recorded.fault, "kernel set_words"));
}

TEST_CASE("the trace counts frees that come during the exit, and %p names the process") {
    const Folder folder;
    CHECK(record("free-late", {folder.setting("%p-%p")}).ending == "exit 0");
    REQUIRE(folder.files().size() == 1);
    const std::string process =
        std::to_string(std::stoi(folder.files()[0].substr(folder.file("").size())));
    const Recorded recorded(folder.file(process + "-" + process));
    CHECK(recorded.live_blocks == 0);
    CHECK(recorded.lines.back() == "exit");
}

TEST_CASE("a forked child adds nothing to the trace") {
    SKIP_UNLESS(!is_sanitized, "a sanitizer's own exit checks miss the parent's threads");
    const Folder folder;
    CHECK(record("fork-and-exit", {folder.setting()}).ending == "exit 0");
    CHECK(Recorded(folder.file()).lines ==
          Lines{"1000 [the parent's] on work", "free 1000", "exit"});
}

TEST_CASE("a second process that is given the same path records beside the first") {
    const Folder folder;
    isolated({folder.setting()}, [] {
        const Context context = make_context();
        const Buffer buffer = make_labelled(context, 1, "first process");
        CHECK(record("use-everything", {}).ending == "exit 0");
    });
    if (!is_isolated()) {
        REQUIRE(folder.files().size() == 2);
        CHECK(Recorded(folder.file()).lines ==
              Lines{"1 [first process] on default", "free 1", "exit"});
        const Recorded second(folder.files()[1]);
        CHECK(second.lines.front() == "1000 [values] on work");
        CHECK(second.live_blocks == 0);
    }
}

TEST_CASE("a trace that cannot be written is an error that names the variable") {
    const Folder folder;
    isolated({folder.setting("missing/trace")}, [&] {
        Context context;
        CHECK_ERROR(gpumem_context_create(nullptr, context.out()), GPUMEM_ERROR_IO, "GPUMEM_TRACE",
                    folder.file("missing/trace"));
    });
}

} // namespace gpumem::testing::tracing

// The helper process: its life, its room on the device, and every way in which it can fail.
#include "rescue/protocol.h"
#include "rescue_rig.h"

#include <csignal>

namespace gpumem::testing::rescuing {
namespace {

constexpr gpumem_status_t helper_failed = GPUMEM_ERROR_HELPER_FAILED;

pid_t only_child() {
    const std::vector<pid_t> all = children();
    REQUIRE(all.size() == 1);
    return all[0];
}

// NVIDIA's driver opens files of its own when it first needs them, so on a GPU only sockets count.
Names open_descriptors() {
    Names names = names_in("/proc/self/fd");
    std::erase_if(names, [](const std::string &name) {
        std::error_code closed;
        const auto status = std::filesystem::status("/proc/self/fd/" + name, closed);
        return closed || !(on_simulator() || std::filesystem::is_socket(status));
    });
    return names;
}

void check_nothing_is_left(const Names &descriptors_before) {
    CHECK(eventually([] { return children().empty(); }));
    CHECK(eventually([&] { return open_descriptors() == descriptors_before; }));
    CHECK(eventually([] { return threads_named("gpumem-rescue").empty(); }));
}

// Shell scripts that play the tool.
class StandIn {
public:
    void play(const std::string &script, gpumem_status_t answer_status = GPUMEM_SUCCESS) const {
        const rescue::Answer answer{answer_status, {"its own words"}};
        const std::string answer_path =
            folder_.write("answer", {reinterpret_cast<const char *>(&answer), sizeof answer});
        const std::string path = folder_.write(
            "tool", "#!/bin/sh\nlisten() { dd bs=64k count=1 status=none <&3 >/dev/null; }\n"
                    "answer() { dd bs=64k status=none <'" +
                        answer_path + "' >&3; }\n" + script);
        std::filesystem::permissions(path, std::filesystem::perms::owner_all);
        setenv("GPUMEM_TOOL", path.c_str(), 1);
    }

private:
    Folder folder_;
};

Context context_with_headroom(std::uint64_t bytes, std::uint32_t flags = 0) {
    auto options = sized<gpumem_context_options_t>();
    options.flags = flags;
    options.rescue_headroom_bytes = bytes;
    Context context;
    REQUIRE_OK(gpumem_context_create(&options, context.out()));
    return context;
}

} // namespace

TEST_CASE("one helper serves many calls, a new one follows it, and none leaves anything behind") {
    NEEDS_PAGES();
    for (const auto on_child_exit : {SIG_DFL, SIG_IGN}) {
        isolated([&] {
            REQUIRE(std::signal(SIGCHLD, on_child_exit) != SIG_ERR);
            const Context context = make_context();
            const Keepsake keepsake(context);
            const Names descriptors = open_descriptors();
            CHECK_OK(keepsake.rescue());
            const pid_t first = only_child();
            for (int call = 0; call < 20; ++call) {
                CHECK_OK(keepsake.rescue());
            }
            CHECK(only_child() == first);

            REQUIRE(kill(first, SIGKILL) == 0);
            CHECK_OK(keepsake.rescue());
            const pid_t second = only_child();
            CHECK(second != first);
            REQUIRE(kill(second, SIGKILL) == 0);
            check_nothing_is_left(descriptors);
        });
    }
}

TEST_CASE("an idle helper ends by itself, and is collected") {
    NEEDS_PAGES();
    SKIP_UNLESS(!is_sanitized && std::getenv("GPUMEM_SIM_SEED") == nullptr,
                "takes five seconds, so it runs in one mode only");
    isolated([] {
        const Context context = make_context();
        const Keepsake keepsake(context);
        const Names descriptors = open_descriptors();
        CHECK_OK(keepsake.rescue());
        std::this_thread::sleep_for(std::chrono::seconds(5));
        check_nothing_is_left(descriptors);
        CHECK_OK(keepsake.rescue());
    });
}

TEST_CASE("a helper does not inherit the signals that its caller blocks") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated([] {
        sigset_t blocked;
        sigemptyset(&blocked);
        sigaddset(&blocked, SIGTERM);
        REQUIRE(pthread_sigmask(SIG_BLOCK, &blocked, nullptr) == 0);
        const Context context = make_context();
        const StandIn tool;
        tool.play("listen; kill -TERM $$; exit 3");
        CHECK_ERROR(Keepsake(context).rescue(), helper_failed, "signal 15");
    });
}

TEST_CASE("a tool that is missing or misbehaves is a status, and the right one then works") {
    NEEDS_PAGES();
    isolated([] {
        const Context context = make_context();
        const Keepsake keepsake(context);
        const Buffer large = make_buffer(context, 33 * MiB); // two requests
        const Folder folder;
        const StandIn tool;
        const Names descriptors = open_descriptors();

        setenv("GPUMEM_TOOL", (folder / "missing").c_str(), 1);
        CHECK_ERROR(keepsake.rescue(), helper_failed, folder / "missing", "no such file");
        tool.play("exit 3");
        CHECK_ERROR(keepsake.rescue(), helper_failed, "exited with status 3");
        tool.play("listen; printf rubbish >&3; sleep 30");
        CHECK_ERROR(keepsake.rescue(), helper_failed, "does not answer as");
        tool.play("listen; answer; sleep 30", -12345);
        CHECK_ERROR(keepsake.rescue(), helper_failed, "its own words");
        tool.play("listen; answer; sleep 30", GPUMEM_ERROR_VERSION_MISMATCH);
        CHECK_ERROR(keepsake.rescue(), GPUMEM_ERROR_VERSION_MISMATCH, "its own words");
        // A fatal status of the helper's is not this process's.
        tool.play("listen; answer; sleep 30", GPUMEM_ERROR_DEVICE_FAULT);
        CHECK_ERROR(keepsake.rescue(), helper_failed, "its own words");
        for (const char *script : {"sleep 30", "listen; answer; sleep 30"}) {
            tool.play(script);
            CHECK_ERROR(keepsake.rescue(100 * millisecond), helper_failed, "no answer in 100 ms");
        }
        tool.play("listen; answer; listen; listen; answer; kill -KILL $$");
        CHECK_ERROR(gpumem_buffer_rescue_to_file(large, (folder / "file").c_str(), nullptr),
                    helper_failed, "signal 9");
        CHECK(folder.names().empty());
        check_nothing_is_left(descriptors);

        REQUIRE(std::signal(SIGCHLD, SIG_IGN) != SIG_ERR);
        tool.play("exit 3");
        CHECK_ERROR(keepsake.rescue(), helper_failed, "has gone");
        unsetenv("GPUMEM_TOOL");
        CHECK_OK(keepsake.rescue());
    });
}

TEST_CASE("a device in exclusive mode is refused, but its pinned memory is rescued") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        const auto set_attribute = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
            driver_symbol("gpumem_sim_set_attribute"));
        REQUIRE(set_attribute(0, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE,
                              CU_COMPUTEMODE_EXCLUSIVE_PROCESS) == 0);
        CHECK_ERROR(gpumem_context_check_rescue(context), GPUMEM_ERROR_UNSUPPORTED, "exclusive");
        CHECK_ERROR(Keepsake(context).rescue(), GPUMEM_ERROR_UNSUPPORTED, "exclusive");
        CHECK_BYTES(rescued(make_buffer(context, noise(KiB), GPUMEM_MEMORY_PINNED)), noise(KiB));
        CHECK(children().empty());
    });
}

TEST_CASE("a program can ask beforehand whether a rescue would work, and no helper starts") {
    NEEDS_PAGES();
    isolated([] {
        const Context context = make_context();
        CHECK_OK(gpumem_context_check_rescue(context));
        CHECK(children().empty());
        CHECK_OK(Keepsake(context).rescue());
        CHECK_STATUS(gpumem_context_check_rescue(nullptr), GPUMEM_ERROR_INVALID_HANDLE);
    });
}

TEST_CASE("asking beforehand gives the reason why a rescue would fail") {
    NEEDS_SIMULATOR();
    struct Obstacle {
        std::string setting;
        gpumem_status_t status;
        const char *reason;
    };
    for (const Obstacle &obstacle : std::vector<Obstacle>{
             {"GPUMEM_POOL=slabs", GPUMEM_ERROR_UNSUPPORTED, "GPUMEM_POOL"},
             {"GPUMEM_SIM_HIDE=cuMemCreate", GPUMEM_ERROR_UNSUPPORTED, "cannot map pages"},
             {"GPUMEM_SIM_HIDE=cuMemExportToShareableHandle", GPUMEM_ERROR_UNSUPPORTED, "share"},
             {"GPUMEM_SIM_HIDE=cuMemImportFromShareableHandle", GPUMEM_ERROR_UNSUPPORTED, "share"},
             {"GPUMEM_TOOL=" + beside_executable("absent"), helper_failed, "no such file"},
             {"GPUMEM_TOOL=" + beside_executable("gpumem.h.txt"), helper_failed, "denied"},
             {"GPUMEM_TOOL=" + beside_executable("."), helper_failed, "denied"}}) {
        CAPTURE(obstacle.setting);
        const bool names_pool = obstacle.setting.starts_with("GPUMEM_POOL=");
        isolated(names_pool ? Environment{obstacle.setting}
                            : Environment{obstacle.setting, "GPUMEM_POOL=pages"},
                 [&] {
                     const Context context = make_context();
                     CHECK_ERROR(gpumem_context_check_rescue(context), obstacle.status,
                                 obstacle.reason);
                     CHECK_STATUS(Keepsake(context).rescue(), obstacle.status);
                 });
    }
}

TEST_CASE("a helper with no room says how to make some") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        const Keepsake keepsake(context);
        setenv("GPUMEM_SIM_BYTES", "4KiB", 1); // only the helper has yet to read it
        CHECK_ERROR(keepsake.rescue(), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "no room",
                    "GPUMEM_RESCUE_HEADROOM");
        unsetenv("GPUMEM_SIM_BYTES");
        CHECK_OK(keepsake.rescue());
    });
}

TEST_CASE("on a full GPU a rehearsal finds no room, and after a fault the headroom makes it") {
    NEEDS_PAGES();
    NEEDS_GPU();
    isolated({"GPUMEM_RESCUE_HEADROOM=1GiB"}, [] {
        const Workspace workspace;
        const Keepsake keepsake(workspace.context);
        REQUIRE_OK(launch(workspace.kernel("nothing"), nullptr, {}));
        const PrimaryContext current;
        // It goes back when the process ends. The driver keeps a little for its own needs.
        CUdeviceptr taken = 0;
        REQUIRE_CUDA(cuda().cuMemAlloc(&taken, device_free_bytes(workspace.context) - 128 * MiB));
        CHECK_ERROR(keepsake.rescue(), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "no room");
        make_fault(workspace);
        CHECK_OK(keepsake.rescue());
    });
}

TEST_CASE("idle pages go before the helper starts, and headroom too once the device has faulted") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated([] {
        const Workspace workspace;
        const Keepsake keepsake(workspace.context);
        const auto held = [] { return simulator().counts(0).device_bytes; };
        const std::uint64_t needed = held();
        const Context other = context_with_headroom(GiB);
        // No helper ever starts, so what has gone went before.
        setenv("GPUMEM_TOOL", beside_executable("no such tool").c_str(), 1);

        REQUIRE_OK(try_to_allocate(other, 64 * MiB));
        CHECK(held() == needed + GiB + 64 * MiB);
        CHECK_STATUS(keepsake.rescue(), helper_failed);
        CHECK(held() == needed + GiB);

        REQUIRE_OK(try_to_allocate(workspace.context, 64 * MiB));
        REQUIRE(simulator().inject_fault(0, 0) == 0); // which no call has seen yet
        CHECK_STATUS(keepsake.rescue(), helper_failed);
        CHECK(held() == needed);
        unsetenv("GPUMEM_TOOL");
        CHECK_OK(keepsake.rescue());
    });
}

TEST_CASE("headroom comes from the option or else the setting, and goes with its context") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_RESCUE_HEADROOM=64MiB"}, [] {
        const auto held = [] { return simulator().counts(0).device_bytes; };
        Context context = make_context(8 * MiB);
        CHECK(held() == 64 * MiB);
        CHECK(reserved_bytes_of(context) == 0);
        CHECK_OK(try_to_allocate(context, 8 * MiB));
        REQUIRE_OK(gpumem_context_trim(context, 0));
        CHECK(held() == 64 * MiB);
        REQUIRE_OK(context.free());
        CHECK(held() == 0);

        const Context shared = context_with_headroom(16 * MiB, GPUMEM_CONTEXT_SHARED);
        CHECK(held() == 16 * MiB);
        context_with_headroom(32 * MiB, GPUMEM_CONTEXT_SHARED);
        context_with_headroom(8 * MiB, GPUMEM_CONTEXT_SHARED);
        CHECK(held() == 32 * MiB);

        auto options = sized<gpumem_context_options_t>();
        for (const std::uint64_t too_much : {device_info().total_bytes, UINT64_MAX}) {
            options.rescue_headroom_bytes = too_much;
            CHECK_ERROR(gpumem_context_create(&options, context.out()),
                        GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "headroom");
        }
        setenv("GPUMEM_RESCUE_HEADROOM", "plenty", 1);
        CHECK_ERROR(gpumem_context_create(nullptr, context.out()), GPUMEM_ERROR_INVALID_ARGUMENT,
                    "GPUMEM_RESCUE_HEADROOM");
    });
}

} // namespace gpumem::testing::rescuing

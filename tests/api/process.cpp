// Drivers and devices that are present, old or missing; fork, exit and dlclose.
#include "support/process.h"
#include "support/catch.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

using namespace gpumem::testing;

namespace {

void check_driver_is_refused(gpumem_status_t status, const std::string &phrase) {
    auto driver = sized<gpumem_driver_info_t>();
    std::int32_t count = 0;
    CHECK_ERROR(gpumem_context_create(nullptr, Context().out()), status, phrase);
    CHECK_ERROR(gpumem_device_get_count(&count), status, phrase);
    CHECK_ERROR(gpumem_driver_get_info(&driver), status, phrase);

    std::uint64_t bytes = 0;
    CHECK(gpumem_version() > 0);
    CHECK(gpumem_status_is_fatal(status) == 0);
    CHECK_OK(gpumem_size_parse("1KiB", 0, &bytes));
    CHECK_OK(gpumem_buffer_free(nullptr));
}

void check_main_job(const Workspace &work, std::uint32_t kind) {
    CAPTURE(kind);
    const Stream stream = make_stream(work.context);
    const Buffer large = make_buffer(work.context, 40 * MiB, kind);
    const Buffer end = make_slice(large, 40 * MiB - KiB, KiB);
    const Buffer small = work.filled(1, kind, KiB);
    work.increment_words(stream, small);
    work.copy_words(nullptr, end, small);
    CHECK(runs(end) == Words{2});
}

void check_every_kind_works_and_leaks_nothing() {
    {
        const Workspace work;
        for (const std::uint32_t kind : memory_kinds) {
            check_main_job(work, kind);
        }
    }
    CHECK(simulator().live_resources() == "");
}

// `lifetimes` prints only what went wrong.
void check_silent_success(const std::vector<std::string> &command) {
    const Outcome outcome = run_program(command);
    CAPTURE(outcome.output);
    REQUIRE(outcome.ending == "exit 0");
    REQUIRE(outcome.output.empty());
}

// Several at a time, which is quicker on a GPU and shakes the timing of each. xargs fails if any
// does.
void check_silent_successes(const std::vector<std::string> &command, int times) {
    constexpr int at_once = 5;
    for (int done = 0; done < times; done += at_once) {
        CAPTURE(done);
        std::vector<std::string> wave{"/bin/sh", "-c", R"(seq "$0" | xargs -P "$0" -I {} "$@")",
                                      std::to_string(std::min(at_once, times - done))};
        wave.insert(wave.end(), command.begin(), command.end());
        check_silent_success(wave);
    }
}

// A process takes most of a second to start on a GPU.
int exits_to_try() {
    if (const char *setting = std::getenv("GPUMEM_EXIT_RUNS")) {
        return std::stoi(setting);
    }
    return on_simulator() && !is_sanitized ? 100 : 5;
}

std::vector<std::string> lifetime(const char *scenario) {
    return {beside_executable("lifetimes"), scenario, module_path()};
}

} // namespace

TEST_CASE("the driver and its devices describe themselves without starting a context") {
    isolated([] {
        auto driver = sized<gpumem_driver_info_t>();
        REQUIRE_OK(gpumem_driver_get_info(&driver));
        CHECK(driver.version >= 12000);
        CHECK(mentions(driver.path, on_simulator() ? "gpumem_sim" : "libcuda"));

        std::int32_t count = 0;
        REQUIRE_OK(gpumem_device_get_count(&count));
        REQUIRE(count >= 1);
        const gpumem_device_info_t info = device_info();
        CHECK(info.name[0] != 0);
        CHECK(info.total_bytes >= GiB);
        CHECK(Bytes(info.uuid, info.uuid + 16) != Bytes(16, 0));
        const auto attribute = [](CUdevice_attribute which) {
            std::int32_t result = -1;
            REQUIRE_OK(gpumem_device_get_attribute(0, which, &result));
            return result;
        };
        CHECK(info.compute_major == attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
        CHECK(info.compute_minor == attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
        CHECK(info.multiprocessors == attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
        CHECK(attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE) == 32);

        unsigned flags = 0;
        int active = 1;
        REQUIRE_CUDA(cuda().cuDevicePrimaryCtxGetState(0, &flags, &active));
        CHECK(active == 0);
    });
}

TEST_CASE("an ordinal with no device and an unknown attribute are named") {
    std::int32_t number = 0;
    REQUIRE_OK(gpumem_device_get_count(&number));
    for (const std::int32_t device : {-1, number, INT32_MAX}) {
        auto options = sized<gpumem_context_options_t>();
        options.device = device;
        auto info = sized<gpumem_device_info_t>();
        const std::string named = std::to_string(device);
        constexpr gpumem_status_t none = GPUMEM_ERROR_NO_DEVICE;
        CHECK_ERROR(gpumem_context_create(&options, Context().out()), none, named);
        CHECK_ERROR(gpumem_device_get_info(device, &info), none, named);
        CHECK_ERROR(gpumem_device_get_attribute(device, 1, &number), none, named);
    }
    CHECK_ERROR(gpumem_device_get_attribute(0, 99999, &number), GPUMEM_ERROR_INVALID_ARGUMENT,
                "99999");
}

TEST_CASE("no driver, a stub and a library that is no driver give their own errors") {
    const std::string missing = beside_executable("no_such_driver.so");
    isolated({"GPUMEM_DRIVER=" + missing},
             [&] { check_driver_is_refused(GPUMEM_ERROR_NO_DRIVER, missing); });
    isolated({"GPUMEM_DRIVER=" + beside_executable("placeholder_driver.so")},
             [] { check_driver_is_refused(GPUMEM_ERROR_UNUSABLE_DRIVER, "stub"); });
    isolated({"GPUMEM_DRIVER=" + beside_executable("test_kernels.sim.so")},
             [] { check_driver_is_refused(GPUMEM_ERROR_UNUSABLE_DRIVER, "test_kernels.sim.so"); });
}

TEST_CASE("a driver with no device counts none") {
    isolated({"CUDA_VISIBLE_DEVICES=", "GPUMEM_SIM_DEVICES=0"}, [] {
        std::int32_t count = -1;
        CHECK_OK(gpumem_device_get_count(&count));
        CHECK(count == 0);
        CHECK_ERROR(gpumem_context_create(nullptr, Context().out()), GPUMEM_ERROR_NO_DEVICE,
                    "device");
    });
}

TEST_CASE("a driver that lacks a required symbol is unusable") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_HIDE=cuCtxGetId"},
             [] { check_driver_is_refused(GPUMEM_ERROR_UNUSABLE_DRIVER, "cuCtxGetId"); });
}

TEST_CASE("a driver that lacks any virtual memory call still gives every kind of memory") {
    NEEDS_SIMULATOR();
    for (const std::string symbol :
         {"cuMemGetAllocationGranularity", "cuMemAddressReserve", "cuMemAddressFree", "cuMemCreate",
          "cuMemRelease", "cuMemMap", "cuMemUnmap", "cuMemSetAccess"}) {
        CAPTURE(symbol);
        isolated({"GPUMEM_SIM_HIDE=" + symbol}, check_every_kind_works_and_leaks_nothing);
    }
}

TEST_CASE("a missing optional symbol turns off only its feature") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_HIDE=cuFuncGetParamInfo"}, check_every_kind_works_and_leaks_nothing);
    isolated({"GPUMEM_SIM_HIDE=cuMemAllocManaged"}, [] {
        const Workspace work;
        auto options = sized<gpumem_buffer_options_t>();
        options.kind = GPUMEM_MEMORY_MANAGED;
        CHECK_ERROR(gpumem_buffer_alloc(work.context, 1, &options, Buffer().out()),
                    GPUMEM_ERROR_UNSUPPORTED, "managed");
        check_main_job(work, GPUMEM_MEMORY_DEVICE);
        check_main_job(work, GPUMEM_MEMORY_PINNED);
    });
}

TEST_CASE("the pool works when address space is scarce or refused") {
    NEEDS_SIMULATOR();
    isolated([] {
        auto options = sized<gpumem_sim_options_t>();
        options.address_space_bytes = 256 * MiB;
        REQUIRE(simulator().reset(&options) == 0);
        check_every_kind_works_and_leaks_nothing();
    });
    isolated([] {
        REQUIRE(simulator().fail_call("cuMemAddressReserve", 1, CUDA_ERROR_OUT_OF_MEMORY, 1) == 0);
        check_every_kind_works_and_leaks_nothing();
    });
}

TEST_CASE("a buffer can be larger than the largest reservation that the driver grants") {
    NEEDS_SIMULATOR();
    isolated([] {
        auto options = sized<gpumem_sim_options_t>();
        options.address_space_bytes = 256 * MiB;
        REQUIRE(simulator().reset(&options) == 0);
        CHECK_OK(make_buffer(make_context(), GiB).free());
    });
}

TEST_CASE("a forked child frees quietly and is refused work, and the parent carries on") {
    check_silent_success(lifetime("fork"));
}

TEST_CASE("objects in a static, a thread-local and an early exit handler free silently at exit") {
    REQUIRE(exits_to_try() > 0);
    check_silent_successes(lifetime("exit-with-objects"), exits_to_try());
}

TEST_CASE("exit does not wait for a running kernel after a wait has timed out") {
    check_silent_success(lifetime("exit-while-busy"));
}

TEST_CASE("loading the library opens no driver, and it can be closed with work pending") {
    Dl_info library{};
    REQUIRE(dladdr(gpumem_version_string(), &library) != 0);
    auto driver = sized<gpumem_driver_info_t>();
    REQUIRE_OK(gpumem_driver_get_info(&driver));
    check_silent_success({beside_executable("load_and_close"), library.dli_fname, driver.path});
}

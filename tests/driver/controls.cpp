// The functions of gpumem_sim.h, the environment, and what the simulator costs.
#include "harness.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

namespace gpumem::driver_tests {
namespace {

// The memory that the system has given to the simulator's file of pages.
std::size_t resident_bytes() {
    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code ignored;
        struct stat file {};
        if (testing::mentions(std::filesystem::read_symlink(entry, ignored), "gpumem-sim-memory") &&
            stat(entry.path().c_str(), &file) == 0) {
            return file.st_blocks * 512;
        }
    }
    FAIL("the simulator has no file of pages");
    return 0;
}

} // namespace

TEST_CASE("the counts follow every resource, and a reset drops them all", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    gpu.mapped_page();
    gpu.create(page, on_host);
    gpu.pinned_words(25);
    gpu.device_words(50);
    gpu.record(gpu.stream());

    using Numbers = std::vector<std::uint64_t>;
    const auto listed = [](const gpumem_sim_counts_t &live) {
        return Numbers{live.contexts,     live.streams,      live.events,   live.modules,
                       live.allocations,  live.pages,        live.mappings, live.reservations,
                       live.device_bytes, live.pinned_bytes, live.queued,   live.contexts_made};
    };
    CHECK(listed(counts()) == Numbers{1, 2, 1, 1, 2, 2, 1, 1, page + 200, page + 100, 1, 1});
    CHECK(listed(counts(0)) == Numbers{1, 2, 1, 1, 2, 1, 1, 0, page + 200, 0, 1, 1});
    CHECK(CONTROL(reset)(nullptr) == 0);
    CHECK(listed(counts()) == Numbers(12, 0));
    CHECK(resident_bytes() == 0);
}

TEST_CASE("a released handle's memory goes back when its last mapping does", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    constexpr std::size_t copies = 1000;
    constexpr std::size_t stride = 512 * gibibyte / 1024;
    const CUdeviceptr start = gpu.reserve(512 * gibibyte);
    const CUmemGenericAllocationHandle handle = gpu.create(page);
    for (std::size_t copy = 0; copy < copies; ++copy) {
        gpu.map(start + copy * stride, page, handle);
        STEP(set_access(start + copy * stride, page, on_device));
    }
    gpu.fill(start + (copies - 1) * stride, 1, 7);
    STEP(cu().cuMemRelease(handle));
    for (std::size_t copy = 1; copy < copies; ++copy) {
        STEP(cu().cuMemUnmap(start + copy * stride, page));
    }
    CHECK(gpu.read_word(start) == 7);
    CHECK(counts().device_bytes == page);
    CHECK(resident_bytes() <= page);
    STEP(cu().cuMemUnmap(start, page));
    CHECK(counts().device_bytes == 0);
    CHECK(resident_bytes() == 0);
}

TEST_CASE("the sticky codes, and no others, can be injected as faults", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    std::vector<int> sticky;
    for (int code = 1; code <= CUDA_ERROR_UNKNOWN; ++code) {
        if (CONTROL(inject_fault)(0, code) == 0) {
            sticky.push_back(code);
        }
    }
    CHECK(sticky ==
          std::vector{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911});
}

TEST_CASE("calls and waits are counted", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    const std::uint64_t before = CONTROL(call_count)(nullptr);
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(CONTROL(call_count)(nullptr) == before + 1);
    CHECK(CONTROL(call_count)("cuStreamCreate") == 2);
    CHECK(counts().host_waits == 0);

    gpu.record(stream);
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(counts().host_waits == 1);
    CHECK(counts().device_waits == 0);
    gpu.record(stream);
    STEP(cu().cuMemFreeHost(words_at(gpu.pinned_words(1))));
    CHECK(counts().host_waits == 2);
    CHECK(counts().device_waits == 1);
}

TEST_CASE("a planned failure strikes the nth call and does nothing else", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    const Gpu gpu;
    const auto next_three = [] {
        CUdeviceptr address = 0;
        return std::vector<int>{cu().cuMemAlloc(&address, 4), cu().cuMemAlloc(&address, 4),
                                cu().cuMemAlloc(&address, 4)};
    };
    constexpr int full = CUDA_ERROR_OUT_OF_MEMORY;
    CHECK(CONTROL(fail_call)("cuMemAlloc", 2, full, 0) == 0);
    CHECK(next_three() == std::vector{0, full, 0});
    CHECK(counts().allocations == 2);
    CHECK(CONTROL(fail_call)(nullptr, 2, full, 1) == 0);
    CHECK(next_three() == std::vector{0, full, full});
    CHECK(CONTROL(fail_call)(nullptr, 0, 0, 0) == 0);
    CHECK(next_three() == std::vector{0, 0, 0});

    CHECK(CONTROL(fail_call)("cuMemAlloc", 1, CUDA_ERROR_ASSERT, 0) == 0);
    CHECK(next_three() == std::vector<int>(3, CUDA_ERROR_ASSERT));
}

TEST_CASE("a fault stays on its own device, until a reset", "[simulator]") {
    NEEDS_SIMULATOR();
    gpumem_sim_options_t options{};
    options.device_count = 2;
    const FreshSimulator fresh(options);
    const Gpu gpu;
    CUcontext second = nullptr;
    STEP(cu().cuCtxCreate(&second, 0, 1));
    CHECK(CONTROL(inject_fault)(1, CUDA_ERROR_LAUNCH_TIMEOUT) == 0);
    CHECK(CONTROL(inject_fault)(1, 0) == 0);
    CHECK(cu().cuCtxSynchronize() == CUDA_ERROR_LAUNCH_TIMEOUT);
    STEP(cu().cuCtxDestroy(second));
    SUCCEEDS(cu().cuCtxSynchronize());
    CHECK(cu().cuCtxCreate(&second, 0, 1) == CUDA_ERROR_LAUNCH_TIMEOUT);

    const FreshSimulator again(options);
    STEP(cu().cuCtxCreate(&second, 0, 1));
    SUCCEEDS(cu().cuCtxDestroy(second));
    CHECK(counts(0).contexts_made == 0);
}

TEST_CASE("options and attributes limit what a device offers", "[simulator]") {
    NEEDS_SIMULATOR();
    gpumem_sim_options_t options{};
    options.device_bytes = 3 * page;
    options.address_space_bytes = gibibyte;
    const FreshSimulator fresh(options);
    Gpu gpu;
    gpu.create(2 * page);
    std::size_t free = 0;
    std::size_t total = 0;
    CUdeviceptr address = 0;
    STEP(cu().cuMemGetInfo(&free, &total));
    CHECK(free == page);
    CHECK(total == 3 * page);
    CHECK(cu().cuMemAlloc(&address, page + 1) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cu().cuMemAlloc(&address, SIZE_MAX) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cu().cuMemAddressReserve(&address, 2 * gibibyte, 0, 0, 0) == CUDA_ERROR_OUT_OF_MEMORY);

    const CUmemAllocationProp properties = properties_for(on_device);
    CUmemGenericAllocationHandle handle = 0;
    CHECK(CONTROL(set_attribute)(0, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0) ==
          0);
    CHECK(cu().cuMemCreate(&handle, page, &properties, 0) == CUDA_ERROR_NOT_SUPPORTED);
}

TEST_CASE("running out of addresses is an error that leaves the process usable", "[simulator]") {
    NEEDS_SIMULATOR();
    isolated([] {
        Gpu gpu;
        CUresult result = CUDA_SUCCESS;
        for (std::size_t size = 65536 * gibibyte; size >= 16 * gibibyte;) {
            CUdeviceptr address = 0;
            result = cu().cuMemAddressReserve(&address, size, 0, 0, 0);
            size /= result == CUDA_SUCCESS ? 1 : 2;
        }
        CHECK(result == CUDA_ERROR_OUT_OF_MEMORY);
        const CUdeviceptr word = gpu.device_words(1);
        STEP(launch(gpu.kernel("write_to_address"), nullptr, word));
        STEP(cu().cuCtxSynchronize());
        CHECK(gpu.read_word(word) == 1);
    });
}

TEST_CASE("an owner from before a reset cannot harm one from after it", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu before;
    const CUdeviceptr old_address = before.mapped_page().address;
    const FreshSimulator again;
    Gpu after;
    const CUdeviceptr address = after.mapped_page().address;

    CHECK(cu().cuMemUnmap(old_address, page) == CUDA_ERROR_INVALID_VALUE);
    SUCCEEDS(cu().cuMemAddressFree(old_address, page));
    SUCCEEDS(cu().cuDevicePrimaryCtxRelease(0));
    after.fill(address, 1, 2);
    CHECK(after.read_word(address) == 2);
}

TEST_CASE("the controls refuse bad arguments and change nothing", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    const Gpu gpu;
    gpumem_sim_options_t options{};
    gpumem_sim_counts_t live{};
    CHECK(CONTROL(reset)(&options) == -1);
    options.struct_size = sizeof options;
    options.device_count = 1000;
    CHECK(CONTROL(reset)(&options) == -1);
    CHECK(CONTROL(inject_fault)(1, 0) == -1);
    CHECK(CONTROL(inject_fault)(0, CUDA_ERROR_OUT_OF_MEMORY) == -1);
    CHECK(CONTROL(fail_call)("cuNoSuchCall", 1, 1, 0) == -1);
    CHECK(CONTROL(fail_call)(nullptr, 1, 0, 0) == -1);
    CHECK(CONTROL(hide_symbol)(nullptr) == -1);
    CHECK(CONTROL(set_attribute)(0, 0, 1) == -1);
    CHECK(CONTROL(start_work)(-1) == -1);
    CHECK(CONTROL(get_counts)(0, nullptr) == -1);
    CHECK(CONTROL(get_counts)(0, &live) == -1);
    live.struct_size = options.struct_size = 0xCDCDCDCD;
    CHECK(CONTROL(get_counts)(0, &live) == -1);
    CHECK(CONTROL(reset)(&options) == -1);
    SUCCEEDS(cu().cuCtxSynchronize());

    live.struct_size = offsetof(gpumem_sim_counts_t, streams);
    CHECK(CONTROL(get_counts)(0, &live) == 0);
    CHECK(live.contexts == 1);
    CHECK(live.streams == 0);
}

TEST_CASE("the environment sets the defaults", "[simulator]") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_DEVICES=3", "GPUMEM_SIM_BYTES=5GiB"}, [] {
        std::size_t total = 0;
        STEP(cu().cuInit(0));
        SUCCEEDS(cu().cuDeviceTotalMem(&total, 2));
        CHECK(total == 5 * gibibyte);
    });
    isolated({"GPUMEM_SIM_DEVICES=0"}, [] { CHECK(cu().cuInit(0) == CUDA_ERROR_NO_DEVICE); });
    isolated({"GPUMEM_SIM_BYTES=lots"}, [] { CHECK(cu().cuInit(0) == CUDA_ERROR_INVALID_VALUE); });
    isolated({"GPUMEM_SIM_HIDE=cuMemMap,cuMemAllocManaged"}, [] {
        CHECK(CONTROL(hide_symbol)("cuMemUnmap") == 0);
        CHECK(entry_point("cuMemMap", 10020) == nullptr);
        CHECK(entry_point("cuMemAllocManaged", 6000) == nullptr);
        CHECK(entry_point("cuMemUnmap", 10020) == nullptr);
        CHECK(entry_point("cuMemAlloc", 3020) != nullptr);
    });
}

TEST_CASE("sixty gibibytes of pages cost only what is touched, and few descriptors",
          "[simulator]") {
    NEEDS_SIMULATOR();
    isolated([] {
        const rlimit few{64, 64};
        REQUIRE(setrlimit(RLIMIT_NOFILE, &few) == 0);
        constexpr std::size_t size = 60 * gibibyte;
        Gpu gpu;
        const CUdeviceptr address = gpu.reserve(size);
        const CUmemAllocationProp properties = properties_for(on_device);
        for (std::size_t offset = 0; offset < size; offset += page) {
            CUmemGenericAllocationHandle handle = 0;
            cu().cuMemCreate(&handle, page, &properties, 0);
            cu().cuMemMap(address + offset, page, 0, handle, 0);
            cu().cuMemRelease(handle);
        }
        STEP(set_access(address, size, on_device));
        CHECK(counts().device_bytes == size);

        gpu.fill(address, size / 4, 0);
        gpu.fill(address + size / 2, page / 4, 1);
        CHECK(resident_bytes() >= page);
        CHECK(resident_bytes() <= 3 * page);
        STEP(cu().cuMemUnmap(address, size));
        CHECK(counts().device_bytes == 0);
        CHECK(resident_bytes() == 0);
    });
}

} // namespace gpumem::driver_tests

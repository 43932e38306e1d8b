// Facts about modules, launches and faults, on a GPU and on the simulator alike.
#include "harness.h"

#include <cstring>

namespace gpumem::driver_tests {

TEST_CASE("a kernel's parameters are laid out as a struct's fields are", "[facts]") {
    const Gpu gpu;
    CUfunction function = gpu.kernel("store_arguments");
    std::vector<std::size_t> layout;
    std::size_t offset = 0;
    std::size_t size = 0;
    for (std::size_t index = 0; index < 5; ++index) {
        SUCCEEDS(cu().cuFuncGetParamInfo(function, index, &offset, &size));
        layout.insert(layout.end(), {offset, size});
    }
    CHECK(layout == std::vector<std::size_t>{0, 1, 8, 8, 16, 2, 24, 8, 32, 4});
    CHECK(cu().cuFuncGetParamInfo(function, 5, &offset, &size) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuFuncGetParamInfo(gpu.kernel("nothing"), 0, &offset, &size) ==
          CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("arguments arrive one by one or packed", "[facts]") {
    Gpu gpu;
    const CUdeviceptr out = gpu.pinned_words(8);
    std::array<double, 4> stored{};
    STEP(launch(gpu.kernel("store_arguments"), nullptr, std::uint8_t{1}, out, std::uint16_t{2}, 8.5,
                4.5F));
    STEP(cu().cuCtxSynchronize());
    std::memcpy(stored.data(), words_at(out), sizeof stored);
    CHECK(stored == std::array{1.0, 2.0, 4.5, 8.5});

    struct {
        CUdeviceptr words;
        unsigned count, value;
    } packed{out, 2, 11};
    std::size_t size = sizeof packed;
    std::array<void *, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &packed,
                                CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    STEP(cu().cuLaunchKernel(gpu.kernel("set_words"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr,
                             extra.data()));
    STEP(cu().cuCtxSynchronize());
    CHECK(gpu.read(out, 2) == Words{11, 11});
}

TEST_CASE("each position of a grid runs once", "[facts]") {
    Gpu gpu;
    constexpr std::size_t threads = 2 * 3 * 4 * 5 * 6 * 7;
    CUdeviceptr words = gpu.device_words(threads);
    void *argument = &words;
    STEP(cu().cuLaunchKernel(gpu.kernel("count_positions"), 2, 3, 4, 5, 6, 7, 0, nullptr, &argument,
                             nullptr));
    STEP(cu().cuCtxSynchronize());
    CHECK((gpu.read(words, threads) == Words(threads, 1)));
}

TEST_CASE("atomics give CUDA's results", "[facts]") {
    Gpu gpu;
    CUdeviceptr words = gpu.device_words(12, 100);
    void *argument = &words;
    STEP(cu().cuLaunchKernel(gpu.kernel("use_atomics"), 1, 1, 1, 4, 1, 1, 0, nullptr, &argument,
                             nullptr));
    STEP(cu().cuCtxSynchronize());
    CHECK(gpu.read(words, 12) == Words{106, 96, 5, 100, 96, 111, 107, 1, 4, 9, 1, 101});
}

TEST_CASE("a launch beyond the limits is refused and does no harm", "[facts]") {
    const Gpu gpu;
    CUfunction nothing = gpu.kernel("nothing");
    using Size = std::array<unsigned, 3>;
    const auto launch_with = [&](Size grid, Size block, unsigned shared_bytes = 0) {
        return cu().cuLaunchKernel(nothing, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                   shared_bytes, nullptr, nullptr, nullptr);
    };
    constexpr Size one{1, 1, 1};
    constexpr CUresult refused = CUDA_ERROR_INVALID_VALUE;
    SUCCEEDS(launch_with({1, 65535, 1}, one));
    SUCCEEDS(launch_with(one, {4, 4, 64}, 48 * 1024));
    CHECK(launch_with({0, 1, 1}, one) == refused);
    CHECK(launch_with({1, 65536, 1}, one) == refused);
    CHECK(launch_with(one, {1, 0, 1}) == refused);
    CHECK(launch_with(one, {33, 32, 1}) == refused);
    CHECK(launch_with(one, {1, 1, 65}) == refused);
    CHECK(cu().cuLaunchKernel(gpu.kernel("spin"), 1, 1, 1, 1, 1, 1, 0, {}, {}, {}) == refused);

    constexpr auto shared_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CHECK(launch_with(one, one, 64 * 1024) == refused);
    SUCCEEDS(cu().cuFuncSetAttribute(nothing, shared_limit, 64 * 1024));
    SUCCEEDS(launch_with(one, one, 64 * 1024));
    CHECK(cu().cuFuncSetAttribute(nothing, shared_limit, 1024 * 1024) == refused);
    SUCCEEDS(cu().cuCtxSynchronize());
}

TEST_CASE("each load of a module has globals of its own", "[facts]") {
    Gpu gpu;
    const std::string image = kernel_image();
    for (const unsigned step : {3U, 5U}) {
        CUmodule loaded = nullptr;
        CUfunction advance = nullptr;
        CUdeviceptr counter = 0;
        CUdeviceptr constant = 0;
        std::size_t size = 0;
        STEP(cu().cuModuleLoadDataEx(&loaded, image.c_str(), 0, nullptr, nullptr));
        gpu.at_end([=] { cu().cuModuleUnload(loaded); });
        CHECK(cu().cuModuleGetFunction(&advance, loaded, "absent") == CUDA_ERROR_NOT_FOUND);
        CHECK(cu().cuModuleGetGlobal(&counter, &size, loaded, "absent") == CUDA_ERROR_NOT_FOUND);
        STEP(cu().cuModuleGetFunction(&advance, loaded, "advance_counter"));
        STEP(cu().cuModuleGetGlobal(&counter, &size, loaded, "counter"));
        STEP(cu().cuModuleGetGlobal(&constant, nullptr, loaded, "step"));
        CHECK(size == 4);

        STEP(cu().cuMemcpyHtoD(constant, &step, sizeof step));
        STEP(launch(advance, nullptr));
        STEP(cu().cuCtxSynchronize());
        CHECK(gpu.read_word(counter) == step);
    }
}

TEST_CASE("PTX that does not compile fails with a log", "[facts]") {
    const Gpu gpu;
    std::array<char, 32> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void *, 2> values{log.data(), words_at(log.size() - 1)};
    CUmodule loaded = nullptr;
    CHECK(cu().cuModuleLoadDataEx(&loaded, ".version 7.0\n.target sm_70\nnonsense", 2,
                                  options.data(), values.data()) == CUDA_ERROR_INVALID_PTX);
    CHECK(log.front() != '\0');
    CHECK(log.back() == '\0');
    CHECK(cu().cuModuleLoadDataEx(&loaded, "nonsense", 0, {}, {}) == CUDA_ERROR_INVALID_IMAGE);
}

TEST_CASE("after an illegal access only the virtual memory calls still release", "[facts]") {
    isolated([] {
        constexpr CUresult fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        CUcontext primary = nullptr;
        CUcontext other = nullptr;
        STEP(cu().cuInit(0));
        STEP(cu().cuCtxCreate(&other, 0, 0));
        STEP(cu().cuDevicePrimaryCtxRetain(&primary, 0));
        STEP(cu().cuCtxSetCurrent(primary));

        CUmodule loaded = nullptr;
        CUfunction write = nullptr;
        CUstream stream = nullptr;
        CUevent event = nullptr;
        CUdeviceptr device = 0;
        void *pinned = nullptr;
        Mapping mapping;
        const CUmemAllocationProp properties = properties_for(on_device);
        STEP(cu().cuModuleLoadDataEx(&loaded, kernel_image().c_str(), 0, nullptr, nullptr));
        STEP(cu().cuModuleGetFunction(&write, loaded, "write_to_address"));
        STEP(cu().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        STEP(cu().cuEventCreate(&event, 0));
        STEP(cu().cuEventRecord(event, stream));
        STEP(cu().cuMemAlloc(&device, page));
        STEP(cu().cuMemHostAlloc(&pinned, 8, CU_MEMHOSTALLOC_DEVICEMAP));
        STEP(cu().cuMemAddressReserve(&mapping.address, page, 0, 0, 0));
        STEP(cu().cuMemCreate(&mapping.handle, page, &properties, 0));
        STEP(cu().cuMemMap(mapping.address, page, 0, mapping.handle, 0));
        STEP(set_access(mapping.address, page, on_device));

        auto *marks = static_cast<unsigned *>(std::memset(pinned, 0, 8));
        STEP(launch(write, stream, marks));
        STEP(launch(write, stream, CUdeviceptr{0}));
        launch(write, stream, marks + 1); // the fault may be known already
        CHECK(cu().cuStreamSynchronize(stream) == fault);
        CHECK(marks[0] == 1);
        CHECK(marks[1] == 0);

        CUstreamCaptureStatus status{};
        unsigned long long id = 0;
        CUdeviceptr more = 0;
        CHECK(cu().cuStreamIsCapturing(stream, &status) == fault);
        CHECK(cu().cuStreamGetId(stream, &id) == fault);
        CHECK(cu().cuStreamQuery(stream) == fault);
        CHECK(cu().cuEventQuery(event) == fault);
        CHECK(launch(write, stream, marks) == fault);
        CHECK(cu().cuMemAlloc(&more, page) == fault);
        CHECK(cu().cuMemFree(device) == fault);
        CHECK(cu().cuMemFree(device) == fault);
        CHECK(cu().cuMemFreeHost(pinned) == fault);
        CHECK(cu().cuEventDestroy(event) == fault);
        CHECK(cu().cuStreamDestroy(stream) == fault);
        CHECK(cu().cuModuleUnload(loaded) == fault);
        SUCCEEDS(cu().cuCtxGetId(primary, &id));
        SUCCEEDS(cu().cuMemUnmap(mapping.address, page));
        SUCCEEDS(cu().cuMemRelease(mapping.handle));
        SUCCEEDS(cu().cuMemAddressFree(mapping.address, page));
        SUCCEEDS(cu().cuDevicePrimaryCtxRetain(&primary, 0));
        SUCCEEDS(cu().cuDevicePrimaryCtxRelease(0));

        SUCCEEDS(cu().cuCtxPushCurrent(other));
        CHECK(cu().cuCtxSynchronize() == fault);
        SUCCEEDS(cu().cuCtxDestroy(other));
        SUCCEEDS(cu().cuDevicePrimaryCtxRelease(0));
        CHECK(cu().cuDevicePrimaryCtxRetain(&primary, 0) != CUDA_SUCCESS);
    });
}

TEST_CASE("a kernel faults on a mapping that it has no access to", "[facts]") {
    isolated([] {
        Gpu gpu;
        const CUdeviceptr address = gpu.reserve(page);
        gpu.map(address, page, gpu.create(page));
        STEP(launch(gpu.kernel("write_to_address"), nullptr, address));
        CHECK(cu().cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

TEST_CASE("a failed assertion and a trap are faults with their own codes", "[facts]") {
    isolated([] {
        const Gpu gpu;
        STEP(launch(gpu.kernel("assert_is_zero"), nullptr, 0U));
        SUCCEEDS(cu().cuCtxSynchronize());
        STEP(launch(gpu.kernel("assert_is_zero"), nullptr, 1U));
        CHECK(cu().cuCtxSynchronize() == CUDA_ERROR_ASSERT);
        CHECK(cu().cuStreamQuery(nullptr) == CUDA_ERROR_ASSERT);
    });
    isolated([] {
        const Gpu gpu;
        STEP(launch(gpu.kernel("trap"), nullptr));
        CHECK(poll_to_end([] { return cu().cuStreamQuery(nullptr); }) == CUDA_ERROR_LAUNCH_FAILED);
    });
}

} // namespace gpumem::driver_tests

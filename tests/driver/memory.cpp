// Facts about allocations, mappings and pointers, on a GPU and on the simulator alike.
#include "harness.h"

namespace gpumem::driver_tests {
namespace {

struct Pointer {
    CUcontext context = nullptr;
    unsigned memory_type = 0;
    CUdeviceptr device_pointer = 0;
    CUdeviceptr host_pointer = 0;
    unsigned is_managed = 0;
    int ordinal = 0;
    CUdeviceptr range_start = 0;
    std::size_t range_size = 0;
    unsigned mapped = 0;
};

Pointer describe(CUdeviceptr address) {
    Pointer pointer;
    std::array attributes{CU_POINTER_ATTRIBUTE_CONTEXT,
                          CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                          CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                          CU_POINTER_ATTRIBUTE_HOST_POINTER,
                          CU_POINTER_ATTRIBUTE_IS_MANAGED,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                          CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                          CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                          CU_POINTER_ATTRIBUTE_MAPPED};
    std::array<void *, attributes.size()> fields{
        &pointer.context,      &pointer.memory_type, &pointer.device_pointer,
        &pointer.host_pointer, &pointer.is_managed,  &pointer.ordinal,
        &pointer.range_start,  &pointer.range_size,  &pointer.mapped};
    SUCCEEDS(cu().cuPointerGetAttributes(fields.size(), attributes.data(), fields.data(), address));
    return pointer;
}

} // namespace

TEST_CASE("allocations of no bytes or too many fail, and so do bad frees", "[facts]") {
    const Gpu gpu;
    CUdeviceptr address = 0;
    std::size_t total = 0;
    STEP(cu().cuDeviceTotalMem(&total, 0));
    CHECK(cu().cuMemAlloc(&address, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemAlloc(&address, total + gibibyte) == CUDA_ERROR_OUT_OF_MEMORY);

    STEP(cu().cuMemAlloc(&address, 1000));
    CHECK(address % 512 == 0);
    CHECK(cu().cuMemFree(address + 512) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemFreeHost(words_at(address)) == CUDA_ERROR_INVALID_VALUE);
    SUCCEEDS(cu().cuMemFree(address));
    CHECK(cu().cuMemFree(address) == CUDA_ERROR_INVALID_VALUE);
    SUCCEEDS(cu().cuMemFree(0));
}

TEST_CASE("frees and module calls wait for the whole device", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const auto waits = [&](const std::function<CUresult()> &call) {
        STEP(launch(gpu.kernel("spin"), stream, 50 * millisecond));
        SUCCEEDS(call());
        const bool idle = cu().cuStreamQuery(stream) == CUDA_SUCCESS;
        STEP(cu().cuStreamSynchronize(stream));
        return idle;
    };
    CUdeviceptr device = 0;
    void *pinned = nullptr;
    Words registered(4096);
    CUmodule loaded = nullptr;
    const std::string image = kernel_image();
    STEP(cu().cuMemAlloc(&device, page));
    STEP(cu().cuMemHostAlloc(&pinned, page, 0));
    STEP(cu().cuMemHostRegister(registered.data(), registered.size() * 4, 0));

    CHECK(waits([&] { return cu().cuMemFree(device); }));
    CHECK(waits([&] { return cu().cuMemFreeHost(pinned); }));
    CHECK(waits([&] { return cu().cuMemHostUnregister(registered.data()); }));
    CHECK(waits([&] { return cu().cuModuleLoadDataEx(&loaded, image.c_str(), 0, {}, {}); }));
    CHECK(waits([&] { return cu().cuModuleUnload(loaded); }));
}

TEST_CASE("the virtual memory calls do not wait for a running kernel", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr address = gpu.reserve(page);
    const Gate gate(gpu, stream);
    for (const CUmemLocation location : {on_device, on_host}) {
        const CUmemAllocationProp properties = properties_for(location);
        CUmemGenericAllocationHandle handle = 0;
        CHECK(cu().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
        SUCCEEDS(cu().cuMemCreate(&handle, page, &properties, 0));
        SUCCEEDS(cu().cuMemMap(address, page, 0, handle, 0));
        SUCCEEDS(set_access(address, page, on_device));
        SUCCEEDS(cu().cuMemUnmap(address, page));
        SUCCEEDS(cu().cuMemRelease(handle));
    }
    CHECK_FALSE(gate.gave_up());
}

TEST_CASE("a handle maps only whole, and only where nothing is mapped", "[facts]") {
    Gpu gpu;
    const CUmemAllocationProp properties = properties_for(on_device);
    std::size_t granularity = 0;
    CUmemGenericAllocationHandle odd = 0;
    SUCCEEDS(cu().cuMemGetAllocationGranularity(&granularity, &properties,
                                                CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK(granularity == page);
    CHECK(cu().cuMemCreate(&odd, page / 2, &properties, 0) == CUDA_ERROR_INVALID_VALUE);

    const CUdeviceptr address = gpu.reserve(4 * page);
    const CUmemGenericAllocationHandle handle = gpu.create(2 * page);
    CHECK(cu().cuMemMap(address, page, 0, handle, 0) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(cu().cuMemMap(address, page, page, handle, 0) == CUDA_ERROR_NOT_SUPPORTED);
    CHECK(set_access(address, 2 * page, on_device) == CUDA_ERROR_INVALID_VALUE);

    gpu.map(address, 2 * page, handle);
    CHECK(cu().cuMemMap(address + page, 2 * page, 0, handle, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemUnmap(address, page) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemAddressFree(address, 4 * page) == CUDA_ERROR_INVALID_VALUE);
}

// A GPU's driver may accept this.
TEST_CASE("the simulator refuses a mapping that runs past its reservation", "[simulator]") {
    NEEDS_SIMULATOR();
    Gpu gpu;
    CHECK(cu().cuMemMap(gpu.reserve(4 * page) + 3 * page, 2 * page, 0, gpu.create(2 * page), 0) ==
          CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("one handle shows the same bytes at two addresses, after its release too", "[facts]") {
    Gpu gpu;
    const CUdeviceptr address = gpu.reserve(2 * page);
    const CUmemAllocationProp properties = properties_for(on_device);
    CUmemGenericAllocationHandle handle = 0;
    STEP(cu().cuMemCreate(&handle, page, &properties, 0));
    STEP(cu().cuMemMap(address, page, 0, handle, 0));
    STEP(cu().cuMemMap(address + page, page, 0, handle, 0));
    SUCCEEDS(cu().cuMemRelease(handle));
    STEP(set_access(address, 2 * page, on_device));

    gpu.fill(address + page - 4, 2, 7); // across the two mappings
    CHECK(gpu.read_word(address) == 7);
    CHECK(gpu.read_word(address + 2 * page - 4) == 7);
    SUCCEEDS(cu().cuMemUnmap(address, 2 * page));
}

TEST_CASE("pages at a host location are shared by the host and the device", "[facts]") {
    Gpu gpu;
    const CUdeviceptr address = gpu.reserve(page);
    gpu.map(address, page, gpu.create(page, on_host));
    STEP(set_access(address, page, on_host));
    STEP(set_access(address, page, on_device));
    *words_at(address) = 41;
    STEP(launch(gpu.kernel("increment_words"), nullptr, address, 1U));
    STEP(cu().cuCtxSynchronize());
    CHECK(*words_at(address) == 42);
    CHECK(describe(address).memory_type == CU_MEMORYTYPE_HOST);
    CHECK(describe(address).host_pointer == address);
    CHECK(set_access(gpu.mapped_page().address, page, on_host) != CUDA_SUCCESS);
}

TEST_CASE("half a tebibyte of addresses can be reserved, with any alignment", "[facts]") {
    Gpu gpu;
    CUdeviceptr address = 0;
    STEP(cu().cuMemAddressReserve(&address, 512 * gibibyte, gibibyte, 0, 0));
    gpu.at_end([=] { cu().cuMemAddressFree(address, 512 * gibibyte); });
    CHECK(address % gibibyte == 0);

    const CUdeviceptr last_page = address + 512 * gibibyte - page;
    gpu.map(last_page, page, gpu.create(page));
    STEP(set_access(last_page, page, on_device));
    gpu.fill(last_page, 1, 3);
    CHECK(gpu.read_word(last_page) == 3);

    CUdeviceptr refused = 0;
    CHECK(cu().cuMemAddressReserve(&refused, std::size_t{1} << 60, 0, 0, 0) != CUDA_SUCCESS);
    CHECK(cu().cuMemAddressReserve(&refused, page, 3, 0, 0) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("a pointer into an allocation tells its kind and its range", "[facts]") {
    Gpu gpu;
    const CUdeviceptr managed = gpu.managed(4000);
    const CUdeviceptr device = gpu.device_words(1000);
    const CUdeviceptr pinned = gpu.pinned_words(1000);

    for (const CUdeviceptr start : {device, pinned, managed}) {
        INFO((start == device ? "device" : start == pinned ? "pinned" : "managed"));
        const Pointer pointer = describe(start + 100);
        CHECK(pointer.context == gpu.context());
        CHECK(pointer.memory_type == (start == pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE));
        CHECK(pointer.device_pointer == start + 100);
        CHECK(pointer.host_pointer == (start == device ? 0 : start + 100));
        CHECK(pointer.is_managed == (start == managed ? 1U : 0U));
        CHECK(pointer.ordinal == 0);
        CHECK(pointer.range_start == start);
        CHECK(pointer.range_size == 4000);
        CHECK(pointer.mapped == 1);

        CUdeviceptr base = 0;
        std::size_t size = 0;
        SUCCEEDS(cu().cuMemGetAddressRange(&base, &size, start + 100));
        CHECK(base == start);
        CHECK(size == 4000);
    }
}

TEST_CASE("a mapped pointer names its reservation, and its address range its mapping", "[facts]") {
    Gpu gpu;
    const CUdeviceptr reservation = gpu.reserve(4 * page);
    gpu.map(reservation + page, page, gpu.create(page));
    gpu.map(reservation + 2 * page, page, gpu.create(page));
    STEP(set_access(reservation + page, 2 * page, on_device));

    const Pointer pointer = describe(reservation + page + 8);
    CHECK(pointer.context == nullptr);
    CHECK(pointer.memory_type == CU_MEMORYTYPE_DEVICE);
    CHECK(pointer.ordinal == 0);
    CHECK(pointer.range_start == reservation);
    CHECK(pointer.range_size == 4 * page);
    CHECK(pointer.mapped == 1);

    CUdeviceptr base = 0;
    std::size_t size = 0;
    SUCCEEDS(cu().cuMemGetAddressRange(&base, &size, reservation + page + 8));
    CHECK(base == reservation + page);
    CHECK(size == page);
}

TEST_CASE("a hole beside a mapping can pass for mapped, but has no address range", "[facts]") {
    Gpu gpu;
    const CUdeviceptr reservation = gpu.reserve(3 * page);
    gpu.map(reservation + page, page, gpu.create(page));
    STEP(set_access(reservation + page, page, on_device));

    for (const CUdeviceptr hole : {reservation, reservation + 2 * page}) {
        CAPTURE(hole - reservation);
        if (on_simulator()) {
            // A GPU gives either answer, and this one is the more misleading.
            CHECK(describe(hole).mapped == 1);
            CHECK(describe(hole).memory_type == CU_MEMORYTYPE_DEVICE);
        }
        CUdeviceptr base = 0;
        std::size_t size = 0;
        CHECK(cu().cuMemGetAddressRange(&base, &size, hole) == CUDA_ERROR_NOT_FOUND);
    }
}

TEST_CASE("an unknown pointer is its own host pointer, and has nothing else", "[facts]") {
    const Gpu gpu;
    const Words pageable(4);
    const Pointer pointer = describe(address_of(pageable.data()));
    CHECK(pointer.context == nullptr);
    CHECK(pointer.memory_type == 0);
    CHECK(pointer.device_pointer == 0);
    CHECK(pointer.host_pointer == address_of(pageable.data()));
    CHECK(pointer.is_managed == 0);
    CHECK(pointer.ordinal == CU_DEVICE_INVALID);
    CHECK(pointer.range_size == 0);
    CHECK(pointer.mapped == 0);

    CUdeviceptr base = 0;
    CHECK(cu().cuMemGetAddressRange(&base, nullptr, address_of(pageable.data())) ==
          CUDA_ERROR_NOT_FOUND);
}

TEST_CASE("host memory is registered by the byte, and once at a time", "[facts]") {
    Gpu gpu;
    const CUdeviceptr device = gpu.device_words(64);
    alignas(4096) static std::array<unsigned, 1024> one_page;
    unsigned *first = one_page.data();
    unsigned *second = first + 512;

    STEP(cu().cuMemHostRegister(first, 64, CU_MEMHOSTREGISTER_DEVICEMAP));
    CHECK(cu().cuMemHostRegister(first + 4, 64, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    CHECK(describe(address_of(first)).memory_type == CU_MEMORYTYPE_HOST);
    CHECK(cu().cuMemcpyAsync(device, address_of(first), 128, nullptr) == CUDA_ERROR_INVALID_VALUE);
    SUCCEEDS(cu().cuMemHostRegister(second, 64, 0));
    SUCCEEDS(cu().cuMemHostUnregister(second));
    SUCCEEDS(cu().cuMemHostUnregister(first));
    CHECK(cu().cuMemHostUnregister(first) == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    CHECK(describe(address_of(first)).memory_type == 0);
}

} // namespace gpumem::driver_tests

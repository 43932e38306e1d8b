#include "harness.h"

#include <dlfcn.h>

#include <atomic>
#include <bit>
#include <cstdlib>

namespace gpumem::driver_tests {
namespace {

void *open_driver() {
    const char *choice = std::getenv("GPUMEM_DRIVER");
    std::string path = choice != nullptr ? choice : "libcuda.so.1";
    if (path == "sim") {
        path = testing::beside_executable("../../src/libgpumem_sim.so");
    }
    void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        FAIL("cannot open the driver: " << dlerror());
    }
    return library;
}

// The tests of a call from CUDA 12.5 or later skip themselves on an older driver.
bool is_optional(int version) {
    return !on_simulator() && version >= 12050;
}

Driver load_driver() {
    Driver driver{};
#define GPUMEM_FIND(name, version, replaced)                                                       \
    driver.name = reinterpret_cast<PFN_##name##_v##version>(entry_point(#name, version));          \
    testing::expect(driver.name != nullptr || is_optional(version), "the driver lacks " #name,     \
                    testing::OnFailure::stop);
    GPUMEM_SIM_ENTRY_POINTS(GPUMEM_FIND)
#undef GPUMEM_FIND
    return driver;
}

// A GPU takes long to make a context and to compile PTX, so tests share both while they last.
struct Shared {
    CUcontext context = nullptr;
    unsigned long long context_id = 0;
    CUmodule kernels = nullptr;
};

Shared shared;

void renew_shared() {
    unsigned long long id = 0;
    if (shared.context == nullptr || cu().cuCtxGetId(shared.context, &id) != CUDA_SUCCESS) {
        STEP(cu().cuInit(0));
        STEP(cu().cuDevicePrimaryCtxRetain(&shared.context, 0));
        STEP(cu().cuCtxGetId(shared.context, &id));
    }
    STEP(cu().cuCtxSetCurrent(shared.context));
    if (id != shared.context_id) {
        STEP(cu().cuModuleLoadDataEx(&shared.kernels, kernel_image().c_str(), 0, nullptr, nullptr));
        shared.context_id = id;
    }
}

} // namespace

void *exported(const char *name) {
    static void *const library = open_driver();
    return dlsym(library, name);
}

void *entry_point(const char *name, int version) {
    const auto find =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(exported("cuGetProcAddress_v2"));
    void *function = nullptr;
    find(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    return function;
}

const Driver &cu() {
    static const Driver driver = load_driver();
    return driver;
}

CUdeviceptr address_of(const void *pointer) {
    return std::bit_cast<CUdeviceptr>(pointer);
}

unsigned *words_at(CUdeviceptr address) {
    return std::bit_cast<unsigned *>(address);
}

CUmemAllocationProp properties_for(CUmemLocation location) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = location;
    return properties;
}

CUresult set_access(CUdeviceptr address, std::size_t size, CUmemLocation location,
                    CUmemAccess_flags flags) {
    const CUmemAccessDesc access{location, flags};
    return cu().cuMemSetAccess(address, size, &access, 1);
}

std::string kernel_image() {
    return testing::read_file(testing::beside_executable(on_simulator() ? "driver_kernels.sim.so"
                                                                        : "driver_kernels.ptx"));
}

CUresult on_new_thread(const std::function<CUresult()> &call) {
    CUresult result = CUDA_ERROR_UNKNOWN;
    std::thread([&] { result = call(); }).join();
    return result;
}

CUresult poll_to_end(const std::function<CUresult()> &query) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    CUresult result = query();
    while (result == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
        result = query();
    }
    return result;
}

Gpu::Gpu() {
    renew_shared();
    context_ = shared.context;
    own_stream_ = stream();
}

Gpu::~Gpu() {
    cu().cuCtxSetCurrent(context_);
    cu().cuCtxSynchronize();
    for (auto release = releases_.rbegin(); release != releases_.rend(); ++release) {
        (*release)();
    }
    cu().cuCtxSetCurrent(nullptr);
}

CUfunction Gpu::kernel(const char *name) const {
    CUfunction function = nullptr;
    STEP(cu().cuModuleGetFunction(&function, shared.kernels, name));
    return function;
}

CUstream Gpu::stream(unsigned flags) {
    CUstream made = nullptr;
    STEP(cu().cuStreamCreate(&made, flags));
    at_end([=] { cu().cuStreamDestroy(made); });
    return made;
}

CUevent Gpu::event(unsigned flags) {
    CUevent made = nullptr;
    STEP(cu().cuEventCreate(&made, flags));
    at_end([=] { cu().cuEventDestroy(made); });
    return made;
}

CUevent Gpu::record(CUstream stream) {
    CUevent made = event();
    STEP(cu().cuEventRecord(made, stream));
    return made;
}

CUdeviceptr Gpu::device_words(std::size_t count, unsigned value) {
    CUdeviceptr address = 0;
    STEP(cu().cuMemAlloc(&address, count * sizeof value));
    at_end([=] { cu().cuMemFree(address); });
    fill(address, count, value);
    return address;
}

CUdeviceptr Gpu::pinned_words(std::size_t count, unsigned value) {
    void *pointer = nullptr;
    STEP(cu().cuMemHostAlloc(&pointer, count * sizeof value, CU_MEMHOSTALLOC_DEVICEMAP));
    at_end([=] { cu().cuMemFreeHost(pointer); });
    std::fill_n(static_cast<unsigned *>(pointer), count, value);
    return address_of(pointer);
}

CUdeviceptr Gpu::managed(std::size_t size) {
    CUdeviceptr address = 0;
    STEP(cu().cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    at_end([=] { cu().cuMemFree(address); });
    return address;
}

CUdeviceptr Gpu::reserve(std::size_t size) {
    CUdeviceptr address = 0;
    STEP(cu().cuMemAddressReserve(&address, size, 0, 0, 0));
    at_end([=] { cu().cuMemAddressFree(address, size); });
    return address;
}

CUmemGenericAllocationHandle Gpu::create(std::size_t size, CUmemLocation location) {
    const CUmemAllocationProp properties = properties_for(location);
    CUmemGenericAllocationHandle handle = 0;
    STEP(cu().cuMemCreate(&handle, size, &properties, 0));
    at_end([=] { cu().cuMemRelease(handle); });
    return handle;
}

void Gpu::map(CUdeviceptr address, std::size_t size, CUmemGenericAllocationHandle handle) {
    STEP(cu().cuMemMap(address, size, 0, handle, 0));
    at_end([=] { cu().cuMemUnmap(address, size); });
}

Mapping Gpu::mapped_page() {
    const Mapping mapping{reserve(page), create(page)};
    map(mapping.address, page, mapping.handle);
    STEP(set_access(mapping.address, page, on_device));
    return mapping;
}

Words Gpu::read(CUdeviceptr address, std::size_t count) {
    Words words(count);
    STEP(cu().cuMemcpyAsync(address_of(words.data()), address, count * sizeof words[0],
                            own_stream_));
    STEP(cu().cuStreamSynchronize(own_stream_));
    return words;
}

void Gpu::fill(CUdeviceptr address, std::size_t count, unsigned value) {
    STEP(cu().cuMemsetD32Async(address, value, count, own_stream_));
    STEP(cu().cuStreamSynchronize(own_stream_));
}

Gate::Gate(Gpu &gpu, CUstream stream) : flags_(gpu.pinned_words(2)) {
    // The simulator shares a busy CPU with sanitizers; on a GPU a hang wastes scarce time.
    const unsigned long long limit = (on_simulator() ? 30'000 : 1'000) * millisecond;
    STEP(launch(gpu.kernel("wait_for_flag"), stream, flags_, flags_ + sizeof(unsigned), limit));
}

void Gate::open() const {
    std::atomic_ref(words_at(flags_)[0]) = 1;
}

bool Gate::gave_up() const {
    return std::atomic_ref(words_at(flags_)[1]) != 0;
}

FreshSimulator::FreshSimulator(gpumem_sim_options_t options) {
    options.struct_size = sizeof options;
    REQUIRE(CONTROL(reset)(&options) == 0);
    STEP(cu().cuInit(0));
}

FreshSimulator::~FreshSimulator() {
    CONTROL(reset)(nullptr);
}

gpumem_sim_counts_t counts(int device) {
    gpumem_sim_counts_t result{};
    result.struct_size = sizeof result;
    REQUIRE(CONTROL(get_counts)(device, &result) == 0);
    return result;
}

} // namespace gpumem::driver_tests

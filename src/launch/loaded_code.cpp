#include "launch/loaded_code.h"

#include "launch/image.h"

namespace gpumem {
namespace {

constexpr size_t log_capacity = 8192;

/// Whether a load failed because of the image, rather than the state of the device or driver.
bool blames_image(CUresult result) noexcept {
    switch (result) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_PTX:
    case CUDA_ERROR_INVALID_SOURCE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
    case CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND:
    case CUDA_ERROR_SHARED_OBJECT_INIT_FAILED:
    case CUDA_ERROR_NOT_FOUND:
        return true;
    default:
        return false;
    }
}

} // namespace

LoadedCode::LoadedCode(Device &device, std::string_view bytes) : device_(device) {
    const std::string image = checked_image(bytes);
    std::string log(log_capacity, '\0');
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void *, options.size()> values{log.data(), to_pointer(log.size() - 1)};

    DeviceOrder::of(device).wait_ahead_of_driver();
    const DeviceScope scope(device);
    const CUresult result = device.driver().cuModuleLoadDataEx(&raw_, image.data(), options.size(),
                                                               options.data(), values.data());
    if (blames_image(result)) {
        log.resize(log.find('\0'));
        throw Error(GPUMEM_ERROR_INVALID_MODULE,
                    text(device.driver().error(result, "loading the module").what(),
                         log.empty() ? "" : "\n", log),
                    result);
    }
    device.check(result, "cuModuleLoadDataEx");
}

LoadedCode::~LoadedCode() {
    device_.release("cuModuleUnload",
                    [this](const Driver &driver) { return driver.cuModuleUnload(raw_); });
}

CUfunction LoadedCode::find_function(const char *name) const {
    const DeviceScope scope(device_);
    CUfunction function = nullptr;
    const CUresult result = device_.driver().cuModuleGetFunction(&function, raw_, name);
    if (result == CUDA_ERROR_NOT_FOUND || (result == CUDA_ERROR_INVALID_VALUE && *name == '\0')) {
        fail(GPUMEM_ERROR_NOT_FOUND, "the module has no kernel \"", name,
             "\" (without extern \"C\", a kernel's name is mangled)");
    }
    device_.check(result, "cuModuleGetFunction");
    return function;
}

CUresult LoadedCode::allow_shared_memory(CUfunction function, int bytes) {
    const std::lock_guard lock(shared_memory_mutex_);
    int &allowed = shared_memory_allowed_[function];
    if (bytes <= allowed) {
        return CUDA_SUCCESS;
    }
    const CUresult result = device_.driver().cuFuncSetAttribute(
        function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
    allowed = result == CUDA_SUCCESS ? bytes : allowed;
    return result;
}

Range LoadedCode::find_global(const char *name, Access kernel_access) {
    const DeviceScope scope(device_);
    CUdeviceptr address = 0;
    size_t size = 0;
    const CUresult result = device_.driver().cuModuleGetGlobal(&address, &size, raw_, name);
    if (result == CUDA_ERROR_NOT_FOUND || (result == CUDA_ERROR_INVALID_VALUE && *name == '\0')) {
        fail(GPUMEM_ERROR_NOT_FOUND, "the module has no global \"", name, "\"");
    }
    device_.check(result, "cuModuleGetGlobal");

    const Use use{&device_,
                  &DeviceOrder::of(device_).foreign_work(),
                  {address, address + size},
                  kernel_access};
    {
        const std::lock_guard lock(globals_lock_);
        const auto known = std::find_if(globals_.begin(), globals_.end(),
                                        [&](const Use &other) { return other.range == use.range; });
        if (known == globals_.end()) {
            globals_.push_back(use);
        } else if (kernel_access == Access::write) {
            known->access = Access::write;
        }
        ++globals_version_;
    }
    declare_launches_on_globals();
    return use.range;
}

uint64_t LoadedCode::add_global_uses(UseList &uses) {
    if (globals_version() == 0) {
        return 0;
    }
    const std::lock_guard lock(globals_lock_);
    for (const Use &use : globals_) {
        uses.push_back(use);
    }
    return globals_version();
}

void LoadedCode::declare_launches_on_globals() {
    UseList globals;
    add_global_uses(globals);
    const MarkSet pending = all_launches().conflicts();
    const std::lock_guard lock(DeviceOrder::of(device_).lock());
    for (const Use &use : globals) {
        for (const Mark mark : pending) {
            use.work->declare(use.range, use.access, mark);
        }
    }
}

bool LoadedCode::find_work(MarkSet &out) {
    all_launches().collect_conflicts(out);
    UseList globals;
    add_global_uses(globals);
    for (Use use : globals) {
        use.access = Access::write;
        use.collect_conflicts(out);
    }
    return true;
}

} // namespace gpumem

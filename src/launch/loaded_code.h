// Code that the driver has loaded, and its unloading, which is put off.
#pragma once

#include "base/lock_order.h"
#include "order/deferred_release.h"
#include "stream/stream.h"

#include <vector>

namespace gpumem {

/// One CUmodule, and the work that needs it. A freed one waits in a ReleaseQueue, which each load
/// empties, so that their number is bounded.
class LoadedCode final : public DeferredRelease {
public:
    LoadedCode(Device &device, std::string_view bytes);
    LoadedCode(const LoadedCode &) = delete;
    LoadedCode &operator=(const LoadedCode &) = delete;
    /// Waits for the whole device.
    ~LoadedCode() override;

    CUmodule raw() const noexcept { return raw_; }
    CUfunction find_function(const char *name) const;

    /// Raises a function's limit on dynamic shared memory, and never lowers it.
    CUresult allow_shared_memory(CUfunction function, int bytes);

    /// From now on, every launch uses the variable with `kernel_access`.
    Range find_global(const char *name, Access kernel_access);

    /// A launch is kept as a read of its function's address, so that all of this module's launches,
    /// or those of one function, can be waited for.
    Use use_of(CUfunction function) noexcept {
        return {
            &device_, &launches_, {to_address(function), to_address(function) + 1}, Access::read};
    }
    /// Returns the `globals_version` that they are of.
    uint64_t add_global_uses(UseList &uses);
    uint64_t globals_version() const noexcept { return globals_version_; }
    void declare_launches_on_globals();

    /// A use that conflicts with every launch.
    Use all_launches() noexcept { return {&device_, &launches_, {0, UINT64_MAX}, Access::write}; }

private:
    /// The launches, and the work on the variables.
    bool find_work(MarkSet &out) override;

    Device &device_;
    CUmodule raw_ = nullptr;
    PendingWork launches_;

    Mutex<LockRank::within_submission> shared_memory_mutex_;
    std::map<CUfunction, int> shared_memory_allowed_;

    std::atomic<uint64_t> globals_version_{0};
    SpinLock<LockRank::leaf> globals_lock_;
    std::vector<Use> globals_;
};

} // namespace gpumem

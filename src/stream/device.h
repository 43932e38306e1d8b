// One device's primary context, and the latch that holds its first fatal error.
#pragma once

#include "base/error_store.h"
#include "base/spin_lock.h"
#include "driver/context_guard.h"
#include "stream/blame.h"
#include "stream/pending_work.h"
#include "stream/quarantine.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

namespace gpumem {

class Device {
public:
    /// All contexts on a device share one Device. After other code has reset the primary context,
    /// the next call makes a new one, and the old one stays lost.
    static std::shared_ptr<Device> acquire(int ordinal);

    Device(const Driver &driver, int ordinal);
    Device(const Device &) = delete;
    Device &operator=(const Device &) = delete;
    ~Device();

    const Driver &driver() const noexcept { return driver_; }
    int ordinal() const noexcept { return ordinal_; }
    CUdevice raw() const noexcept { return raw_; }
    CUcontext raw_context() const noexcept { return context_; }
    uint64_t total_bytes() const noexcept { return total_bytes_; }

    /// The fatal status seen so far, or success. Makes no driver call.
    gpumem_status_t status() const noexcept { return status_.load(std::memory_order_acquire); }
    bool is_dead() const noexcept { return status() != GPUMEM_SUCCESS; }

    /// Throws the first fatal error, if one has been seen.
    void require_alive() const {
        if (is_dead()) [[unlikely]] {
            throw_first_cause();
        }
    }

    /// The same, after asking the driver. Never waits.
    void probe();

    /// The same, but only a fatal error is thrown.
    void check_health();

    void make_current();

    /// Throws for a failed call, and latches the error if it is fatal.
    void check(CUresult result, const char *action) {
        if (result != CUDA_SUCCESS) [[unlikely]] {
            throw_for(result, action);
        }
    }

    /// The same for a query: false means that the work is still running.
    bool check_done(CUresult result, const char *action) {
        check(result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result, action);
        return result == CUDA_SUCCESS;
    }

    /// Gives something of the context's back to the driver; errors are deferred. Once the device is
    /// dead the call is skipped: it would fail, or after a reset free what is now someone else's.
    template <typename Call>
    void release(const char *action, Call &&call) noexcept;

    struct MemoryInfo {
        uint64_t free_bytes;
        uint64_t total_bytes;
    };
    MemoryInfo memory_info();

    /// Guards the pending work of every live buffer on the device. It is held for a few dozen
    /// nanoseconds of a submission, and allocation and `free_async` never take it.
    SpinLock &ordering_lock() noexcept { return ordering_lock_; }

    /// One for all foreign memory, so that overlapping borrows meet.
    PendingWork &foreign_work() noexcept { return foreign_work_; }

    Suspects &suspects() noexcept { return suspects_; }
    Quarantine &quarantine() noexcept { return quarantine_; }

    /// For GPUMEM_DEBUG=serial: held from an operation's queueing to its end.
    std::recursive_mutex &serial_mutex() noexcept { return serial_mutex_; }

    /// For blocking writes, which leave no pending work to tell that a fault cut them short.
    void note_interrupted_write(Range range);
    bool was_interrupted_writing(Range range);

    /// Contexts that nobody holds any more, and whose memory has not yet gone back.
    std::atomic<int> ending_contexts{0};

    /// The open graph captures of all contexts, gpumem's own and those that other code announced.
    /// A wait for the whole device would ruin them.
    std::atomic<uint32_t> captures{0};

    /// Waits for the whole device, or gives false at once if a capture is open.
    bool wait_unless_capturing();
    /// Call between counting a capture and beginning it, with no lock held: another thread may have
    /// seen none open, and be about to wait.
    void yield_to_waits() const noexcept;

private:
    friend class EnqueueScope;

    void start();
    bool is_still_primary();
    void latch(const Error &error) noexcept;
    [[noreturn]] void throw_first_cause() const;
    [[noreturn]] void throw_for(CUresult result, const char *action);

    std::atomic<uint32_t> whole_waits_{0};
    const Driver &driver_;
    int ordinal_;
    CUdevice raw_;
    uint64_t total_bytes_ = 0;
    CUcontext context_ = nullptr;
    unsigned long long context_id_ = 0;
    CUstream probe_stream_ = nullptr;

    std::atomic<gpumem_status_t> status_{GPUMEM_SUCCESS};
    std::mutex latch_mutex_;
    Error first_cause_;                     // written once, before `status_`
    std::vector<Range> interrupted_writes_; // under `latch_mutex_`
    Suspects suspects_;
    Quarantine quarantine_;
    std::recursive_mutex serial_mutex_;

    alignas(64) SpinLock ordering_lock_;
    PendingWork foreign_work_;
};

/// Makes the device's context current, after checking that it is alive and has not been reset.
/// Enough for calls that only queue work.
class EnqueueScope {
public:
    explicit EnqueueScope(Device &device);

private:
    ContextGuard context_;
};

/// The same for any call, also one that would ruin another library's graph capture.
class DeviceScope : EnqueueScope {
public:
    explicit DeviceScope(Device &device);

private:
    RelaxedCaptureGuard capture_;
};

/// The same for a call that the user cannot ask for again, such as a release. If entering fails
/// and that is not fatal, it tries once more.
class LastChanceScope {
public:
    explicit LastChanceScope(Device &device);

private:
    std::optional<DeviceScope> scope_;
};

template <typename Call>
void Device::release(const char *action, Call &&call) noexcept {
    if (!is_dead()) {
        deferring_errors([&] {
            const LastChanceScope scope(*this);
            check(call(driver_), action);
        });
    }
}

} // namespace gpumem

#include "order/timeline.h"

#include "base/process.h"
#include "order/device_order.h"

#include <utility>

namespace gpumem {
namespace {

/// One query and one turn of the lock serve this many operations.
constexpr uint64_t batch = 64;

} // namespace

void Timeline::adopt(std::shared_ptr<Device> device) {
    DeviceOrder::of(*device).fault_attribution().add(*this);
    device_ = std::move(device);
}

void Timeline::retire() noexcept {
    DeviceOrder::of(*device_).fault_attribution().remove(*this);
    if (uint32_t *progress = progress_.exchange(nullptr)) {
        device_->release("cuMemFreeHost", [progress](const Driver &driver) {
            return driver.cuMemFreeHost(progress);
        });
    }
    if (end_deferral() != nullptr) {
        close_without_event(true);
    }
    Ring ring;
    {
        const std::lock_guard lock(lock_);
        note_done(tail().sequence);
        ring.swap(ring_);
        dead_ = false;
        has_no_events_ = false;
    }
    room_until_ = 0;
    device_.reset();
}

Mark Timeline::open() {
    const uint64_t sequence = closed_.load(std::memory_order_relaxed) + 1;
    if (sequence >= room_until_) [[unlikely]] {
        make_room(sequence);
    }
    if (auto &event = place_in(ring_, sequence); !event) [[unlikely]] {
        event = std::make_shared<const DriverEvent>(device_, CU_EVENT_DISABLE_TIMING);
    }
    return {this, sequence};
}

void Timeline::close(CUstream stream) {
    // The operation will run, so an error here would invite a second one.
    if (try_closing(stream) != CUDA_SUCCESS) [[unlikely]] {
        postpone(stream);
    }
}

/// If it returns an error, the operation is still open: its place holds no event of its own.
CUresult Timeline::try_closing(CUstream stream) {
    const Driver &driver = device_->driver();
    const uint64_t sequence = closed_.load(std::memory_order_relaxed) + 1;
    if (uint32_t *progress = progress_.load(std::memory_order_relaxed)) [[unlikely]] {
        // If this fails, a fault's suspect is an earlier operation. The record reports any fault.
        driver.cuStreamWriteValue32(stream, to_address(progress), static_cast<uint32_t>(sequence),
                                    0);
    }
    const CUresult result = driver.cuEventRecord(place_in(ring_, sequence)->raw(), stream);
    if (result == CUDA_SUCCESS) [[likely]] {
        close_without_event(false);
        return result;
    }
    RelaxedCaptureGuard capture(driver);
    capture.enter();
    const CUresult waited = is_sticky(result) ? result : driver.cuStreamSynchronize(stream);
    if (waited != CUDA_SUCCESS && !is_sticky(waited)) {
        return result;
    }
    close_without_event(waited == CUDA_SUCCESS);
    device_->check(waited, "cuEventRecord");
    return CUDA_SUCCESS;
}

void Timeline::close_on_device() {
    const Driver &driver = device_->driver();
    if (driver.cuCtxRecordEvent == nullptr) {
        has_no_events_ = true;
        close_without_event(false);
        return;
    }
    const uint64_t sequence = closed_.load(std::memory_order_relaxed) + 1;
    const CUresult result =
        driver.cuCtxRecordEvent(device_->raw_context(), place_in(ring_, sequence)->raw());
    const bool waited = result != CUDA_SUCCESS && driver.cuCtxSynchronize() == CUDA_SUCCESS;
    if (result != CUDA_SUCCESS && !waited) { // The number stays free, as no event stands for it.
        device_->check(result, "cuCtxRecordEvent");
    }
    close_without_event(waited);
}

void Timeline::wait_for_device() {
    std::unique_lock lock(lock_);
    const uint64_t sequence = tail().sequence;
    const std::shared_ptr<Device> device = has_no_events_ ? device_ : nullptr;
    lock.unlock();
    if (device) {
        const DeviceScope scope(*device);
        device->check(device->driver().cuCtxSynchronize(), "cuCtxSynchronize");
        note_done(sequence);
    }
}

void Timeline::close_without_event(bool is_done) noexcept {
    const uint64_t sequence = closed_.load(std::memory_order_relaxed) + 1;
    if (is_done) [[unlikely]] {
        note_done(sequence);
    }
    closed_.store(sequence, std::memory_order_release);
    queued_.store(sequence, std::memory_order_release);
}

void Timeline::defer(CUstream stream) noexcept {
    deferred_on_ = stream;
    queued_.store(closed_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

void Timeline::postpone(CUstream stream, const MarkSet &unfollowed) noexcept {
    for (const Mark mark : unfollowed) {
        try {
            if (mark.timeline != this) {
                unfollowed_.add(mark);
            }
        } catch (const std::bad_alloc &) {
            for (Backoff backoff; !mark.has_ended() && process::is_running();) {
                backoff.pause();
            }
        }
    }
    is_postponed_ = true;
    wanted_.store(true, std::memory_order_relaxed); // so that no operation joins it in a run
    defer(stream);
}

void Timeline::lose_stream() noexcept {
    has_lost_stream_ = has_deferred();
}

CUstream Timeline::end_deferral() noexcept {
    wanted_.store(false, std::memory_order_relaxed);
    is_postponed_ = has_lost_stream_ = false;
    unfollowed_.clear();
    return std::exchange(deferred_on_, nullptr);
}

void Timeline::close_deferred() {
    if (has_lost_stream_) [[unlikely]] {
        close_lost_stream();
        return;
    }
    if (is_postponed_) [[unlikely]] {
        prepare_postponed_event();
    }
    CUstream stream = end_deferral();
    if (const CUresult result = try_closing(stream); result != CUDA_SUCCESS) [[unlikely]] {
        postpone(stream);
        device_->check(result, "cuEventRecord");
    }
}

void Timeline::prepare_postponed_event() {
    if (driver_says_capturing(*device_, deferred_on_)) {
        fail(GPUMEM_ERROR_INVALID_STATE,
             "the driver failed to mark the end of some work, and other "
             "code is now capturing its stream into a graph");
    }
    open();
    for (const Mark mark : unfollowed_) {
        try {
            mark.queue_wait(*device_, deferred_on_);
        } catch (const Error &error) {
            if (!error.ends_all_work() || device_->is_dead()) { // A dead peer's work has ended.
                throw;
            }
        }
    }
}

void Timeline::close_lost_stream() {
    unfollowed_.wait_until_ended(); // A peer's work is not part of this device's.
    const Mark mark = open();
    const Driver &driver = device_->driver();
    const bool must_wait = driver.cuCtxRecordEvent == nullptr;
    device_->check(must_wait ? driver.cuCtxSynchronize()
                             : driver.cuCtxRecordEvent(device_->raw_context(),
                                                       place_in(ring_, mark.sequence)->raw()),
                   "marking the end of a freed stream's work");
    end_deferral();
    close_without_event(must_wait);
}

bool Timeline::try_record_event(uint64_t sequence) {
    const auto is_closed = [&] { return sequence <= closed_.load(std::memory_order_acquire); };
    if (is_closed()) {
        return true;
    }
    wanted_.store(true, std::memory_order_relaxed);
    // Whoever holds the lock may be waiting for the caller, so the caller must not wait for it.
    if (const std::unique_lock lock(submit_mutex_, std::try_to_lock); lock && has_deferred()) {
        record_deferred_event_in_context();
    }
    return is_closed();
}

void Timeline::record_deferred_event_in_context() {
    try {
        const DeviceScope scope(*device_);
        record_deferred_event();
    } catch (const Error &error) {
        if (error.is_fatal() && end_deferral() != nullptr) {
            close_without_event(false);
        }
        throw;
    }
}

/// Frees the places of the next batch. Nobody may ever wait for this stream, so it asks the driver
/// itself, and doubles the ring if the work that holds those places is still running.
void Timeline::make_room(uint64_t first) {
    const uint64_t end = first + batch;
    const auto are_free = [&] {
        return end <= ring_.size() || query(first - ring_.size() / 2) ||
               query(end - 1 - ring_.size());
    };
    Ring larger(ring_.empty() || (first > ring_.size() / 2 && !are_free())
                    ? std::max(2 * ring_.size(), 2 * batch)
                    : 0);
    std::array<std::shared_ptr<const DriverEvent>, batch> still_held; // let go after the lock

    const std::lock_guard lock(lock_);
    if (!larger.empty()) {
        for (uint64_t age = 1; age <= ring_.size(); ++age) {
            place_in(larger, first - age) = std::move(place_in(ring_, first - age));
        }
        ring_.swap(larger);
    }
    for (uint64_t sequence = first; sequence < end; ++sequence) {
        if (auto &event = place_in(ring_, sequence); event.use_count() > 1) {
            still_held[sequence - first] = std::move(event);
        }
    }
    room_until_ = end;
}

void Timeline::report_progress() {
    const Driver &driver = device_->driver();
    if (progress_ == nullptr && driver.cuStreamWriteValue32 != nullptr) {
        const DeviceScope scope(*device_);
        void *word = nullptr;
        device_->check(driver.cuMemHostAlloc(&word, sizeof(uint32_t), CU_MEMHOSTALLOC_DEVICEMAP),
                       "cuMemHostAlloc");
        progress_ = new (word) uint32_t(static_cast<uint32_t>(tail().sequence));
    }
}

bool Timeline::read_progress() noexcept {
    uint32_t *progress = progress_;
    if (progress != nullptr) {
        const uint32_t low_bits = std::atomic_ref(*progress).load();
        const uint64_t latest = closed_ + 1;
        note_done(latest - static_cast<uint32_t>(static_cast<uint32_t>(latest) - low_bits));
    }
    return progress != nullptr;
}

void Timeline::note_done(uint64_t sequence) noexcept {
    uint64_t known = done_.load(std::memory_order_relaxed);
    while (known < sequence &&
           !done_.compare_exchange_weak(known, sequence, std::memory_order_acq_rel)) {
    }
}

template <typename Question>
bool Timeline::ask(uint64_t sequence, Question &&is_done) {
    const auto event = event_of(sequence);
    try {
        if (event && !is_done(*event)) {
            return false;
        }
    } catch (const Error &) {
        event_of(sequence); // notices that the device is dead
        throw;
    }
    note_done(sequence);
    return true;
}

bool Timeline::query(uint64_t sequence) {
    if (has_no_events_.load(std::memory_order_relaxed)) [[unlikely]] {
        if (const std::lock_guard lock(lock_); !is_known_done(sequence)) {
            device_->require_alive();
            return false;
        }
    }
    return try_record_event(sequence) &&
           ask(sequence, [](const DriverEvent &event) { return event.query(); });
}

void Timeline::synchronize(uint64_t sequence, const Deadline &deadline) {
    ask(sequence, [&](const DriverEvent &event) { return event.wait(deadline), true; });
}

std::shared_ptr<const DriverEvent> Timeline::event_of(uint64_t sequence) {
    if (is_known_done(sequence)) {
        return nullptr;
    }
    if (has_no_events_.load(std::memory_order_relaxed)) [[unlikely]] {
        wait_for_device();
    }
    Deadline::never().poll_until([&] { return try_record_event(sequence); });
    const std::lock_guard lock(lock_);
    if (is_known_done(sequence)) {
        return nullptr;
    }
    dead_.store(device_->is_dead(), std::memory_order_relaxed);
    if (ring_.empty() || !place_in(ring_, sequence)) [[unlikely]] {
        // It was postponed, and a fatal error came before its event could be made.
        process::require_running();
        device_->require_alive();
    }
    return place_in(ring_, sequence);
}

} // namespace gpumem

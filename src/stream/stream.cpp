#include "stream/stream.h"

#include "base/address_table.h"

namespace gpumem {
namespace {

constexpr const char *outside_work = "other code's declared work";

} // namespace

Stream::Stream(TimelineSet &timelines, Settings settings)
    : device_(*timelines.device()), entry_(&timelines.claim()), owned_(true), exposed_(false),
      is_blocking_(settings.flags != CU_STREAM_NON_BLOCKING), name_(std::move(settings.label)) {
    const DeviceScope scope(device_);
    device_.check(
        device_.driver().cuStreamCreateWithPriority(&raw_, settings.flags, settings.priority),
        "cuStreamCreate");
    try {
        start_log();
    } catch (...) {
        device_.driver().cuStreamDestroy(raw_);
        throw;
    }
}

Stream::Stream(TimelineSet &timelines, CUstream borrowed)
    : device_(*timelines.device()), entry_(&timelines.claim()),
      raw_(borrowed == nullptr ? CU_STREAM_LEGACY : borrowed), owned_(false), exposed_(true) {
    if (borrowed == CU_STREAM_PER_THREAD) {
        fail(GPUMEM_ERROR_UNSUPPORTED,
             "the per-thread default stream (CU_STREAM_PER_THREAD) cannot be borrowed: it is a "
             "different stream on each thread. Create a stream for each thread instead");
    }
    const DeviceScope scope(device_);
    CUcontext owner = nullptr;
    device_.check(device_.driver().cuStreamGetCtx(raw_, &owner), "cuStreamGetCtx");
    if (owner != device_.raw_context()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the stream belongs to another CUDA context than the ",
             "primary context of device ", device_.ordinal());
    }
    start_log();
}

void Stream::start_log() {
    const bool has_label = !name_.empty();
    if (!has_label) {
        name_ = raw_ == CU_STREAM_LEGACY ? "legacy" : text(Hex{to_address(raw_)});
    }
    timeline().log().start(has_label ? text("stream \"", name_, "\"") : text("stream ", name_));
    if (diagnostics.debug) {
        timeline().report_progress();
    }
}

void Stream::log(Mark mark, const Operation &operation, std::span<const Use> uses) {
    timeline().log().append(mark.sequence, timeline().known_done(), operation, [uses](auto &&add) {
        for (const Use &use : uses) {
            add(use.label);
        }
    });
}

Stream::~Stream() {
    drop_capture();
    if (const std::lock_guard lock(timeline().submit_mutex()); timeline().has_deferred()) {
        deferring_errors([this] { timeline().record_deferred_event_in_context(); });
        if (timeline().has_deferred()) {
            deferring_errors([this] { timeline().record_deferred_event(); });
        }
        timeline().lose_stream();
    }
    if (owned_) {
        device_.release("cuStreamDestroy",
                        [this](const Driver &driver) { return driver.cuStreamDestroy(raw_); });
    }
}

int Stream::priority() const {
    const DeviceScope scope(device_);
    int priority = 0;
    device_.check(device_.driver().cuStreamGetPriority(raw_, &priority), "cuStreamGetPriority");
    return priority;
}

CUstream Stream::expose() {
    if (!exposed_) {
        const Submission submission(*this);
        exposed_ = true;
    }
    return raw_;
}

void Stream::prepare(std::span<const Use> uses) {
    if (is_recording()) {
        submit({outside_work}, uses, [](CUstream) {}); // A replay waits for the conflicts.
        return;
    }
    const RegionCalls regions(uses, device_, &timeline());
    MarkSet conflicts;
    for (const Use &use : uses) {
        use.collect_conflicts(conflicts);
    }
    follow_marks(conflicts);
}

void Stream::follow_marks(const MarkSet &marks) {
    const Submission submission(*this);
    follow(marks);
}

Mark Stream::declare(std::span<const Use> uses) {
    const auto turn =
        uses.empty() ? std::unique_lock<DeviceOrder::SerialMutex>() : lock_if_serial();
    try {
        const Submission submission(*this);
        if (recorder_) {
            recorder_->note(uses);
            return tail();
        }
        const Mark mark = timeline().open();
        if (!uses.empty()) {
            log(mark, {outside_work}, uses);
        }
        note_declared(uses, mark);
        timeline().close(raw_);
        if (turn) {
            wait(Deadline::never());
        }
        return mark;
    } catch (...) {
        // The work is on the stream, whatever became of this call.
        if (!uses.empty() && Error::current().status() != GPUMEM_ERROR_INVALID_STATE) {
            declare_after_failure(uses);
        }
        throw;
    }
}

Mark Stream::declare_after_failure(std::span<const Use> uses) noexcept {
    try {
        const std::lock_guard lock(timeline().submit_mutex());
        if (!recorder_) {
            timeline().postpone(raw_);
            note_declared(uses, tail());
        }
    } catch (...) { // There is no memory to note it in.
        deferring_errors([this] {
            const DeviceScope scope(device_);
            refuse_if_recording("a wait");
            refuse_if_captured_by_others();
            device_.check(device_.driver().cuStreamSynchronize(raw_), "cuStreamSynchronize");
        });
    }
    return tail();
}

void Stream::note_declared(std::span<const Use> uses, Mark mark) {
    const OrderingLocks locks(uses);
    for (const Use &use : uses) {
        use.work->declare(use.range, use.access, mark);
    }
}

void Stream::disown() noexcept {
    const std::lock_guard lock(timeline().submit_mutex());
    timeline().lose_stream();
}

void Stream::record(const DriverEvent &event) {
    require_device(event.device(), "the event");
    const Submission submission(*this);
    refuse_if_recording("an event");
    has_used_events_ = true;
    device_.check(device_.driver().cuEventRecord(event.raw(), raw_), "cuEventRecord");
}

void Stream::follow(const DriverEvent &event) {
    event.device().probe();
    const Submission submission(*this);
    refuse_if_recording("a wait for an event");
    has_used_events_ = true;
    device_.check(device_.driver().cuStreamWaitEvent(raw_, event.raw(), 0), "cuStreamWaitEvent");
    // The driver has no way to ask this of an event beforehand.
    if (driver_says_capturing(device_, raw_)) {
        exposed_ = true;
        fail(GPUMEM_ERROR_INVALID_STATE, "the event was recorded in another library's graph "
                                         "capture, and the stream has now joined that capture");
    }
}

void Stream::wait(const Deadline &deadline) {
    const DeviceScope scope(device_);
    refuse_if_recording("a wait");
    refuse_if_captured_by_others();
    const Driver &driver = device_.driver();
    const Mark queued = tail();
    deadline.poll_until([&] { return timeline().try_record_event(queued.sequence); });
    const auto is_idle = [&] {
        // A capture can begin between two queries, and the second would ruin it.
        const std::lock_guard lock(capture_mutex_);
        refuse_if_recording("a wait");
        refuse_if_captured_by_others();
        return device_.check_done(driver.cuStreamQuery(raw_), "cuStreamQuery");
    };
    if (deadline.may_block()) {
        device_.check(driver.cuStreamSynchronize(raw_), "cuStreamSynchronize");
    } else if (deadline.is_never()) {
        // A mark is polled, since the stream is never idle while another thread feeds it.
        const bool mark_is_last = !exposed_ && !has_used_events_ && !queued.is_known_done();
        (mark_is_last || is_idle() ? queued : declare({})).wait(deadline);
    } else {
        deadline.poll_until(is_idle);
    }
    timeline().note_done(queued.sequence);
}

Stream::Submission::Submission(Stream &stream, bool keeps_run_open)
    : scope_(stream.device_), lock_(stream.timeline().submit_mutex()) {
    stream.refuse_if_captured_by_others();
    if (!keeps_run_open) {
        stream.timeline().record_deferred_event();
    }
}

/// On an exposed or blocking stream, a late event could come to stand for other code's work too.
/// Debug mode must tell each operation from the next.
bool Stream::repeats_last(std::span<const Use> uses) noexcept {
    uint64_t fingerprint = 1;
    for (const Use &use : uses) {
        fingerprint = scatter(fingerprint + to_address(use.work)) + use.range.begin;
    }
    return std::exchange(last_fingerprint_, fingerprint) == fingerprint && !is_blocking_ &&
           !diagnostics.debug && !exposed_.load(std::memory_order_relaxed);
}

/// Not if another stream has come in between on any of the bytes.
bool Stream::joins_run(std::span<const Use> uses) noexcept {
    if (!timeline().has_deferred() || timeline().is_wanted() ||
        !timeline().log().lets_run_go_on()) {
        return false;
    }
    const OrderingLocks locks(uses);
    return std::all_of(uses.begin(), uses.end(), [this, run = tail()](const Use &use) {
        return use.work->is_latest(use.range, use.access, run, waited_for_);
    });
}

void Stream::refuse_device(const Device &owner, const char *what) const {
    owner.require_alive();
    device_.require_alive();
    fail(GPUMEM_ERROR_INVALID_ARGUMENT, what, " is on device ", owner.ordinal(),
         " and the stream on device ", device_.ordinal());
}

/// The operation takes its place in the order before it is queued, in one step with finding its
/// conflicts. So operations that race from several threads still run one after the other.
void Stream::begin_operation(const Operation &operation, std::span<const Use> uses) {
    const Mark mark = timeline().open();
    MarkSet conflicts;
    try {
        log(mark, operation, uses);
        {
            const OrderingLocks locks(uses);
            for (const Use &use : uses) {
                if (use.device == &device_) [[likely]] {
                    use.work->claim(use.range, use.access, mark, conflicts);
                } else {
                    // A peer's mark ends early if the peer faults, so it stands for nothing else.
                    use.work->collect(use.range, use.access, conflicts);
                    use.work->declare(use.range, use.access, mark);
                }
            }
        }
        if (!conflicts.empty()) {
            follow(conflicts);
        }
    } catch (...) {
        // The mark has replaced its conflicts, so it must still come after them.
        timeline().postpone(raw_, conflicts);
        throw;
    }
}

void Stream::follow(const MarkSet &marks) {
    // Forgetting costs at most a repeated wait, and keeps the searches below from growing with all
    // the streams that this one has ever followed.
    constexpr ptrdiff_t most_remembered = 32;
    if (std::ranges::distance(waited_for_) > most_remembered + std::ranges::distance(marks)) {
        waited_for_.clear();
    }
    for (const Mark mark : marks) {
        if (mark.timeline == &timeline() || waited_for_.covers(mark)) {
            continue;
        }
        if (mark.queue_wait(device_, raw_)) {
            waited_for_.drop_known_done();
            waited_for_.add(mark);
        }
    }
}

} // namespace gpumem

#include "region/region.h"

#include "transfer/copy.h"

namespace gpumem {
namespace {

/// Pages must not go, nor a pause stop half-way, only because the driver failed to answer once.
constexpr std::chrono::seconds patience_for_copies{10};

void wait_patiently(Mark mark) {
    const auto give_up = std::chrono::steady_clock::now() + patience_for_copies;
    for (Backoff backoff;; backoff.pause()) {
        try {
            mark.wait(Deadline::never());
            return;
        } catch (...) {
            if (Error::current().is_fatal() || std::chrono::steady_clock::now() >= give_up) {
                throw;
            }
        }
    }
}

} // namespace

/// Not a lock, since it spans waits for the GPU, in which the user's wait callback can run.
class Region::Turn {
public:
    explicit Turn(Region &region) : region_(region) {
        const std::thread::id self = std::this_thread::get_id();
        if (region.busy_thread_ == self) {
            fail(GPUMEM_ERROR_INVALID_STATE, "this thread is in the middle of pausing or resuming ",
                 "the region \"", region.name(), "\"");
        }
        Deadline::interruptible().poll_until([&] {
            std::thread::id nobody;
            return region.busy_thread_.compare_exchange_strong(nobody, self);
        });
    }
    Turn(const Turn &) = delete;
    Turn &operator=(const Turn &) = delete;
    ~Turn() { region_.busy_thread_ = std::thread::id(); }

private:
    Region &region_;
};

/// The copies of one pause or resume, on a stream of their own. They have ended when this does.
class Region::Copies {
public:
    explicit Copies(Region &region)
        : region_(region), lease_(region.context_memory_.streams()), scope_(region.device_) {}
    Copies(const Copies &) = delete;
    Copies &operator=(const Copies &) = delete;
    ~Copies() {
        if (!has_ended_) {
            deferring_errors([this] { wait(); });
        }
    }

    /// Queues the copies of what is saved of a range.
    void queue(Range range, bool is_upload) {
        region_.saved_.for_each_piece(range, [&](SavedBytes::Piece piece) {
            const uint64_t host = region_.host_memory_.address_of(piece.offset);
            has_ended_ = false;
            enqueue_copy(region_.device_, is_upload ? piece.range.begin : host,
                         is_upload ? host : piece.range.begin, piece.range.size(),
                         lease_.stream().raw());
        });
    }
    Mark mark() { return lease_.stream().declare({}); }
    /// For a caller that has waited for the last mark.
    void note_ended() noexcept { has_ended_ = true; }
    void wait() {
        has_ended_ = true;
        wait_until_idle(lease_.stream(), {}, patience_for_copies);
    }

private:
    Region &region_;
    StreamSet::Lease lease_;
    DeviceScope scope_;
    bool has_ended_ = true;
};

void Region::Phases::start() noexcept {
    last_ = std::chrono::steady_clock::now();
    for (std::atomic<uint64_t> &total : totals_) {
        total = 0;
    }
}

void Region::Phases::count(Phase phase) noexcept {
    const auto now = std::chrono::steady_clock::now();
    totals_[phase] += std::chrono::nanoseconds(now - std::exchange(last_, now)).count();
}

Region::Region(ContextMemory &context_memory, std::string name)
    : context_memory_(context_memory), device_(context_memory.device()), state_(std::move(name)),
      host_memory_(device_), part_(context_memory.pool(MemoryKind::device), state_) {}

void Region::pause(bool discards) {
    const Turn turn(*this);
    device_.require_alive();
    if (flags_ != 0) {
        return;
    }
    phases_.start();
    const uint64_t kept_bytes = host_memory_.size();
    state_.set_closed(true);
    try {
        wait_for_work();
        PausedPages pages(part_);
        const std::vector<Run> runs = pages.list(true);
        saved_ = discards ? SavedBytes() : SavedBytes(snapshot(part_.arenas()));
        Copies copies(*this);
        phases_.count(Phases::prepare);
        const std::vector<Mark> downloads =
            discards ? std::vector<Mark>() : queue_downloads(copies, runs);

        // Nothing is left that could run short.
        flags_ = GPUMEM_REGION_PAUSED | (discards ? GPUMEM_REGION_DISCARDED : 0);
        part_.arenas().set_paused(true);
        remove_saved_pages(pages, runs, downloads);
        copies.note_ended();
    } catch (...) {
        if (flags_ == 0) {
            saved_ = {};
            host_memory_.shrink_to(kept_bytes);
            state_.set_closed(false);
        }
        throw;
    }
}

/// Kernels reach a region through addresses that gpumem never sees, so all work counts as its own.
void Region::wait_for_work() {
    if (state_.is_held()) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the region \"", name(),
             "\" cannot be paused: some of its ", "memory is kept, or another process holds it");
    }
    refuse_during_capture("paused");
    state_.wait_for_calls();
    bool has_waited = context_memory_.streams().captures().wait_for_device();
    for (const std::shared_ptr<Device> &peer : context_memory_.peers()) {
        has_waited = has_waited && (peer->is_dead() || Captures(peer).wait_for_device());
    }
    if (!has_waited) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the region \"", name(),
             "\" cannot be paused while a graph is being captured");
    }
}

void Region::refuse_during_capture(const char *verb) {
    if (context_memory_.streams().captures().is_any_open()) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the region \"", name(), "\" cannot be ", verb,
             " while a graph is being captured");
    }
}

/// Each run's copies start as soon as the host has room for them. Gives a mark for each run.
std::vector<Mark> Region::queue_downloads(Copies &copies, std::span<const Run> runs) {
    std::vector<Mark> downloads;
    downloads.reserve(runs.size());
    try {
        host_memory_.prepare(saved_.size(), [&](uint64_t usable) {
            phases_.count(Phases::host);
            while (downloads.size() < runs.size() &&
                   saved_.size_below(runs[downloads.size()].range.end) <= usable) {
                copies.queue(runs[downloads.size()].range, false);
                downloads.push_back(copies.mark());
            }
            phases_.count(Phases::copy);
        });
    } catch (const Error &error) {
        if (error.status() != GPUMEM_ERROR_OUT_OF_HOST_MEMORY) {
            throw;
        }
        throw error.prefixed(text("cannot save the region \"", name(), "\": "));
    }
    return downloads;
}

/// A page goes once every block on it is wholly saved. So if a fault cuts this short, each block is
/// all on the host or all on the device, where a rescue can read it.
void Region::remove_saved_pages(PausedPages &pages, std::span<const Run> runs,
                                std::span<const Mark> downloads) {
    auto next = runs.begin();
    const auto remove_below = [&](uint64_t end) {
        for (; next != runs.end() && next->range.end <= end; ++next) {
            pages.remove(*next);
        }
        phases_.count(Phases::pages);
    };
    for (size_t index = 0; index < downloads.size(); ++index) {
        wait_patiently(downloads[index]);
        phases_.count(Phases::copy);
        remove_below(saved_.start_of_block_across(runs[index].range.end));
    }
    remove_below(UINT64_MAX);
}

void Region::resume(bool keeps_host_memory) {
    for (int step = 0;; ++step) {
        uint64_t missing = 0;
        {
            const Turn turn(*this);
            device_.require_alive();
            if (flags_ == 0 && (keeps_host_memory || host_memory_.size() == 0)) {
                return;
            }
            refuse_during_capture("resumed");
            if (step == 0) {
                phases_.start();
            }
            missing = flags_ != 0 ? try_restoring() : 0;
            if (missing == 0) {
                host_memory_.shrink_to(keeps_host_memory ? UINT64_MAX : 0);
                phases_.count(Phases::host);
                return;
            }
        }
        // Out of turn, since the user's pressure callback may run, and may pause other regions.
        if (!PausedPages::relieve(part_, missing, step)) {
            PausedPages::fail_for_memory(part_, missing);
        }
    }
}

uint64_t Region::try_restoring() {
    PausedPages pages(part_);
    std::vector<Run> runs = pages.list(false);
    uint64_t bytes = 0;
    for (const Run &run : runs) {
        bytes += run.range.size();
    }
    // Large pages map faster than the link fills them, so they give the small ones a head start.
    std::ranges::sort(runs, {}, [](const Run &run) {
        return std::pair(~run.store->map().page_size(), run.range.begin);
    });
    if (!pages.take_room(bytes)) {
        return bytes;
    }

    const auto undo = [&] {
        for (const Run &run : runs) {
            pages.remove(run);
        }
    };
    bool has_all = true;
    try {
        Copies copies(*this);
        phases_.count(Phases::prepare);
        for (const Run &run : runs) {
            has_all = pages.restore(run);
            phases_.count(Phases::pages);
            if (!has_all) {
                break;
            }
            copies.queue(run.range, true);
            phases_.count(Phases::copy);
        }
        copies.wait();
        phases_.count(Phases::copy);
    } catch (...) {
        undo();
        throw;
    }
    if (!has_all) {
        undo();
        return bytes;
    }
    saved_ = {};
    flags_ = 0;
    part_.arenas().set_paused(false);
    state_.set_closed(false);
    return 0;
}

gpumem_region_info_t Region::info() {
    gpumem_region_info_t info{};
    info.flags = flags_;
    info.name = name().c_str();
    part_.arenas().for_each([&](const Arena &arena) {
        info.live_blocks += arena.live_blocks();
        info.live_bytes += arena.live_bytes();
    });
    info.reserved_bytes = PausedPages::present_bytes(part_);
    info.host_bytes = host_memory_.size();
    info.prepare_ns = phases_.nanoseconds(Phases::prepare);
    info.host_ns = phases_.nanoseconds(Phases::host);
    info.pages_ns = phases_.nanoseconds(Phases::pages);
    info.copy_ns = phases_.nanoseconds(Phases::copy);
    return info;
}

bool Region::read_saved(Range range, const std::function<void(const char *, uint64_t)> &append) {
    const Turn turn(*this);
    if (flags_ == 0 || part_.visit_page_at(range.begin, [](const auto &, const auto &) {})) {
        return false;
    }
    if ((flags_ & GPUMEM_REGION_DISCARDED) != 0) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the region \"", name(),
             "\" is paused, and its bytes were discarded");
    }
    saved_.for_each_piece(range, [&](SavedBytes::Piece piece) {
        append(static_cast<const char *>(to_pointer(host_memory_.address_of(piece.offset))),
               piece.range.size());
    });
    return true;
}

} // namespace gpumem

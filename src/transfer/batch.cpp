#include "transfer/batch.h"

#include "transfer/across_devices.h"
#include "transfer/copy_threads.h"
#include "transfer/staging.h"

#include <cstring>

namespace gpumem {
namespace {

/// Bounds how long one operation holds the ordering lock.
constexpr size_t most_copies_in_group = 4096;
/// From here on, a copy that needs staging or the CPU does better by itself.
constexpr uint64_t least_copied_alone = 512 * kibibyte;
constexpr uint64_t staged_copy_alignment = 16;

/// An entry that has passed the checks, and has at least one byte.
struct CheckedCopy {
    CopyEnd to;
    CopyEnd from;
    uint64_t index;
    bool is_apart = false; // the device that runs the batch cannot make it in one driver call

    CopyRoute route() const noexcept { return {to.buffer, from.buffer}; }
    uint64_t size() const noexcept { return to.range.size(); }
    bool has_callers_end() const noexcept { return to.is_callers() || from.is_callers(); }
    bool is_within_host() const noexcept { return to.is_on_host() && from.is_on_host(); }
};

/// Checks every route, and marks the copies that must go by themselves. Returns the context that
/// lends scratch memory to the others, and with a null stream runs them too.
ContextMemory &plan_routes(std::span<CheckedCopy> copies, const Stream *stream) {
    const auto is_at_home = [&](const CheckedCopy &copy) {
        return stream != nullptr ? &copy.route().context_for(stream).device() == &stream->device()
                                 : !copy.is_within_host();
    };
    const auto leader = std::ranges::find_if(copies, is_at_home);
    ContextMemory &context_memory =
        (leader != copies.end() ? *leader : copies.front()).route().context_for(stream);
    Device &runner = stream != nullptr ? stream->device() : context_memory.device();
    for (CheckedCopy &copy : copies) {
        const CopyRoute route = copy.route();
        copy.is_apart = !route.runs_on(runner);
        if (copy.is_apart && stream != nullptr && route.needs_relay(stream)) {
            route.require_relay(*stream);
        } else if (copy.is_apart && stream == nullptr) {
            route.require_runs_on(route.context_for(nullptr).device());
        } else {
            route.require_runs_on(runner);
        }
    }
    return context_memory;
}

/// One sweep in the order of addresses, which remembers the ends that reach furthest.
void require_disjoint_writes(std::span<const CheckedCopy> copies) {
    struct Touch {
        Range range;
        uint64_t index = 0;
        bool writes = false;
    };
    std::vector<Touch> touches;
    touches.reserve(2 * copies.size());
    for (const CheckedCopy &copy : copies) {
        if (!copy.to.is_callers()) {
            touches.push_back({copy.to.range, copy.index, true});
        }
        if (!copy.from.is_callers()) {
            touches.push_back({copy.from.range, copy.index, false});
        }
    }
    std::sort(touches.begin(), touches.end(), [](const Touch &left, const Touch &right) {
        return left.range.begin < right.range.begin;
    });
    Touch furthest;
    Touch last_write;
    for (const Touch &touch : touches) {
        const Touch &rival = touch.writes ? furthest : last_write;
        if (touch.range.begin < rival.range.end) {
            const Touch &writer = touch.writes ? touch : rival;
            const Touch &other = touch.writes ? rival : touch;
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the destination of copy ", writer.index,
                 " overlaps the ", other.writes ? "destination" : "source", " of copy ",
                 other.index);
        }
        furthest = touch.range.end > furthest.range.end ? touch : furthest;
        last_write = touch.writes ? touch : last_write;
    }
}

/// Joins the uses that touch. Gaps stay gaps, so that work on them does not wait for the batch.
void join_adjacent_uses(std::vector<Use> &uses) {
    const auto kind = [](const Use &use) {
        return std::tuple(to_address(use.owner), to_address(use.work), use.access);
    };
    std::sort(uses.begin(), uses.end(), [&](const Use &left, const Use &right) {
        return kind(left) == kind(right) ? left.range.begin < right.range.begin
                                         : kind(left) < kind(right);
    });
    size_t kept = 0;
    for (const Use &use : uses) {
        if (Use *last = kept == 0 ? nullptr : &uses[kept - 1];
            last != nullptr && kind(*last) == kind(use) && use.range.begin <= last->range.end) {
            last->range.end = std::max(last->range.end, use.range.end);
        } else {
            uses[kept++] = use;
        }
    }
    uses.resize(kept);
}

/// Copies that may run in any order, laid out as the driver takes them.
class CopyList {
public:
    void add(uint64_t destination, uint64_t source, uint64_t size) {
        destinations_.push_back(destination);
        sources_.push_back(source);
        sizes_.push_back(size);
        bytes_ += size;
    }

    void run_on_host() const {
        const uint64_t count = sizes_.size();
        const uint64_t pieces = std::min(count, bytes_ / (64 * kibibyte) + 1);
        run_in_parallel(pieces, bytes_, [&](uint64_t piece) {
            for (uint64_t at = piece * count / pieces; at < (piece + 1) * count / pieces; ++at) {
                std::memmove(to_pointer(destinations_[at]), to_pointer(sources_[at]), sizes_[at]);
            }
        });
    }

    void enqueue(const Stream &stream) {
        Device &device = stream.device();
        const auto enqueue_all = device.driver().cuMemcpyBatchAsync;
        if (enqueue_all == nullptr || sizes_.size() < 2 || stream.is_recording() ||
            stream.raw() == CU_STREAM_LEGACY) {
            for (size_t at = 0; at < sizes_.size(); ++at) {
                enqueue_copy(device, destinations_[at], sources_[at], sizes_[at], stream.raw());
            }
            return;
        }
        DriverAttributes attributes;
        size_t first = 0;
        device.check(enqueue_all(destinations_.data(), sources_.data(), sizes_.data(),
                                 sizes_.size(), &attributes, &first, 1, stream.raw()),
                     "cuMemcpyBatchAsync");
    }

private:
    /// CUmemcpyAttributes, which headers before CUDA 12.8 lack.
    struct DriverAttributes {
        unsigned source_access_order = 1; // CU_MEMCPY_SRC_ACCESS_ORDER_STREAM
        CUmemLocation source_hint{};
        CUmemLocation destination_hint{};
        unsigned flags = 0;
    };

    std::vector<CUdeviceptr> destinations_;
    std::vector<CUdeviceptr> sources_;
    std::vector<size_t> sizes_;
    uint64_t bytes_ = 0;
};

/// Copies that run as one operation, and share their scratch memory.
class CopyGroup {
public:
    /// With a null stream, it blocks.
    CopyGroup(ContextMemory &context_memory, Stream *stream) noexcept
        : context_memory_(context_memory), stream_(stream) {}

    /// Runs what it has first, if that leaves no room.
    void add(const CheckedCopy &copy) {
        if (copies_.size() == most_copies_in_group ||
            std::max(staged_ + staging_for(copy), detoured_ + detour_for(copy)) >
                largest_upload_step) {
            flush();
        }
        copies_.push_back(&copy);
        staged_ += staging_for(copy);
        detoured_ += detour_for(copy);
    }

    void flush() {
        if (copies_.empty()) {
            return;
        }
        if (staged_ == 0) {
            run(nullptr);
        } else if (stream_ == nullptr) {
            run(&*scratch(context_memory_, MemoryKind::pinned, staged_));
        } else {
            stage_upload(context_memory_, *stream_, staged_,
                         [&](const Buffer &staging) { run(&staging); });
        }
        copies_.clear();
        staged_ = 0;
        detoured_ = 0;
    }

private:
    /// The lists, in the order in which they run.
    struct Plan {
        CopyList packing;
        CopyList to_detour;
        CopyList by_driver;
        CopyList by_processor;
        CopyList unpacking;
        std::vector<Use> uses;
    };

    bool is_for_processor(const CheckedCopy &copy) const noexcept {
        return stream_ == nullptr && copy.is_within_host();
    }
    /// The pinned bytes that stand in for the caller's memory.
    uint64_t staging_for(const CheckedCopy &copy) const noexcept {
        return copy.has_callers_end() && !is_for_processor(copy)
                   ? align_up(copy.size(), staged_copy_alignment)
                   : 0;
    }
    /// The device bytes that a copy within the host goes through, to stay asynchronous.
    uint64_t detour_for(const CheckedCopy &copy) const noexcept {
        return stream_ != nullptr && copy.is_within_host()
                   ? align_up(copy.size(), staged_copy_alignment)
                   : 0;
    }

    Plan make_plan(uint64_t staging, uint64_t detour) const {
        Plan plan;
        for (const CheckedCopy *copy : copies_) {
            uint64_t to = copy->to.range.begin;
            uint64_t from = copy->from.range.begin;
            if (const uint64_t room = staging_for(*copy); room != 0) {
                if (copy->from.is_callers()) {
                    plan.packing.add(staging, std::exchange(from, staging), copy->size());
                } else {
                    plan.unpacking.add(std::exchange(to, staging), staging, copy->size());
                }
                staging += room;
            }
            if (const uint64_t room = detour_for(*copy); room != 0) {
                plan.to_detour.add(detour, std::exchange(from, detour), copy->size());
                detour += room;
            }
            (is_for_processor(*copy) ? plan.by_processor : plan.by_driver)
                .add(to, from, copy->size());
            if (!copy->to.is_callers()) {
                plan.uses.push_back(copy->to.use(Access::write));
            }
            if (!copy->from.is_callers()) {
                plan.uses.push_back(copy->from.use(Access::read));
            }
        }
        join_adjacent_uses(plan.uses);
        return plan;
    }

    void run(const Buffer *staging) const {
        const Ref<Buffer> detour = detoured_ == 0
                                       ? Ref<Buffer>()
                                       : scratch(context_memory_, MemoryKind::device, detoured_);
        Plan plan =
            make_plan(staging != nullptr ? staging->address() : 0, detour ? detour->address() : 0);
        plan.packing.run_on_host();
        if (staging != nullptr) {
            plan.uses.push_back(staging->use(Access::read));
        }
        if (stream_ == nullptr) {
            run_now(context_memory_, plan.uses, [&](const Stream &leased) {
                plan.by_driver.enqueue(leased);
                plan.by_processor.run_on_host();
            });
            plan.unpacking.run_on_host();
            return;
        }
        if (detour) {
            plan.uses.push_back(detour->use(Access::write));
        }
        stream_->submit({"a batch of copies"}, plan.uses, [&](CUstream) {
            plan.to_detour.enqueue(*stream_);
            plan.by_driver.enqueue(*stream_);
        });
    }

    ContextMemory &context_memory_;
    Stream *stream_;
    std::vector<const CheckedCopy *> copies_;
    uint64_t staged_ = 0;
    uint64_t detoured_ = 0;
};

} // namespace

void copy_batch(std::span<const BatchEntry> entries, Stream *stream) {
    std::vector<CheckedCopy> copies;
    copies.reserve(entries.size());
    for (uint64_t index = 0; index < entries.size(); ++index) {
        for_batch_entry(index, [&, &entry = entries[index]] {
            require_route(entry.destination, entry.source, stream);
            const CheckedCopy copy{{entry.destination, entry.size, "the destination"},
                                   {entry.source, entry.size, "the source"},
                                   index};
            if (entry.size != 0) {
                copies.push_back(copy);
            }
        });
    }
    if (copies.empty()) {
        const BatchEntry &first = entries.front();
        const Place &place = first.destination.buffer != nullptr ? first.destination : first.source;
        (stream != nullptr ? stream->device() : place.buffer->device()).require_alive();
        return;
    }
    CopyGroup group(plan_routes(copies, stream), stream);
    require_disjoint_writes(copies);

    for (const CheckedCopy &copy : copies) {
        if (copy.is_apart || (copy.size() >= least_copied_alone &&
                              (copy.has_callers_end() || copy.is_within_host()))) {
            copy_contiguous(copy.to, copy.from, stream);
        } else {
            group.add(copy);
        }
    }
    group.flush();
}

} // namespace gpumem

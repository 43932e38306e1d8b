#include "pool/pool.h"

namespace gpumem {
namespace {

/// Idle managed memory can sit on the device, where the device pool's limit does not count it.
constexpr uint64_t most_idle_managed = 256 * mebibyte;

const char *name_of(MemoryKind kind) noexcept {
    return kind == MemoryKind::device   ? "device"
           : kind == MemoryKind::pinned ? "pinned"
                                        : "managed";
}

} // namespace

Pool::Pool(Device &device, MemoryKind kind, uint64_t limit, std::function<void()> relieve_pressure)
    : device_(device), kind_(kind), limit_(limit), relieve_pressure_(std::move(relieve_pressure)),
      arenas_(kind == MemoryKind::device ? Arena::Reuse::inheriting : Arena::Reuse::when_idle) {}

Allocation Pool::allocate(Arena &arena, const Request &request, PendingWork &heir) {
    if (request.size >= Request::size_limit || request.size > limit_) {
        fail_for_memory(request);
    }
    Allocation allocation = arena.allocate(request.size_class(), request, heir);
    if (!allocation) {
        allocation = allocate_slowly(arena, request, heir);
    }
    arenas_.note_growth(*allocation.arena);
    return allocation;
}

Allocation Pool::allocate_slowly(Arena &arena, const Request &request, PendingWork &heir) {
    arena.reclaim();
    if (Allocation reclaimed = arena.allocate(request.size_class(), request, heir)) {
        return reclaimed;
    }
    shed_excess();
    if (Allocation grown = allocate_or_grow(arena, request, heir)) {
        return grown;
    }
    trim(0);
    relieve_pressure_();
    if (Allocation grown = allocate_or_grow(arena, request, heir)) {
        return grown;
    }
    fail_for_memory(request);
}

Allocation Pool::allocate_or_grow(Arena &arena, const Request &request, PendingWork &heir) {
    const SizeClass size_class = request.size_class();
    Allocation allocation;
    const auto look_in = [&](SizeClass where, bool claimed_too) {
        arenas_.for_each([&](Arena &other) {
            if (!allocation && (claimed_too || !other.claimed || &other == &arena)) {
                allocation = other.allocate(where, request, heir);
            }
        });
        return static_cast<bool>(allocation);
    };
    const auto grow = [&](SizeClass where) {
        const uint64_t room = limit_ - std::min(limit_, backing_->reserved_bytes());
        allocation = backing_->supply(arena, where, request, room, heir);
        return static_cast<bool>(allocation);
    };

    const std::lock_guard lock(mutex_);
    if (!backing_) {
        backing_ = Backing::choose(device_, kind_);
    }
    // Near a limit, a hole in another stream's memory or in the other class beats a failure, and
    // small pages may fit where a large one does not.
    const SizeClass other_class =
        size_class == SizeClass::small ? SizeClass::large : SizeClass::small;
    if (!look_in(size_class, false) && !grow(size_class) && !look_in(size_class, true) &&
        !look_in(other_class, true) && size_class == SizeClass::large) {
        grow(SizeClass::small);
    }
    return allocation;
}

void Pool::trim(uint64_t keep_bytes) {
    try {
        pending_marks().wait(Deadline::never());
    } catch (const Error &error) {
        if (!error.is_fatal()) {
            throw;
        }
    }
    release_idle(keep_bytes);
}

void Pool::shed_excess() {
    if (kind_ == MemoryKind::managed) {
        release_idle(arenas_.live_bytes() + most_idle_managed);
    }
}

void Pool::release_idle(uint64_t keep_bytes) {
    arenas_.for_each([](Arena &arena) { arena.reclaim(); });
    std::unique_lock lock(mutex_);
    if (backing_) {
        arenas_.for_each([&](Arena &arena) { backing_->release_idle(arena, keep_bytes, lock); });
    }
}

MarkSet Pool::pending_marks() {
    MarkSet marks;
    arenas_.for_each([&](Arena &arena) {
        for (const Mark mark : arena.pending_marks()) {
            marks.add(mark);
        }
    });
    return marks;
}

gpumem_pool_stats_t Pool::statistics() {
    gpumem_pool_stats_t stats{};
    arenas_.for_each([&](const Arena &arena) { stats.live_blocks += arena.live_blocks(); });
    stats.live_bytes = arenas_.live_bytes();
    stats.peak_live_bytes = std::max(arenas_.peak_live_bytes(), stats.live_bytes);
    stats.limit_bytes = limit_;
    const std::lock_guard lock(mutex_);
    if (backing_) {
        stats.reserved_bytes = backing_->reserved_bytes();
        stats.peak_reserved_bytes = backing_->peak_reserved_bytes();
    }
    return stats;
}

void Pool::fail_for_memory(const Request &request) {
    const gpumem_pool_stats_t stats = statistics();
    fail(kind_ == MemoryKind::pinned ? GPUMEM_ERROR_OUT_OF_HOST_MEMORY
                                     : GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
         "out of ", name_of(kind_), " memory on device ", device_.ordinal(), ": requested ",
         Bytes{request.size}, "; live ", Bytes{stats.live_bytes}, "; cached ",
         Bytes{stats.reserved_bytes - std::min(stats.reserved_bytes, stats.live_bytes)}, "; limit ",
         limit_ == no_limit ? "none" : text(Bytes{limit_}), "; device free ",
         Bytes{device_.memory_info().free_bytes});
}

} // namespace gpumem

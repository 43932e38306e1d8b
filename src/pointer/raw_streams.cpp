#include "pointer/raw_streams.h"

namespace gpumem {

Arena &RawStreams::arena_of(CUstream stream, PointerOrder order, Pool &part) {
    const StreamIdentity identity = order == PointerOrder::device
                                        ? StreamIdentity::of(context_memory_.device(), stream)
                                        : StreamIdentity{StreamIdentity::name_of(stream), 0};
    const uint64_t key = key_of(identity.name, order);
    const auto is_right = [&](const Arena *arena) {
        return serves(*arena, key) &&
               !identity.is_other_than(arena->stream_id.load(std::memory_order_relaxed));
    };
    const bool is_region = part.region() != nullptr;
    Arena *arena = is_region ? nullptr : find(key);
    if (arena != nullptr && is_right(arena)) {
        return *arena;
    }

    const std::lock_guard lock(mutex_);
    const auto known = in_regions_.find({key, &part});
    arena = !is_region ? find(key) : known != in_regions_.end() ? known->second : nullptr;
    if (arena != nullptr && is_right(arena)) {
        return *arena;
    }
    // An arena opened during a capture has no id, so it may be an earlier stream's just as well.
    close(key, part);
    std::shared_ptr<UntrackedWork> work = context_memory_.streams().device_work();
    if (order == PointerOrder::stream) {
        work = known_stream(stream);
    } else {
        has_had_device_order_ = true;
    }
    const std::string name = text(Hex{identity.name});
    arena = &part.open_arena(nullptr, std::move(work));
    arena->name_stream(name);
    arena->stream_id.store(identity.id, std::memory_order_relaxed);
    arena->stream_key.store(key, std::memory_order_release);
    try {
        if (is_region) {
            in_regions_[{key, &part}] = arena;
        } else {
            arenas_.insert(key, arena);
        }
    } catch (...) {
        arena->stream_key = 0;
        arena->close();
        throw;
    }
    return *arena;
}

std::shared_ptr<UntrackedWork> RawStreams::work_on(CUstream stream, PointerOrder order) {
    if (stream == CU_STREAM_PER_THREAD && order != PointerOrder::stream) {
        return context_memory_.streams().device_work(); // No other thread can mark that stream.
    }
    const std::lock_guard lock(mutex_);
    return known_stream(stream);
}

/// The mutex must be held.
std::shared_ptr<UntrackedStream> RawStreams::known_stream(CUstream stream) {
    const StreamIdentity identity = StreamIdentity::of(context_memory_.device(), stream);
    auto known = known_.find(identity.name);
    if (known != known_.end() && identity.differs_from(known->second.id)) {
        known->second.work->abandon();
        close(key_of(identity.name, PointerOrder::stream));
        known_.erase(std::exchange(known, known_.end()));
    }
    if (known == known_.end()) {
        auto work = std::make_shared<UntrackedStream>(context_memory_.streams(), stream);
        known = known_.emplace(identity.name, Known{std::move(work)}).first;
    }
    known->second.id = identity.id != 0 ? identity.id : known->second.id;
    return known->second.work;
}

void RawStreams::forget(CUstream stream) {
    const uint64_t name = StreamIdentity::name_of(stream);
    const std::lock_guard lock(mutex_);
    if (const auto known = known_.find(name); known != known_.end()) {
        known->second.work->forget();
        known_.erase(known);
    }
    close(key_of(name, PointerOrder::stream));
    close(key_of(name, PointerOrder::device));
}

bool RawStreams::forget_all() {
    const std::lock_guard lock(mutex_);
    for (auto known = known_.begin(); known != known_.end();) {
        // With no pointer live, a stream that was only noted has no work on the pool's memory.
        if (has_arena(key_of(known->first, PointerOrder::stream))) {
            if (known->second.work->is_captured()) {
                ++known;
                continue;
            }
            known->second.work->forget();
        }
        known = known_.erase(known);
    }
    return known_.empty();
}

Arena *RawStreams::find(uint64_t key) {
    Arena *arena = nullptr;
    arenas_.visit(key, [&](Arena *found) { arena = found; });
    return arena;
}

/// In any part of the pool. The mutex must be held, as for the next two.
bool RawStreams::has_arena(uint64_t key) {
    const auto next = in_regions_.lower_bound({key, nullptr});
    return find(key) != nullptr || (next != in_regions_.end() && next->first.first == key);
}

void RawStreams::close(uint64_t key, Pool &part) noexcept {
    Arena *arena = nullptr;
    if (part.region() == nullptr) {
        arenas_.take(key, arena);
    } else if (const auto known = in_regions_.extract({key, &part})) {
        arena = known.mapped();
    }
    if (arena != nullptr) {
        arena->stream_key = 0;
        arena->close();
    }
}

void RawStreams::close(uint64_t key) noexcept {
    context_memory_.pool(MemoryKind::device).for_each_part([&](Pool &part) { close(key, part); });
}

} // namespace gpumem

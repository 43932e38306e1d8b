// What one context knows of the raw streams that it has been given.
#pragma once

#include "base/address_table.h"
#include "memory/context_memory.h"
#include "pointer/pointer_request.h"
#include "stream/stream_identity.h"
#include "stream/untracked_stream.h"

namespace gpumem {

/// A stream has an arena for each order that it allocates in. One that is only noted as a user has
/// none, so the pool never hears of it.
class RawStreams {
public:
    explicit RawStreams(ContextMemory &context_memory) noexcept : context_memory_(context_memory) {}

    /// `part` is the device pool, or a region's part of it.
    Arena &arena_of(CUstream stream, PointerOrder order, Pool &part);

    static uint64_t key_of(uint64_t name, PointerOrder order) noexcept {
        return keys_per_name * name + static_cast<uint64_t>(order);
    }
    static bool serves(const Arena &arena, uint64_t key) noexcept {
        return arena.stream_key.load(std::memory_order_acquire) == key;
    }

    /// Whether the arena belongs to a stream of that name, in any order.
    static bool is_arena_of(const Arena &arena, CUstream stream) noexcept {
        return arena.stream_key.load(std::memory_order_relaxed) / keys_per_name ==
               StreamIdentity::name_of(stream);
    }

    /// What stands for the work on a stream, for memory that is used there.
    std::shared_ptr<UntrackedWork> work_on(CUstream stream, PointerOrder order);

    void forget(CUstream stream);

    /// For the context's end: touches no stream from now on. A stream that is being captured cannot
    /// be forgotten yet, and then this returns false.
    bool forget_all();
    bool has_had_device_order() const noexcept { return has_had_device_order_; }

private:
    static constexpr uint64_t keys_per_name = 4;

    struct Known {
        std::shared_ptr<UntrackedStream> work;
        uint64_t id = 0;
    };

    std::shared_ptr<UntrackedStream> known_stream(CUstream stream);
    Arena *find(uint64_t key);
    bool has_arena(uint64_t key);
    void close(uint64_t key, Pool &part) noexcept;
    void close(uint64_t key) noexcept;

    ContextMemory &context_memory_;
    AddressTable<Arena *> arenas_; // by key; changed only under the mutex
    std::atomic<bool> has_had_device_order_{false};

    Mutex<LockRank::registry> mutex_;
    std::map<uint64_t, Known> known_; // by name: the streams that may be marked
    std::map<std::pair<uint64_t, Pool *>, Arena *> in_regions_; // by key and part
};

} // namespace gpumem

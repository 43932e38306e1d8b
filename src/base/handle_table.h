// Turns handles into objects, without a lock, and refuses every handle that is not open.
#pragma once

#include "base/error.h"
#include "base/ref.h"
#include "base/spin_lock.h"
#include "base/thread_exit.h"

#include <mutex>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace gpumem {

enum class HandleType : uint8_t {
    context = 1,
    stream,
    event,
    buffer,
    module,
    kernel,
    graph,
    heap,
    private_pool,
    state,
    region
};

/// From the top: a set bit, 5 bits of type, 26 of index and 32 of generation.
struct Handle {
    static constexpr int index_bits = 26;

    uint64_t bits;

    static constexpr Handle of(HandleType type, uint32_t index, uint32_t generation) noexcept {
        return {(tag_of(type) << (32 + index_bits)) | (uint64_t{index} << 32) | generation};
    }
    constexpr bool has_type(HandleType type) const noexcept {
        return bits >> (32 + index_bits) == tag_of(type);
    }
    constexpr uint32_t index() const noexcept { return (bits >> 32) & ((1U << index_bits) - 1); }
    constexpr uint32_t generation() const noexcept { return static_cast<uint32_t>(bits); }

private:
    static constexpr uint64_t tag_of(HandleType type) noexcept {
        return 32U | static_cast<uint8_t>(type);
    }
};

[[noreturn]] void throw_invalid_handle(Handle handle, HandleType expected);

/// For debug mode: a later use of the handle is refused with the label, until many more are freed.
void remember_freed(Handle handle, const char *label);

/// Where a slot's generations end. A test lowers it for a type of its own.
template <typename T>
inline constexpr uint32_t last_generation = UINT32_MAX;

/// The objects of one type, which has a `handle_type` constant.
template <typename T>
class HandleTable {
public:
    /// Makes an object that has no handle yet.
    template <typename... Arguments>
    static Ref<T> create(Arguments &&...arguments) {
        auto *slot = static_cast<Slot<T> *>(take_slot());
        ASAN_UNPOISON_MEMORY_REGION(slot->storage.data(), sizeof(T));
        try {
            new (slot->storage.data()) T(std::forward<Arguments>(arguments)...);
        } catch (...) {
            give_slot(slot);
            throw;
        }
        slot->destroy = destroy;
        slot->state.store(slot->state.load(std::memory_order_relaxed) + 1,
                          std::memory_order_relaxed);
        return Ref<T>(slot);
    }

    /// Opens the handle of an object that no other thread has seen. The handle takes the reference.
    static Handle open(Ref<T> object) noexcept {
        SlotHeader *slot = std::exchange(object.slot_, nullptr);
        if constexpr (requires { object->guard(); }) {
            slot->guard.store(&static_cast<Slot<T> *>(slot)->object()->guard(),
                              std::memory_order_relaxed);
        }
        const uint64_t state = slot->state.load(std::memory_order_relaxed);
        slot->state.store(state | SlotHeader::open_bit, std::memory_order_release);
        return handle_of(*slot, state);
    }

    static Ref<T> find(Handle handle) { return add_to_state(handle, 1); }

    /// Closes a handle, and takes its reference. Of racing callers, one succeeds.
    static Ref<T> close(Handle handle) { return add_to_state(handle, -SlotHeader::open_bit); }

    /// The sole use of an object. Its handle does not work meanwhile, and then works again.
    class Exclusive {
    public:
        explicit Exclusive(Handle handle) : object_(find(handle)) {
            std::atomic<uint64_t> &state = object_.slot_->state;
            uint64_t unshared = (state.load() & ~SlotHeader::count_mask) | SlotHeader::open_bit | 2;
            if (!state.compare_exchange_strong(unshared, unshared - SlotHeader::open_bit)) {
                fail(GPUMEM_ERROR_INVALID_STATE,
                     "a slice, a graph, another process or another thread's call is holding it");
            }
        }
        Exclusive(const Exclusive &) = delete;
        Exclusive &operator=(const Exclusive &) = delete;
        ~Exclusive() { object_.slot_->state += SlotHeader::open_bit; }

        T &operator*() const noexcept { return *object_; }
        T *operator->() const noexcept { return &*object_; }

    private:
        Ref<T> object_;
    };

    /// Returns `visit(object)` if the handle is open, else false. It runs under the object's
    /// `guard()` in place of a reference, which saves two atomic operations where that lock is
    /// needed anyway. The lock must be Recycled, and whoever closes the handle must take it before
    /// dropping the handle's reference.
    template <typename Visitor>
    [[gnu::always_inline]] static bool visit_unpinned(Handle handle, Visitor &&visit) {
        Slot<T> *slot = slot_of(handle);
        ArenaLock *guard = slot == nullptr ? nullptr : slot->guard.load(std::memory_order_relaxed);
        if (guard == nullptr) [[unlikely]] {
            return false;
        }
        const std::lock_guard lock(*guard);
        return is_open(handle, slot->state.load(std::memory_order_acquire)) &&
               slot->guard.load(std::memory_order_relaxed) == guard && visit(*slot->object());
    }

    static bool is_of_this_type(const SlotHeader &slot) noexcept { return slot.destroy == destroy; }

    /// The handle that an object has, had, or would get.
    static Handle handle_of(const T &object) noexcept {
        const SlotHeader &slot = *slot_holding(object);
        return handle_of(slot, slot.state.load(std::memory_order_relaxed));
    }

    /// Null unless the handle is open. It keeps nothing alive, so the caller must hold a lock that
    /// whoever closes the handle takes before dropping its reference.
    static T *find_unpinned(Handle handle) noexcept {
        Slot<T> *slot = slot_of(handle);
        return slot != nullptr && is_open(handle, slot->state.load(std::memory_order_acquire))
                   ? slot->object()
                   : nullptr;
    }

    /// Whether `handle` is the open handle of `object`. Unlike `find`, it writes nothing, so many
    /// threads can ask without fighting over the slot's cache line.
    static bool is_open_handle_of(Handle handle, const Ref<T> &object) noexcept {
        const uint64_t state = object.slot_->state.load(std::memory_order_relaxed);
        return (state & SlotHeader::open_bit) != 0 &&
               handle_of(*object.slot_, state).bits == handle.bits;
    }

private:
    static constexpr uint32_t chunk_slots = 1024;
    static constexpr uint32_t chunk_limit = (1U << Handle::index_bits) / chunk_slots;
    static constexpr uint32_t cache_batch = 32;

    using Chunk = std::array<Slot<T>, chunk_slots>;

    /// Free slots that one thread takes and gives with no atomic operation.
    struct Cache {
        SlotHeader *first;
        uint32_t count;
        bool emptied_at_exit;
    };

    static Handle handle_of(const SlotHeader &slot, uint64_t state) noexcept {
        return Handle::of(T::handle_type, slot.index, state >> SlotHeader::generation_shift);
    }

    static Slot<T> *slot_of(Handle handle) noexcept {
        Chunk *chunk = chunks_[handle.index() / chunk_slots].load(std::memory_order_acquire);
        const bool exists = handle.has_type(T::handle_type) && chunk != nullptr;
        return exists ? &(*chunk)[handle.index() % chunk_slots] : nullptr;
    }

    static bool is_open(Handle handle, uint64_t state) noexcept {
        return (state & ~SlotHeader::count_mask) ==
               ((uint64_t{handle.generation()} << SlotHeader::generation_shift) |
                SlotHeader::open_bit);
    }

    [[gnu::always_inline]] static Ref<T> add_to_state(Handle handle, uint64_t change) {
        if (SlotHeader *slot = slot_of(handle)) [[likely]] {
            uint64_t state = slot->state.load(std::memory_order_relaxed);
            while (is_open(handle, state)) {
                if (slot->state.compare_exchange_weak(state, state + change,
                                                      std::memory_order_acq_rel)) {
                    return Ref<T>(slot);
                }
            }
        }
        throw_invalid_handle(handle, T::handle_type);
    }

    [[gnu::flatten]] static void destroy(SlotHeader *header) noexcept {
        auto *slot = static_cast<Slot<T> *>(header);
        slot->object()->~T();
        ASAN_POISON_MEMORY_REGION(slot->storage.data(), sizeof(T));
        const uint64_t generation =
            slot->state.load(std::memory_order_relaxed) >> SlotHeader::generation_shift;
        if (generation == last_generation<T>) [[unlikely]] {
            return; // The slot retires: a wrapped generation would revive old handles.
        }
        slot->state.store((generation + 1) << SlotHeader::generation_shift,
                          std::memory_order_relaxed);
        give_slot(slot);
    }

    static Cache &this_threads_cache() noexcept {
        // Hides where the address came from, or the compiler looks it up again at each use.
        Cache *cache = &cache_;
        asm("" : "+r"(cache));
        return *cache;
    }

    static SlotHeader *take_slot() {
        Cache &cache = this_threads_cache();
        if (cache.count == 0) [[unlikely]] {
            refill(cache);
        }
        --cache.count;
        return std::exchange(cache.first, cache.first->next_free);
    }

    static void give_slot(SlotHeader *slot) noexcept {
        Cache &cache = this_threads_cache();
        slot->next_free = std::exchange(cache.first, slot);
        if (++cache.count > 2 * cache_batch || !cache.emptied_at_exit) [[unlikely]] {
            empty_at_exit(cache);
            spill(cache, cache_batch);
        }
    }

    [[gnu::noinline]] static void refill(Cache &cache) {
        empty_at_exit(cache);
        const std::lock_guard lock(lock_);
        if (first_free_ == nullptr) {
            add_chunk();
        }
        for (; cache.count < cache_batch && first_free_ != nullptr; ++cache.count) {
            SlotHeader *slot = std::exchange(first_free_, first_free_->next_free);
            slot->next_free = std::exchange(cache.first, slot);
        }
    }

    [[gnu::noinline]] static void spill(Cache &cache, uint32_t keep) noexcept {
        const std::lock_guard lock(lock_);
        for (; cache.count > keep; --cache.count) {
            SlotHeader *slot = std::exchange(cache.first, cache.first->next_free);
            slot->next_free = std::exchange(first_free_, slot);
        }
    }

    static void empty_cache() noexcept {
        cache_.emptied_at_exit = false;
        spill(cache_, 0);
    }

    [[gnu::noinline]] static void empty_at_exit(Cache &cache) noexcept {
        if (!std::exchange(cache.emptied_at_exit, true)) {
            run_at_thread_exit<empty_cache>();
        }
    }

    static void add_chunk() {
        if (chunk_count_ == chunk_limit) {
            fail(GPUMEM_ERROR_OUT_OF_HOST_MEMORY, "all ", chunk_limit * chunk_slots,
                 " handles of one type are in use");
        }
        auto chunk = std::make_unique<Chunk>();
        for (uint32_t position = chunk_slots; position-- > 0;) {
            SlotHeader &slot = (*chunk)[position];
            slot.index = chunk_count_ * chunk_slots + position;
            slot.next_free = std::exchange(first_free_, &slot);
        }
        chunks_[chunk_count_++].store(chunk.release(), std::memory_order_release);
    }

    // All constant-initialised and never destroyed: handles work before `main` and after it.
    static inline std::array<std::atomic<Chunk *>, chunk_limit> chunks_{};
    alignas(64) static inline SpinLock<LockRank::leaf> lock_;
    static inline SlotHeader *first_free_ = nullptr;
    static inline uint32_t chunk_count_ = 0;
    static inline thread_local Cache cache_{};
};

template <typename T, typename... Arguments>
Ref<T> make_ref(Arguments &&...arguments) {
    return HandleTable<T>::create(std::forward<Arguments>(arguments)...);
}

} // namespace gpumem

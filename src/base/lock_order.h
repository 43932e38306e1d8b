// The order in which locks may be taken. Builds with checks assert it at each acquisition.
#pragma once

#include "base/checks.h"

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>
#include <type_traits>

namespace gpumem {

/// A thread that holds a lock may wait only for one of a later rank.
enum class LockRank : uint8_t {
    /// A whole rescue, and one operation with GPUMEM_DEBUG=serial. The only locks that span a wait
    /// for the GPU as a matter of course. Also a question to the keeper, with its answer.
    whole_operation,
    /// Finding or making a device, a shared context, a growable mapping, the rescue's headroom, a
    /// raw stream's arena or a block of a private pool.
    registry,
    /// Growing and shrinking a pool, changing a mapping, making an
    /// internal stream, and the releases that are put off.
    resources,
    /// Another library's stream, which may be forgotten at any time.
    untracked_stream,
    /// A context's list of timelines.
    timeline_set,
    /// Queueing on one stream. A second one is only ever tried.
    submission,
    /// What a capture holds, a stream's open capture, and a kernel's limit on shared memory.
    within_submission,
    /// A pool's totals of live bytes and blocks.
    live_totals,
    /// One arena. Two are held together only under their pool's mutex, by LockedArenas.
    arena,
    /// The pending work of a device's live buffers. Several are taken in the order of the devices'
    /// addresses, by OrderingLocks.
    ordering,
    /// A device's first fatal error, and the timelines to describe in it. Any driver call can lead
    /// here.
    fault,
    /// The faults of all devices, and the fault callback.
    fault_registry,
    /// The trace's file. A failure to write it is kept as a deferred error.
    trace,
    /// One list or table each. No lock is taken under these.
    leaf
};

/// The locks that this thread holds.
namespace held_locks {

/// Aborts if waiting for a lock of that rank would break the order.
void check(LockRank rank) noexcept;
void add(LockRank rank) noexcept;
void remove(LockRank rank) noexcept;

} // namespace held_locks

template <typename Lock, LockRank Rank>
class CheckedLock : public Lock {
public:
    void lock() {
        // A recursive lock that this thread already has cannot make it wait.
        if (!std::is_same_v<Lock, std::recursive_mutex> || holder_ != std::this_thread::get_id()) {
            held_locks::check(Rank);
        }
        Lock::lock();
        note_taken();
    }

    bool try_lock() {
        const bool is_taken = Lock::try_lock();
        if (is_taken) {
            note_taken();
        }
        return is_taken;
    }

    void unlock() {
        held_locks::remove(Rank);
        if (--depth_ == 0) {
            holder_ = std::thread::id();
        }
        Lock::unlock();
    }

private:
    void note_taken() noexcept {
        held_locks::add(Rank);
        holder_ = std::this_thread::get_id();
        ++depth_;
    }

    std::atomic<std::thread::id> holder_;
    uint32_t depth_ = 0;
};

/// Without checks this is `Lock` itself, so a release build pays nothing.
template <typename Lock, LockRank Rank>
using Ranked = std::conditional_t<has_checks, CheckedLock<Lock, Rank>, Lock>;

template <LockRank Rank>
using Mutex = Ranked<std::mutex, Rank>;

} // namespace gpumem

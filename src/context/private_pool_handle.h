// What a private pool's handle names.
#pragma once

#include "context/context.h"

namespace gpumem {

class PrivatePoolHandle {
public:
    static constexpr HandleType handle_type = HandleType::private_pool;

    /// `part` is the context's device pool, or a region's part of it.
    PrivatePoolHandle(Context &context, Pool &part) noexcept
        : pointers_(context.pointers()), pool_(pointers_.make_private_pool(part)) {}

    Device &device() const noexcept { return pointers_.device(); }
    Pointers &pointers() const noexcept { return pointers_; }
    PrivatePool &pool() noexcept { return pool_; }

    ArenaLock &guard() const noexcept { return pool_.quick_lock(); }
    /// Waits for an allocation that holds the guard in place of a reference.
    void on_close() const noexcept { const std::lock_guard lock(guard()); }

    /// For its blocking free.
    void finish() {
        pool_.close();
        pointers_.release_retired();
        device().probe();
    }

private:
    Pointers &pointers_; // kept alive by the pool
    PrivatePool pool_;
};

} // namespace gpumem

// What a private pool's handle names.
#pragma once

#include "context/context.h"

namespace gpumem {

class PrivatePoolHandle {
public:
    static constexpr HandleType handle_type = HandleType::private_pool;

    explicit PrivatePoolHandle(Context &context)
        : pointers_(context.pointers()), pool_(pointers_.make_private_pool()) {}
    PrivatePoolHandle(const PrivatePoolHandle &) = delete;
    PrivatePoolHandle &operator=(const PrivatePoolHandle &) = delete;
    ~PrivatePoolHandle() { pool_->close(); }

    Device &device() const noexcept { return pointers_.device(); }
    uint64_t allocate(const PointerRequest &request) const {
        return pointers_.allocate_private(*pool_, request);
    }

    /// For its blocking free.
    void finish() const {
        pool_->close();
        pointers_.release_retired();
        device().probe();
    }

private:
    Pointers &pointers_; // kept alive by the pool
    std::shared_ptr<PrivatePool> pool_;
};

} // namespace gpumem

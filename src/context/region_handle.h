// What a region's handle names.
#pragma once

#include "context/context.h"

namespace gpumem {

class RegionHandle {
public:
    static constexpr HandleType handle_type = HandleType::region;

    RegionHandle(Ref<ContextHandle> context, const char *name)
        : context_(std::move(context)), region_(context_->context().regions().find_or_make(name)) {}

    const Ref<ContextHandle> &context() const noexcept { return context_; }
    Region &region() const noexcept { return region_; }
    Device &device() const noexcept { return context_->device(); }

    /// Its part of the device pool, for an allocation with that context.
    Pool &part_for(const ContextHandle &context) const {
        if (&context.context() != &context_->context()) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the region \"", region_.name(),
                 "\" belongs to another context");
        }
        return region_.part();
    }

    /// Lets allocations with this handle find the arena by its key, with no reference held.
    void open_shortcut(Arena &arena, uint64_t key) noexcept;
    void on_close() const noexcept;

    /// For its blocking free.
    void finish() const { device().probe(); }

private:
    Ref<ContextHandle> context_;
    Region &region_;
    std::atomic<bool> has_opened_shortcuts_{false};
};

} // namespace gpumem

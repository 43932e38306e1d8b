// Owners of gpumem handles.
#pragma once

#include "gpumem.h"

#include <utility>

namespace gpumem::testing {

// The destructor uses the blocking free, so that no work or teardown leaks into the next test.
template <typename Handle, gpumem_status_t (*blocking_free)(Handle)>
class Owned {
public:
    Owned() = default;
    Owned(Owned &&other) noexcept : handle_(other.release()) {}
    Owned &operator=(Owned &&other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Owned() { free(); }

    operator Handle() const { return handle_; }

    // For a function's output parameter.
    Handle *out() {
        free();
        return &handle_;
    }

    Handle release() { return std::exchange(handle_, nullptr); }

    gpumem_status_t free() { return handle_ ? blocking_free(release()) : GPUMEM_SUCCESS; }

private:
    Handle handle_ = nullptr;
};

using Context = Owned<gpumem_context_t, gpumem_context_free>;
using Stream = Owned<gpumem_stream_t, gpumem_stream_free>;
using Event = Owned<gpumem_event_t, gpumem_event_free>;
using Buffer = Owned<gpumem_buffer_t, gpumem_buffer_free>;
using Module = Owned<gpumem_module_t, gpumem_module_free>;
using Kernel = Owned<gpumem_kernel_t, gpumem_kernel_free>;
using Heap = Owned<gpumem_heap_t, gpumem_heap_free>;
using State = Owned<gpumem_state_t, gpumem_state_free>;
using Region = Owned<gpumem_region_t, gpumem_region_free>;
using PrivatePool = Owned<gpumem_private_pool_t, gpumem_private_pool_free>;

} // namespace gpumem::testing

// The header's opaque pointer types, and the objects behind them.
#pragma once

#include "context/private_pool_handle.h"
#include "context/region_handle.h"
#include "context/stream_handle.h"
#include "heap/heap.h"
#include "keep/state.h"
#include "launch/kernel.h"
#include "stream/event.h"

namespace gpumem::api {

// Declared only, to pair each pointer type with its object.
ContextHandle *object_of(gpumem_context_t);
StreamHandle *object_of(gpumem_stream_t);
Event *object_of(gpumem_event_t);
Buffer *object_of(gpumem_buffer_t);
Module *object_of(gpumem_module_t);
Kernel *object_of(gpumem_kernel_t);
Graph *object_of(gpumem_graph_t);
Heap *object_of(gpumem_heap_t);
RegionHandle *object_of(gpumem_region_t);
PrivatePoolHandle *object_of(gpumem_private_pool_t);
keep::State *object_of(gpumem_state_t);

template <typename Pointer>
using ObjectOf = std::remove_pointer_t<decltype(object_of(Pointer()))>;

template <typename Pointer>
Ref<ObjectOf<Pointer>> find(Pointer pointer) {
    return HandleTable<ObjectOf<Pointer>>::find({to_address(pointer)});
}

template <typename Pointer>
Ref<ObjectOf<Pointer>> close(Pointer pointer) {
    auto object = HandleTable<ObjectOf<Pointer>>::close({to_address(pointer)});
    if constexpr (requires { object->on_close(); }) {
        object->on_close();
    }
    return object;
}

template <typename Pointer>
Pointer open(Ref<ObjectOf<Pointer>> object) noexcept {
    return static_cast<Pointer>(
        to_pointer(HandleTable<ObjectOf<Pointer>>::open(std::move(object)).bits));
}

/// The stream that a call names, or for NULL a default stream. Keeps it alive.
class ChosenStream {
public:
    ChosenStream(gpumem_stream_t pointer, StreamSet &fallback)
        : handle_(pointer == nullptr ? Ref<StreamHandle>() : find(pointer)),
          stream_(handle_ ? handle_->stream() : fallback.default_stream()) {}

    Stream &operator*() const noexcept { return stream_; }
    Stream *get() const noexcept { return &stream_; }

private:
    Ref<StreamHandle> handle_;
    Stream &stream_;
};

} // namespace gpumem::api

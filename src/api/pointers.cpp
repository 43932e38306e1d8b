// Pointers without handles.
#include "api/call.h"
#include "api/structs.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_pointer_alloc(gpumem_context_t context, size_t size, void *raw_stream,
                                     void **out) {
    return produce(out, [&] {
        return to_pointer(find(context)->context().pointers().allocate(
            size, static_cast<CUstream>(raw_stream), PointerOrder::stream));
    });
}

gpumem_status_t gpumem_pointer_alloc_with_options(gpumem_context_t context, size_t size,
                                                  void *raw_stream,
                                                  const gpumem_pointer_options_t *options,
                                                  void **out) {
    return produce(out, [&] {
        const uint32_t flags = read_options(options, GPUMEM_POINTER_DEVICE_ORDERED).flags;
        const PointerOrder ordering = (flags & GPUMEM_POINTER_DEVICE_ORDERED) != 0
                                          ? PointerOrder::device
                                          : PointerOrder::stream;
        return to_pointer(find(context)->context().pointers().allocate(
            size, static_cast<CUstream>(raw_stream), ordering));
    });
}

gpumem_status_t gpumem_pointer_note_use(void *address, void *raw_stream) {
    return call([&] {
        if (address != nullptr) {
            Pointers::note_use(to_address(address), static_cast<CUstream>(raw_stream));
        }
    });
}

gpumem_status_t gpumem_pointer_free_async(void *address) {
    return free_quietly(address, [&] { return Pointers::free(to_address(address)); });
}

gpumem_status_t gpumem_context_forget_stream(gpumem_context_t context, void *raw_stream) {
    return call(
        [&] { find(context)->context().pointers().forget(static_cast<CUstream>(raw_stream)); });
}

gpumem_status_t gpumem_context_begin_foreign_capture(gpumem_context_t context) {
    return call([&] { find(context)->context().pointers().begin_capture(); });
}

gpumem_status_t gpumem_context_end_foreign_capture(gpumem_context_t context) {
    return call([&] { find(context)->context().pointers().end_capture(); });
}

gpumem_status_t gpumem_private_pool_create(gpumem_context_t context, gpumem_private_pool_t *out) {
    return produce(out, [&] {
        return open<gpumem_private_pool_t>(make_ref<PrivatePoolHandle>(find(context)->context()));
    });
}

gpumem_status_t gpumem_private_pool_alloc(gpumem_private_pool_t pool, size_t size, void *raw_stream,
                                          void **out) {
    return produce(out, [&] {
        return to_pointer(find(pool)->allocate(size, static_cast<CUstream>(raw_stream)));
    });
}

gpumem_status_t gpumem_private_pool_free(gpumem_private_pool_t pool) {
    return free_blocking(pool);
}

gpumem_status_t gpumem_private_pool_free_async(gpumem_private_pool_t pool) {
    return free_async(pool);
}

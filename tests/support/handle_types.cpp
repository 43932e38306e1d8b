#include "support/handle_types.h"

#include "support/pools.h"

namespace gpumem::testing {
namespace {

Graph make_graph(const Workspace &work) {
    const Stream stream = make_stream(work.context);
    return capture(stream, [&] { REQUIRE_OK(launch(work.kernel("nothing"), stream, {})); });
}

PrivatePool make_empty_private_pool(const Workspace &work) {
    PrivatePool pool;
    REQUIRE_OK(gpumem_private_pool_create(work.context, pool.out()));
    return pool;
}

State make_empty_state(const Workspace &work) {
    State state;
    REQUIRE_OK(gpumem_state_keep(work.context, "state", nullptr, 0, nullptr, state.out()));
    return state;
}

gpumem_status_t ask_about(gpumem_state_t state) {
    auto info = sized<gpumem_state_info_t>();
    return gpumem_state_get_info(state, &info);
}

Heap make_heap(const Workspace &work) {
    Heap heap;
    REQUIRE_OK(gpumem_heap_create(work.context, 4 * KiB, nullptr, heap.out()));
    return heap;
}

} // namespace

Graph capture(gpumem_stream_t stream, const std::function<void()> &queue_work) {
    REQUIRE_OK(gpumem_stream_begin_capture(stream));
    queue_work();
    Graph graph;
    REQUIRE_OK(gpumem_stream_end_capture(stream, graph.out()));
    return graph;
}

// Takes the functions from the name, so that a row cannot claim functions that it does not call.
#define HANDLE_TYPE(noun, making, using_handle)                                                    \
    HandleType {                                                                                   \
#noun, []([[maybe_unused]] const Workspace &work) -> void * { return (making).release(); },\
            [](void *raw) {                                                                        \
                auto *handle = static_cast<gpumem_##noun##_t>(raw);                                \
                return using_handle;                                                               \
            },                                                                                     \
            [](void *raw) { return gpumem_##noun##_free(static_cast<gpumem_##noun##_t>(raw)); },   \
            [](void *raw) {                                                                        \
                return gpumem_##noun##_free_async(static_cast<gpumem_##noun##_t>(raw));            \
            }       \
    }

static std::vector<HandleType> list_handle_types() {
    std::vector<HandleType> types{
        HANDLE_TYPE(context, make_context(), gpumem_context_status(handle)),
        HANDLE_TYPE(stream, make_stream(work.context),
                    gpumem_stream_wait(handle, GPUMEM_WAIT_FOREVER)),
        HANDLE_TYPE(event, make_event(work.context),
                    gpumem_event_wait(handle, GPUMEM_WAIT_FOREVER)),
        HANDLE_TYPE(buffer, make_buffer(work.context, 4 * KiB),
                    gpumem_buffer_wait(handle, GPUMEM_WAIT_FOREVER)),
        HANDLE_TYPE(module, load_module(work.context),
                    gpumem_module_get_kernel(handle, "nothing", Kernel().out())),
        HANDLE_TYPE(kernel, get_kernel(work.module, "nothing"), launch(handle, nullptr, {})),
        HANDLE_TYPE(graph, make_graph(work), gpumem_graph_launch(handle, nullptr)),
        HANDLE_TYPE(heap, make_heap(work), gpumem_heap_get_buffer(handle, Buffer().out())),
        HANDLE_TYPE(private_pool, make_empty_private_pool(work),
                    gpumem_private_pool_alloc(handle, KiB, nullptr, Pointer().out())),
        HANDLE_TYPE(state, make_empty_state(work), ask_about(handle)),
    };
    if (!on_slabs()) {
        types.push_back(HANDLE_TYPE(region, make_region(work.context, "any"),
                                    gpumem_region_resume(handle, nullptr)));
    }
    return types;
}

const std::vector<HandleType> &handle_types() {
    static const std::vector<HandleType> types = list_handle_types();
    return types;
}

} // namespace gpumem::testing

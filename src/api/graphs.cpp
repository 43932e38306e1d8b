// Graphs.
#include "api/call.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_stream_begin_capture(gpumem_stream_t stream) {
    return call([&] { find(stream)->begin_capture(); });
}

gpumem_status_t gpumem_stream_end_capture(gpumem_stream_t stream, gpumem_graph_t *out) {
    return produce(out, [&] { return open<gpumem_graph_t>(find(stream)->end_capture()); });
}

gpumem_status_t gpumem_graph_launch(gpumem_graph_t graph, gpumem_stream_t stream) {
    return call([&] {
        const auto object = find(graph);
        object->launch(*ChosenStream(stream, object->context_memory().streams()));
    });
}

gpumem_status_t gpumem_graph_free(gpumem_graph_t graph) {
    return free_blocking(graph);
}

gpumem_status_t gpumem_graph_free_async(gpumem_graph_t graph) {
    return free_async(graph);
}

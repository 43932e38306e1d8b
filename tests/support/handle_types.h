// Every handle type of the header, for tests that must hold for all of them. A test fails if the
// header has a release function that this table lacks.
#pragma once

#include "support/workspace.h"

#include <functional>

namespace gpumem::testing {

using Graph = Owned<gpumem_graph_t, gpumem_graph_free>;

// A graph of what `queue_work` puts on the stream.
Graph capture(gpumem_stream_t stream, const std::function<void()> &queue_work);

struct HandleType {
    std::string name; // as in gpumem_NAME_free
    void *(*make)(const Workspace &workspace);
    gpumem_status_t (*use)(void *handle); // a call that changes nothing
    gpumem_status_t (*free)(void *handle);
    gpumem_status_t (*free_async)(void *handle);
};

const std::vector<HandleType> &handle_types();

} // namespace gpumem::testing

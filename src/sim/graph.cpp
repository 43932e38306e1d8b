#include "sim/graph.h"

#include "sim/api.h"
#include "sim/stream.h"

namespace gpumem::sim {
namespace {

struct Executable {
    Graph graph;
    OperationRef last_launch; // its last operation, on whichever stream
};

struct Graphs {
    std::map<CUgraph, Graph> recorded;
    std::map<CUgraphExec, Executable> executables;
};

Graphs &graphs() {
    return immortal<Graphs>();
}

Executable &executable_for(CUgraphExec handle) {
    Executable &executable = look_up(graphs().executables, handle, CUDA_ERROR_INVALID_VALUE);
    executable.graph.context.require_healthy();
    return executable;
}

} // namespace

CUgraph add_graph(Graph graph) {
    graph.counted = Counted(graph.context.device->counts.graphs);
    return graphs().recorded.emplace(make_handle<CUgraph>(), std::move(graph)).first->first;
}

void drop_graphs(const Context &context) {
    std::erase_if(graphs().recorded,
                  [&](const auto &entry) { return entry.second.context.id == context.id; });
    std::erase_if(graphs().executables,
                  [&](const auto &entry) { return entry.second.graph.context.id == context.id; });
}

CUresult api::cuGraphDestroy(CUgraph graph) {
    require(graphs().recorded.erase(graph) == 1);
    return CUDA_SUCCESS;
}

CUresult api::cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph_handle,
                                          unsigned long long flags) {
    // These two change nothing for the nodes that a capture can make here.
    constexpr unsigned long long known = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                                         CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    current_context();
    const Graph &graph = look_up(graphs().recorded, graph_handle, CUDA_ERROR_INVALID_VALUE);
    graph.context.require_healthy();
    require(handle != nullptr && (flags & ~known) == 0);
    forbid_unsafe_call();

    Graph copy{graph.context, graph.nodes, Counted(graph.context.device->counts.graphs)};
    *handle = graphs()
                  .executables.emplace(make_handle<CUgraphExec>(), Executable{std::move(copy), {}})
                  .first->first;
    return CUDA_SUCCESS;
}

// The nodes run in the order of their recording, which their dependencies always allow.
CUresult api::cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    Stream &stream = stream_for_work(stream_handle);
    Executable &executable = executable_for(handle);
    stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);

    OperationRef last = submit(stream, nullptr, executable.last_launch);
    for (const Graph::Node &node : executable.graph.nodes) {
        last = submit(stream, node.work);
    }
    executable.last_launch = last;
    return pace(last);
}

// Launches in flight go on: their operations share the nodes' work.
CUresult api::cuGraphExecDestroy(CUgraphExec handle) {
    executable_for(handle);
    forbid_unsafe_call();
    graphs().executables.erase(handle);
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim

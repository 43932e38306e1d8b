// Graphs: what a capture recorded, its executable copies, and their launches.
#pragma once

#include "sim/operation.h"

#include <set>

namespace gpumem::sim {

struct Graph {
    struct Node {
        WorkRef work;
        std::set<std::size_t> dependencies; // earlier nodes
    };

    Context context;
    std::vector<Node> nodes;
    Counted counted;
};

CUgraph add_graph(Graph graph);

// Destroys the graphs that came from the context, executable or not.
void drop_graphs(const Context &context);

} // namespace gpumem::sim

#include "launch/graph.h"

namespace gpumem {

Graph::Graph(AnyRef context, ContextMemory &context_memory, const CapturedGraph &captured,
             Capture::Contents contents)
    : context_(std::move(context)), context_memory_(context_memory),
      contents_(std::move(contents)) {
    contents_.uses.push_back({&device(), &replays_, {0, 1}, Access::write});
    const DeviceScope scope(device());
    device().check(device().driver().cuGraphInstantiateWithFlags(&executable_, captured.get(), 0),
                   "cuGraphInstantiate");
}

/// The driver keeps a graph until its replays have ended, and the buffers know of those replays.
Graph::~Graph() {
    device().release("cuGraphExecDestroy", [this](const Driver &driver) {
        return driver.cuGraphExecDestroy(executable_);
    });
}

void Graph::launch(Stream &stream) {
    stream.require_device(device(), "the graph");
    stream.refuse_if_recording("a graph launch");
    UseList with_globals;
    for (LoadedCode *code : contents_.code) {
        code->add_global_uses(with_globals);
    }
    std::span<const Use> uses = contents_.uses;
    if (!with_globals.empty()) {
        for (const Use &use : uses) {
            with_globals.push_back(use);
        }
        uses = with_globals;
    }
    stream.submit({"a graph's replay"}, uses, [this](CUstream raw) {
        device().check(device().driver().cuGraphLaunch(executable_, raw), "cuGraphLaunch");
    });
}

} // namespace gpumem

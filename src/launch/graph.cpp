#include "launch/graph.h"

namespace gpumem {

Graph::Graph(AnyRef context, Home &home, const CapturedGraph &captured, Capture::Contents contents)
    : context_(std::move(context)), home_(home), contents_(std::move(contents)) {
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
    stream.submit(contents_.uses, [this](CUstream raw) {
        device().check(device().driver().cuGraphLaunch(executable_, raw), "cuGraphLaunch");
    });
}

} // namespace gpumem

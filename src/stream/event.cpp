#include "stream/event.h"

namespace gpumem {

Event::Event(AnyRef context, StreamSet &streams, unsigned flags)
    : context_(std::move(context)), streams_(streams), event_(streams.timelines().device(), flags) {
}

Event::Event(AnyRef context, StreamSet &streams, CUevent borrowed)
    : context_(std::move(context)), streams_(streams),
      event_(streams.timelines().device(), borrowed) {
    device().require_alive();
}

double Event::seconds_since(const Event &start) const {
    if (&start.device() != &device()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the two events are on different devices");
    }
    start.wait(Deadline::interruptible());
    wait(Deadline::interruptible());
    const DeviceScope scope(device());
    float milliseconds = 0;
    const CUresult result =
        device().driver().cuEventElapsedTime(&milliseconds, start.event_.raw(), event_.raw());
    if (result == CUDA_ERROR_INVALID_HANDLE) {
        throw Error(GPUMEM_ERROR_INVALID_STATE,
                    "both events must have been created with GPUMEM_EVENT_TIMING, and recorded",
                    result);
    }
    device().check(result, "cuEventElapsedTime");
    return static_cast<double>(milliseconds) / 1000;
}

} // namespace gpumem

#include "transfer/part.h"

namespace gpumem {

void wait_until_idle(Stream &stream, std::span<const Use> uses, std::chrono::seconds patience) {
    Device &device = stream.device();
    const CUresult result = device.driver().cuStreamSynchronize(stream.raw());
    if (result == CUDA_SUCCESS || is_sticky(result)) [[likely]] {
        device.check(result, "cuStreamSynchronize");
        return;
    }
    const auto give_up = std::chrono::steady_clock::now() + patience;
    CUresult answer = CUDA_SUCCESS;
    Deadline::never().poll_until([&] {
        answer = device.driver().cuStreamQuery(stream.raw());
        return answer == CUDA_SUCCESS || is_sticky(answer) ||
               (answer != CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() >= give_up);
    });
    if (answer != CUDA_SUCCESS && !is_sticky(answer)) {
        stream.declare_after_failure(uses);
    }
    device.check(is_sticky(answer) ? answer : result, "cuStreamSynchronize");
}

} // namespace gpumem

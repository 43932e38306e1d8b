// Borrows the calling thread's CUDA state for a while, and puts it back.
#pragma once

#include "driver/driver.h"

namespace gpumem {

/// Makes a context current.
class ContextGuard {
public:
    explicit ContextGuard(const Driver &driver) noexcept : driver_(driver) {}
    ContextGuard(const ContextGuard &) = delete;
    ContextGuard &operator=(const ContextGuard &) = delete;
    ~ContextGuard();

    CUresult enter(CUcontext context) noexcept;

private:
    const Driver &driver_;
    bool pushed_ = false;
};

/// Lets this thread query and wait while another library captures a graph in global mode. Without
/// it, such a call fails and ruins the capture.
class RelaxedCaptureGuard {
public:
    explicit RelaxedCaptureGuard(const Driver &driver) noexcept : driver_(driver) {}
    RelaxedCaptureGuard(const RelaxedCaptureGuard &) = delete;
    RelaxedCaptureGuard &operator=(const RelaxedCaptureGuard &) = delete;
    ~RelaxedCaptureGuard();

    CUresult enter() noexcept;

private:
    const Driver &driver_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace gpumem

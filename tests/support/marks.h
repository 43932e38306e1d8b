// Signs a block's bytes on a stream and checks them there later, with no wait on the host.
#pragma once

#include "support/workspace.h"

#include <atomic>

namespace gpumem::testing {

// Every byte of a block of up to 64 KiB is marked. A larger one is marked at both ends and at least
// every 512 KiB, so that no page goes unchecked and most are never touched.
struct Marks {
    std::uint32_t tag = 0;
    std::uint64_t size = 0;
};

// A buffer, whose use gpumem then orders, or a raw address, whose use it cannot see.
struct Target {
    Target(gpumem_buffer_t handle) : buffer(handle) {}
    Target(const Buffer &owner) : buffer(owner) {}
    Target(void *raw) : address(raw) {}

    gpumem_buffer_t buffer = nullptr;
    void *address = nullptr;
};

class Marker {
public:
    explicit Marker(const Workspace &workspace);

    // Each queues one kernel. They do not assert, so any thread may call them.
    gpumem_status_t write(gpumem_stream_t stream, Target target, Marks marks) const;
    gpumem_status_t check(gpumem_stream_t stream, Target target, Marks marks,
                          std::uint64_t kept_bytes = UINT64_MAX);

    // Waits for the checks, and describes what they found wrong, or gives "".
    std::string damage() const;

private:
    gpumem_kernel_t write_;
    gpumem_kernel_t check_;
    Buffer findings_; // of a context of its own, so that it shows in no pool under test
    std::atomic<std::uint64_t> checks_queued_ = 0;
};

} // namespace gpumem::testing

// What the tests of large host copies and of the copy threads share.
#pragma once

#include "base/processors.h"
#include "support/objects.h"
#include "support/process.h"

#define NEEDS_WORKERS()                                                                            \
    SKIP_UNLESS(gpumem::usable_processors() > 1, "needs two processors, or no worker starts")

namespace gpumem::testing {

// The library's. A sanitizer is too slow for that, and sees only downloads wrap round it.
constexpr std::size_t ring_size = is_sanitized ? 4 * MiB : 32 * MiB;
constexpr std::size_t past_the_ring = ring_size + 3 * MiB + 4;

enum class Transfer { write, read, write_async };

inline gpumem_status_t run_transfer(Transfer transfer, gpumem_buffer_t buffer, Bytes &host) {
    if (transfer == Transfer::read) {
        return gpumem_buffer_read(buffer, 0, host.data(), host.size());
    }
    if (transfer == Transfer::write) {
        return gpumem_buffer_write(buffer, 0, host.data(), host.size());
    }
    const gpumem_status_t status =
        gpumem_buffer_write_async(buffer, 0, host.data(), host.size(), nullptr);
    return status != GPUMEM_SUCCESS ? status : gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER);
}

} // namespace gpumem::testing

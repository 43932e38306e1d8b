// Two processes that have the same buffer mapped, and use it in turn.
//
// A turn is passed by the host, once the work has ended. No GPU ever waits for another process, so
// none can hang when that process dies.
#pragma once

#include "memory/buffer.h"
#include "share/descriptors.h"

namespace gpumem::share {

/// A view of `buffer` that takes turns with whoever has the socket's other end, until it is freed.
Ref<Buffer> make_paired(const Ref<Buffer> &buffer, PrivateDescriptor socket, bool has_turn);

void hand_over(const Buffer &paired);
/// The `gpumem-turns` thread passes the turn.
void hand_over_async(const Buffer &paired);
void take_over(const Buffer &paired, uint64_t timeout_ns);

} // namespace gpumem::share

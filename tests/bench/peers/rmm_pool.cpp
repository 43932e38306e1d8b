// RMM's pool resource over cudaMalloc. It starts empty, as the others do, and has no maximum, so it
// at least doubles whenever it grows.
#include "attempt.h"
#include "interface.h"

#include <optional>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

namespace {

rmm::mr::cuda_memory_resource upstream;
std::optional<rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>> pool;

} // namespace

const char *peer_create() {
    return attempt([] { pool.emplace(&upstream, size_t{0}); });
}

const char *peer_allocate(size_t size, cudaStream_t stream, void **out) {
    return attempt([&] { *out = pool->allocate(size, rmm::cuda_stream_view(stream)); });
}

const char *peer_free(void *address, size_t size, cudaStream_t stream) {
    return attempt([&] { pool->deallocate(address, size, rmm::cuda_stream_view(stream)); });
}

const char *peer_peak_reserved(uint64_t *out) {
    *out = pool->pool_size(); // it never shrinks
    return nullptr;
}

const char *peer_destroy() {
    return attempt([] { pool.reset(); });
}

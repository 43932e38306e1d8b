/* What a plug-in exports, so that the benchmarks can time another allocator without linking it.
 * Device 0's primary context is current in every call. A call returns NULL, or why it failed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;

/* Starts an empty pool. There is one at a time, and all threads share it. */
const char *peer_create(void);
const char *peer_allocate(size_t size, struct CUstream_st *stream, void **out);
const char *peer_free(void *address, size_t size, struct CUstream_st *stream);
/* The most device memory that the pool has held. */
const char *peer_peak_reserved(uint64_t *out);
/* Returns the pool's memory to the driver. No block is live. */
const char *peer_destroy(void);

#ifdef __cplusplus
}
#endif

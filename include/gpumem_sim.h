/*
 * Controls for gpumem's simulator, the driver that GPUMEM_DRIVER=sim selects.
 * SPDX-License-Identifier: MIT
 *
 * These functions are in libgpumem_sim.so. Link it (pkg-config gpumem-sim), or dlopen the path that
 * gpumem_driver_get_info gives. Any thread may call them. Those that return int32_t give 0 for
 * success and -1 for a bad argument, or in a child that was forked after cuInit.
 */
#ifndef GPUMEM_SIM_H
#define GPUMEM_SIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Zero means the default, which an environment variable can change. */
typedef struct gpumem_sim_options {
    uint32_t struct_size;
    uint32_t device_count; /* GPUMEM_SIM_DEVICES, or 1 */
    uint64_t device_bytes; /* GPUMEM_SIM_BYTES, or 80 GiB */
    /* GPUMEM_SIM_SEED. Without one, work runs as late as CUDA allows; with one, in a random legal
     * order. */
    uint64_t seed;
    uint64_t address_space_bytes; /* the most that one reservation may take; default: no limit */
} gpumem_sim_options_t;

/* Starts afresh: drops queued work, resources, faults, planned failures and counts. Contexts come
 * back with new ids, so gpumem handles that are still open report a lost context. Hidden symbols
 * stay hidden, and references to primary contexts stay counted. `options` may be NULL. */
int32_t gpumem_sim_reset(const gpumem_sim_options_t *options);

/* Makes a device fault now, as a kernel's illegal access does. `driver_code` is a sticky CUresult,
 * or 0 for CUDA_ERROR_ILLEGAL_ADDRESS. */
int32_t gpumem_sim_inject_fault(int32_t device, int32_t driver_code);

/* Makes the nth call from now (1 is the next) of an entry point, such as "cuMemCreate", fail with
 * `driver_code` and do nothing. A NULL name counts all entry points. With `repeat`, every later
 * call fails too. A sticky code also faults the device of the caller's current context, or else
 * device 0. Each name has one plan, and an `nth` of 0 cancels it. */
int32_t gpumem_sim_fail_call(const char *entry_point, uint64_t nth, int32_t driver_code,
                             int32_t repeat);

/* Makes an entry point missing, as in an older driver. gpumem looks its symbols up once, so call
 * this before its first use, or list the names, with commas, in GPUMEM_SIM_HIDE. */
int32_t gpumem_sim_hide_symbol(const char *entry_point);

/* Changes a CUdevice_attribute until the next reset. A 0 for managed memory (83), its migration on
 * demand (89), virtual memory management (102) or its host NUMA form (141, of device 0) also turns
 * that feature off. The compute mode (20) is reported, but not enforced. An integrated GPU (18)
 * reports half of its free memory. */
int32_t gpumem_sim_set_attribute(int32_t device, int32_t attribute, int32_t value);

/* Cuts (0) or restores (1) the peer path between two devices, both ways, until the next reset. At
 * first every pair has one. Access that was already granted stays. */
int32_t gpumem_sim_set_peer_path(int32_t device, int32_t peer, int32_t exists);

/* Starts all work that is queued on a device, and does not wait for its kernels. */
int32_t gpumem_sim_start_work(int32_t device);

/* The calls of an entry point since the last reset; NULL counts them all. Also works after a fork.
 * An unknown name gives 0. */
uint64_t gpumem_sim_call_count(const char *entry_point);

typedef struct gpumem_sim_counts {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t contexts; /* active ones, primary or not */
    uint64_t streams;
    uint64_t events;
    uint64_t modules;
    uint64_t allocations;   /* from cuMemAlloc, cuMemAllocManaged and cuMemHostAlloc */
    uint64_t pages;         /* from cuMemCreate, or imported */
    uint64_t mappings;      /* from cuMemMap */
    uint64_t reservations;  /* from cuMemAddressReserve; counted only when `device` is -1 */
    uint64_t device_bytes;  /* physical, managed memory included */
    uint64_t pinned_bytes;  /* counted only when `device` is -1 */
    uint64_t queued;        /* operations that have not finished */
    uint64_t host_waits;    /* calls since the last reset that had to wait for queued work */
    uint64_t device_waits;  /* those among them that waited for the whole device */
    uint64_t contexts_made; /* since the last reset */
    uint64_t graphs;        /* executable or not */
} gpumem_sim_counts_t;

/* What is live on a device, or on all of them if `device` is -1. */
int32_t gpumem_sim_get_counts(int32_t device, gpumem_sim_counts_t *out);

#ifdef __cplusplus
}
#endif

#endif /* GPUMEM_SIM_H */

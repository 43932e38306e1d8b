/*
 * gpumem: the memory layer for GPU programs. This header is the reference.
 * SPDX-License-Identifier: MIT
 *
 * These rules hold for every function unless its comment says otherwise.
 *
 * Names      gpumem_NOUN_VERB. The object comes first and outputs come last. Memory is given as its
 *            address, then its size. A stream to queue work on is the last input.
 * Handles    A handle is a checked 64-bit value, not an address. A stale, forged or wrong-type one
 *            gives GPUMEM_ERROR_INVALID_HANDLE. Children keep their parents alive, so handles can
 *            be freed in any order.
 * Frees      `*_free` waits for the object's own work and returns any fault. `*_free_async` never
 *            waits, returns a fault that is already known, and leaves the thread's last error
 *            alone: use it in destructors. Both always consume the handle, and both accept NULL.
 *            The blocking free that ends a context, whichever child it is of, can wait for the
 *            whole device.
 * Blocking   A function does not wait for the GPU unless its comment says that it waits. But one
 *            that takes memory, for staging too, can wait under memory pressure and can run out,
 *            and the driver stalls while a stream's queue is full. Of a call's two forms, the one
 *            that ends in `_async` does not wait for its own work, unless GPUMEM_DEBUG=serial.
 * Ordering   Work on the same bytes of a buffer runs in the order of the calls, on any streams.
 *            Work queued by racing threads runs one after the other, in some order. A blocking
 *            copy or fill is not ordered against work that another thread queues while it runs.
 * Streams    A NULL stream is the context's default stream: a non-blocking stream of gpumem's own,
 *            not CUDA's legacy stream. As the object of a gpumem_stream_* call other than a free,
 *            NULL is a bad handle.
 * Threads    Any thread may make any call. The caller's current CUDA context is left as it was.
 * Pointers   No pointer of the caller's is kept after the call. On failure, an output handle or
 *            address is set to NULL, and nothing else has changed.
 * Structs    Zero a struct, then set `struct_size` to its sizeof. A zero field means the default,
 *            and NULL options mean all defaults. Fields past a short struct count as zero. Unknown
 *            flags, and non-zero bytes past the fields that this library knows, are refused.
 * Growth     Later versions add statuses, flags and other constants, so expect values that you do
 *            not know. In a result struct, fields that this library does not know are set to zero.
 * Errors     Any function that returns a status may return INVALID_ARGUMENT, INVALID_HANDLE,
 *            OUT_OF_HOST_MEMORY, INTERNAL, FORKED or EXITING. One that needs the driver may also
 *            return DRIVER or a fatal status, and with GPUMEM_DEBUG a free may return
 *            OUT_OF_BOUNDS_WRITE. With a wait callback, one that can wait may return
 *            INTERRUPTED. Comments name the statuses beyond these.
 *            In a forked child, and once exit has begun, frees succeed and do nothing.
 */
#ifndef GPUMEM_H
#define GPUMEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* ---- Handles -------------------------------------------------------------------------------- */

typedef struct gpumem_context *gpumem_context_t;
typedef struct gpumem_stream *gpumem_stream_t;
typedef struct gpumem_event *gpumem_event_t;
typedef struct gpumem_buffer *gpumem_buffer_t;
typedef struct gpumem_module *gpumem_module_t;
typedef struct gpumem_kernel *gpumem_kernel_t;
typedef struct gpumem_graph *gpumem_graph_t;
typedef struct gpumem_heap *gpumem_heap_t;
typedef struct gpumem_private_pool *gpumem_private_pool_t;
typedef struct gpumem_state *gpumem_state_t;   /* since 1.1 */
typedef struct gpumem_region *gpumem_region_t; /* since 1.1 */

/* Timeouts are in nanoseconds. 0 polls, and this value (all bits set) never times out. */
#define GPUMEM_WAIT_FOREVER UINT64_C(0xFFFFFFFFFFFFFFFF)

/* ---- Version: needs no driver --------------------------------------------------------------- */

#define GPUMEM_VERSION_MAJOR 1
#define GPUMEM_VERSION_MINOR 0
#define GPUMEM_VERSION_PATCH 0

/* The loaded library's version, as major * 10000 + minor * 100 + patch. */
uint32_t gpumem_version(void);

/* The same as "major.minor.patch". The string is static. */
const char *gpumem_version_string(void);

/* ---- Statuses and errors: need no driver ---------------------------------------------------- */

typedef int32_t gpumem_status_t;

enum {
    GPUMEM_SUCCESS = 0,
    GPUMEM_ERROR_INVALID_ARGUMENT = 1,
    GPUMEM_ERROR_INVALID_HANDLE = 2,
    GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY = 3, /* the device or the pool's limit; free some and retry */
    GPUMEM_ERROR_OUT_OF_HOST_MEMORY = 4,   /* ordinary or pinned */
    GPUMEM_ERROR_UNSUPPORTED = 5,          /* this driver or device lacks the feature */
    GPUMEM_ERROR_NO_DRIVER = 6,            /* the driver's library cannot be opened */
    GPUMEM_ERROR_UNUSABLE_DRIVER = 7,      /* it is a stub, too old, or fails to start */
    GPUMEM_ERROR_NO_DEVICE = 8,            /* no device, or none with that ordinal */
    GPUMEM_ERROR_FORKED = 9,               /* fatal: a forked child cannot use the GPU */
    GPUMEM_ERROR_EXITING = 10,             /* fatal: the process has begun to exit */
    GPUMEM_ERROR_CONTEXT_LOST = 11,        /* fatal: other code reset the primary context */
    GPUMEM_ERROR_DEVICE_FAULT = 12,        /* fatal: a kernel or the card faulted; start anew */
    GPUMEM_ERROR_TIMEOUT = 13,             /* the work goes on; nothing has changed */
    GPUMEM_ERROR_OUT_OF_RANGE = 14,        /* a range leaves its buffer, or a size overflows */
    GPUMEM_ERROR_SIZE_MISMATCH = 15,       /* two sizes or counts must be equal and are not */
    GPUMEM_ERROR_READ_ONLY = 16,           /* a write to a read-only buffer */
    GPUMEM_ERROR_INVALID_STATE = 17,       /* a valid call at the wrong time */
    GPUMEM_ERROR_INVALID_MODULE = 18,      /* the image is corrupt or does not suit the device */
    GPUMEM_ERROR_NOT_FOUND = 19,           /* no such kernel, global or address */
    GPUMEM_ERROR_IO = 20,                  /* a file cannot be read or written */
    GPUMEM_ERROR_DRIVER = 21,              /* any other driver error; the detail has its code */
    GPUMEM_ERROR_INTERNAL = 22,            /* a bug in gpumem, or a callback that threw */
    GPUMEM_ERROR_VERSION_MISMATCH = 23,    /* a kernel, helper or message is of another version */
    GPUMEM_ERROR_HELPER_FAILED = 24,       /* the rescue's process is missing, dead or silent */
    GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE = 25, /* GPUMEM_DEBUG found bytes changed beside a buffer */
    GPUMEM_ERROR_INTERRUPTED = 26,         /* the wait callback ended a wait; the work goes on */
    GPUMEM_ERROR_DISCONNECTED = 27,        /* the other process has ended, or has let go */
    GPUMEM_ERROR_INVALID_MESSAGE = 28,     /* what came over a socket cannot be received */
    GPUMEM_ERROR_TORN = 29                 /* kept state was left in the middle of an update */
};

/* The constant's name, such as "GPUMEM_ERROR_TIMEOUT", or "GPUMEM_UNKNOWN_STATUS". Static. */
const char *gpumem_status_name(gpumem_status_t status);

/* 1 if no retry can succeed and the existing handles can only be freed, else 0. After CONTEXT_LOST
 * a new context works; the others need a new process. */
int32_t gpumem_status_is_fatal(gpumem_status_t status);

enum {
    /* The cause is earlier asynchronous work, not the call that reported it. */
    GPUMEM_DETAIL_ASYNCHRONOUS = 1
};

typedef struct gpumem_error_info {
    uint32_t struct_size;
    gpumem_status_t status; /* GPUMEM_SUCCESS if there is no error to tell of */
    int32_t driver_code;    /* the CUresult behind it, or 0 */
    uint32_t flags;         /* GPUMEM_DETAIL_* */
    size_t message_size;    /* the whole message's bytes, with its final NUL */
} gpumem_error_info_t;

/* The message of this thread's last failed call, or "". Never NULL. It is valid until this thread's
 * next failed call. Successful calls and `*_free_async` leave it alone. */
const char *gpumem_last_error_message(void);

/* The rest of the detail of this thread's last failed call. Never changes that detail. */
gpumem_status_t gpumem_last_error_get(gpumem_error_info_t *out);

/* Copies out the first fatal error seen on a device, from any thread and with no handle. It stays
 * after every handle is freed, until a healthy context is created on that device. `message` takes
 * up to `message_capacity` bytes, always with a NUL, and may be NULL if the capacity is 0. */
gpumem_status_t gpumem_fault_get(int32_t device, char *message, size_t message_capacity,
                                 gpumem_error_info_t *out);

/* Takes the oldest error that had no caller to go to: one from a `*_free_async`, or from a release
 * done later. Each is given once. The first 64 that wait are kept whole, and a last one counts the
 * rest. Fatal errors are not queued here: see gpumem_fault_get. */
gpumem_status_t gpumem_deferred_error_take(char *message, size_t message_capacity,
                                           gpumem_error_info_t *out);

/* `message` is valid during the call. */
typedef void (*gpumem_fault_callback_t)(void *user_data, int32_t device, gpumem_status_t status,
                                        const char *message);

/* Sets the process's one fault callback; NULL removes it. It runs on gpumem's callback thread,
 * once for each fault or lost context, when a call first sees it; not for an earlier one. It
 * may call gpumem, and may end the process. A run that has begun can outlast its removal. */
gpumem_status_t gpumem_fault_set_callback(gpumem_fault_callback_t callback, void *user_data);

/* A completion or release callback. Once accepted it runs exactly once, unless the process exits
 * first, with GPUMEM_SUCCESS or the device's fatal status, which later work may have caused. No
 * gpumem lock is held, the primary context is current unless it is lost, and it may call CUDA and
 * gpumem. Except for a release inside a blocking free, callbacks share one thread, so a slow one
 * delays the others, and one must never wait for another. */
typedef void (*gpumem_callback_t)(void *user_data, gpumem_status_t status);

enum {
    GPUMEM_WAIT_UNWATCHED = 0, /* wait on, and do not ask again about this wait */
    GPUMEM_WAIT_WATCHED = 1,   /* wait on, and ask again in 20 ms */
    GPUMEM_WAIT_INTERRUPT = 2  /* unless the work has ended, fail the call with INTERRUPTED */
};

/* `waited_ns` is 0 the first time that it is asked about a wait. Returns one of the three above. */
typedef uint32_t (*gpumem_wait_callback_t)(void *user_data, uint64_t waited_ns);

/* Sets the process's one wait callback; NULL removes it. It lets a program end a long wait for the
 * GPU, as on Ctrl-C. It runs on the waiting thread with no lock held, and may call gpumem. A run
 * that has begun can outlast its removal. An interrupted free still consumes its handle, and acts
 * as `*_free_async` does. A call that makes several copies may have made some. docs/contract.md
 * lists the waits that cannot be interrupted. Since 1.1. */
gpumem_status_t gpumem_wait_set_callback(gpumem_wait_callback_t callback, void *user_data);

/* ---- Driver and devices --------------------------------------------------------------------- */
/* These open the driver but make no context on any device. GPUMEM_DRIVER can name another than
 * libcuda.so.1: see docs/environment.md, which lists all the variables. These and
 * gpumem_context_create can return NO_DRIVER, UNUSABLE_DRIVER and NO_DEVICE. */

typedef struct gpumem_driver_info {
    uint32_t struct_size;
    int32_t version;  /* the newest CUDA version that it supports: 1000 * major + 10 * minor */
    const char *path; /* the library that was opened; static */
} gpumem_driver_info_t;

gpumem_status_t gpumem_driver_get_info(gpumem_driver_info_t *out);

typedef struct gpumem_device_info {
    uint32_t struct_size;
    int32_t compute_major;
    int32_t compute_minor;
    int32_t multiprocessors;
    uint64_t total_bytes;
    uint8_t uuid[16];
    char name[256];
} gpumem_device_info_t;

/* Devices are the ordinals from 0 to count - 1. With a driver and no device, the count is 0. */
gpumem_status_t gpumem_device_get_count(int32_t *out);

gpumem_status_t gpumem_device_get_info(int32_t device, gpumem_device_info_t *out);

/* `attribute` is a value of CUDA's CUdevice_attribute. */
gpumem_status_t gpumem_device_get_attribute(int32_t device, int32_t attribute, int32_t *out);

/* Waits for all the work in the device's primary context, other libraries' too, but not for
 * callbacks. It would ruin a graph capture that other code has not announced. Since 1.1.
 * Errors: INVALID_STATE (a capture is open, or the device has no gpumem context). */
gpumem_status_t gpumem_device_wait(int32_t device);

/* Reads a size as GPUMEM_LIMIT is read: bytes, a number with a unit in any case ("1.5GiB" and
 * "1.5G" are binary, "512 mb" is decimal), or a percentage of `whole` ("80%"). Needs no driver. */
gpumem_status_t gpumem_size_parse(const char *text, uint64_t whole, uint64_t *out);

/* ---- Contexts ------------------------------------------------------------------------------- */
/* A context is a set of pools and streams on one device's primary CUDA context. */

enum {
    /* Use the device's one process-wide context, and create it if there is none. Each request gets
     * its own handle. If it exists, defaults accept it as it is; a limit other than its own, or
     * slabs that it lacks, give INVALID_STATE. A wait or a blocking free covers all users' work. */
    GPUMEM_CONTEXT_SHARED = 1,
    /* `limit_bytes` is meant even if it is 0. */
    GPUMEM_CONTEXT_LIMIT_IS_SET = 2,
    /* Take memory in slabs from cuMemAlloc and cuMemHostAlloc, as legacy IPC handles need, and not
     * as mapped pages. Slabs fit less tightly, and do not go back after a fault until the primary
     * context ends. GPUMEM_POOL=slabs sets this for every context (the default is
     * GPUMEM_POOL=pages). */
    GPUMEM_CONTEXT_SLABS = 4
};

typedef struct gpumem_context_options {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_CONTEXT_* */
    int32_t device;
    uint32_t reserved; /* must be 0 */
    /* The most device memory that the pool may hold. Default: GPUMEM_LIMIT, or else no limit. */
    uint64_t limit_bytes;
    /* Device memory to hold back, outside the limit, until a rescue needs room for its helper. 1
     * GiB is enough. Default: GPUMEM_RESCUE_HEADROOM, or else none. A shared context keeps the most
     * that it has been asked for. Errors: OUT_OF_DEVICE_MEMORY. */
    uint64_t rescue_headroom_bytes;
} gpumem_context_options_t;

/* Reads the environment's settings. Errors: IO (the file that GPUMEM_TRACE names). */
gpumem_status_t gpumem_context_create(const gpumem_context_options_t *options,
                                      gpumem_context_t *out);

/* A health check. Probes the driver, and fails only with a fatal status (or a bad handle). */
gpumem_status_t gpumem_context_status(gpumem_context_t context);

/* Waits for all the work queued through gpumem on the context's streams, and for their callbacks.
 * It also waits until the context's freed adopted and registered buffers have been released, unless
 * it is called from a callback. Errors: TIMEOUT.
 * With GPUMEM_WAIT_FOREVER it then makes the driver releases that were put off (those of modules,
 * for one), and the driver waits for the whole device in each. */
gpumem_status_t gpumem_context_wait(gpumem_context_t context, uint64_t timeout_ns);

/* Gives cached memory back to the driver, until each pool holds at most `keep_bytes` or has only
 * pages with live buffers left. Waits for the work still pending on freed memory, and can wait for
 * the whole device, as gpumem_context_wait can. After a fault it returns the fault, and the pages
 * still go back. */
gpumem_status_t gpumem_context_trim(gpumem_context_t context, uint64_t keep_bytes);

enum {
    GPUMEM_MEMORY_DEVICE = 0,
    GPUMEM_MEMORY_PINNED = 1, /* page-locked host memory that kernels can reach too */
    /* Migrates between the host and the device. Without concurrent managed access (attribute 89),
     * the CPU must not touch any of it while any kernel runs on the device: see
     * gpumem_buffer_get_host_address. */
    GPUMEM_MEMORY_MANAGED = 2
};

enum {
    /* By choice, or because the device cannot map this kind of memory. A process that sees several
     * devices also has its pinned memory in slabs, so that its addresses work on all of them. */
    GPUMEM_POOL_USES_SLABS = 1
};

typedef struct gpumem_pool_stats {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_POOL_*; 0 until the pool's first allocation */
    uint64_t live_blocks;
    uint64_t live_bytes; /* as requested */
    uint64_t peak_live_bytes;
    uint64_t reserved_bytes; /* all physical memory not yet released to the driver */
    uint64_t peak_reserved_bytes;
    uint64_t limit_bytes;        /* all bits set if there is no limit */
    uint64_t remapped_bytes;     /* idle pages mapped at another address, in all */
    uint64_t failed_allocations; /* for want of memory, in all */
} gpumem_pool_stats_t;

/* The figures of the pool of one GPUMEM_MEMORY_* kind. Works after a fault. */
gpumem_status_t gpumem_context_get_stats(gpumem_context_t context, uint32_t kind,
                                         gpumem_pool_stats_t *out);

/* Lowers every pool's peaks to its current figures. */
gpumem_status_t gpumem_context_reset_peaks(gpumem_context_t context);

typedef struct gpumem_block_info {
    uint32_t struct_size;
    uint32_t kind; /* GPUMEM_MEMORY_* */
    void *address;
    size_t size;       /* as requested */
    const char *label; /* never NULL */
} gpumem_block_info_t;

/* `block` and its label are valid during the call, which may call gpumem. */
typedef void (*gpumem_block_callback_t)(void *user_data, const gpumem_block_info_t *block);

/* Takes a snapshot of one pool's live blocks, then calls `visit` for each in the order of their
 * addresses, on this thread. Works after a fault. */
gpumem_status_t gpumem_context_snapshot(gpumem_context_t context, uint32_t kind,
                                        gpumem_block_callback_t visit, void *user_data);

typedef struct gpumem_range {
    uint64_t address;
    uint64_t size;
} gpumem_range_t;

/* The addresses behind the device pool's reserved bytes, in order: runs of adjacent pages, or
 * slabs. It writes at most `capacity` ranges, and `*out_count` gets the number that there are.
 * `ranges` may be NULL if `capacity` is 0. Outside memory is not listed. Each block of a snapshot
 * lies in one range, unless its pages are mapped a second time at addresses of its own: those of a
 * buffer that has a `max_size` or was resized may be, and with GPUMEM_DEBUG those of any block. The
 * list then has the pages at the pool's addresses. It makes no driver call, and works after a
 * fault. Since 1.1. */
gpumem_status_t gpumem_context_list_reserved(gpumem_context_t context, gpumem_range_t *ranges,
                                             size_t capacity, size_t *out_count);

/* Counts device memory that another allocator has supplied (a positive change) or taken back (a
 * negative one). It counts in the device pool's live and reserved bytes, and against its limit, but
 * is in no count of blocks, snapshot or trace. If the limit has no room, this first waits as a trim
 * does; it does not run the pressure callback. Since 1.1.
 * Errors: OUT_OF_DEVICE_MEMORY, INVALID_ARGUMENT (more is taken back than was counted). */
gpumem_status_t gpumem_context_count_outside_memory(gpumem_context_t context, int64_t change_bytes);

/* Changes the device pool's limit: 0 allows nothing, and all bits set means none. Live buffers
 * stay, even above it. If the pool holds more than the new limit, this waits as a trim does. */
gpumem_status_t gpumem_context_set_limit(gpumem_context_t context, uint64_t limit_bytes);

typedef void (*gpumem_pressure_callback_t)(void *user_data, uint32_t kind, uint64_t size);

/* Sets the context's one pressure callback; NULL removes it. When an allocation is about to fail
 * for want of memory, it runs on the allocating thread with no lock held, and may free buffers.
 * The allocation is then tried once more. Its own allocations do not call it again. A run that has
 * begun on another thread can outlast its removal. */
gpumem_status_t gpumem_context_set_pressure_callback(gpumem_context_t context,
                                                     gpumem_pressure_callback_t callback,
                                                     void *user_data);

/* A collector is for a language binding or a library that holds buffers which are no longer needed.
 * It runs as a pressure callback does, but for every context of the process and after the context's
 * own callback, which stays the application's. Adding a pair of `collector` and `user_data` that is
 * already there does nothing. These need no driver. Since 1.1.
 * Errors: NOT_FOUND (removing a pair that is not there). */
gpumem_status_t gpumem_collector_add(gpumem_pressure_callback_t collector, void *user_data);
gpumem_status_t gpumem_collector_remove(gpumem_pressure_callback_t collector, void *user_data);

/* Lets work on another device's streams use this context's pool buffers, now and later. It starts
 * that device's primary context, and holds it. Errors: NO_DEVICE, UNSUPPORTED (no peer path). */
gpumem_status_t gpumem_context_enable_peer(gpumem_context_t context, int32_t device);

typedef struct gpumem_context_info {
    uint32_t struct_size;
    int32_t device;
    void *raw; /* the primary CUcontext, valid while the context or any child of it lives */
} gpumem_context_info_t;

gpumem_status_t gpumem_context_get_info(gpumem_context_t context, gpumem_context_info_t *out);

/* The device's free and total memory, as the driver counts them over all processes. */
gpumem_status_t gpumem_context_get_device_memory(gpumem_context_t context, uint64_t *out_free_bytes,
                                                 uint64_t *out_total_bytes);

/* Makes the primary context current on this thread, for other CUDA libraries. */
gpumem_status_t gpumem_context_make_current(gpumem_context_t context);

/* Waits for the context's work and callbacks. The pools go back to the driver when the last child
 * is freed too. After `*_free_async` a background thread does that, and exit gives it up to two
 * seconds to leave the driver. */
gpumem_status_t gpumem_context_free(gpumem_context_t context);
gpumem_status_t gpumem_context_free_async(gpumem_context_t context);

/* ---- Streams -------------------------------------------------------------------------------- */

enum {
    /* Synchronise with CUDA's legacy default stream. Without this, a stream is non-blocking. */
    GPUMEM_STREAM_BLOCKING = 1
};

typedef struct gpumem_stream_options {
    uint32_t struct_size;
    uint32_t flags;    /* GPUMEM_STREAM_* */
    int32_t priority;  /* lower is more urgent, 0 is the least; clamped to the device's range */
    uint32_t reserved; /* must be 0 */
    const char *label; /* for messages; copied */
} gpumem_stream_options_t;

gpumem_status_t gpumem_stream_create(gpumem_context_t context,
                                     const gpumem_stream_options_t *options, gpumem_stream_t *out);

/* Wraps a CUstream or cudaStream_t of the device's primary context. gpumem never destroys it, and
 * it must outlive the handle. NULL is CUDA's legacy stream. The per-thread default stream is
 * refused (UNSUPPORTED), since its one value means another stream on each thread. While other code
 * captures a stream into a graph, gpumem refuses work and waits on it (INVALID_STATE). */
gpumem_status_t gpumem_stream_borrow(gpumem_context_t context, void *raw, gpumem_stream_t *out);

typedef struct gpumem_stream_info {
    uint32_t struct_size;
    int32_t priority;
    void *raw; /* the CUstream, valid while the handle is; work queued on it is not tracked */
} gpumem_stream_info_t;

/* Other code may then use the stream, so from now on each operation on it costs a little more. */
gpumem_status_t gpumem_stream_get_info(gpumem_stream_t stream, gpumem_stream_info_t *out);

/* A new handle to the context's default stream. */
gpumem_status_t gpumem_context_get_default_stream(gpumem_context_t context, gpumem_stream_t *out);

/* Waits for everything on the stream: other libraries' work too, and (unless called from a
 * callback) the stream's callbacks. Errors: TIMEOUT. */
gpumem_status_t gpumem_stream_wait(gpumem_stream_t stream, uint64_t timeout_ns);

/* Later work on the stream starts after the event's latest record. */
gpumem_status_t gpumem_stream_wait_event(gpumem_stream_t stream, gpumem_event_t event);

/* Runs `callback` once the work now on the stream has ended. One stream's callbacks run in order.
 * The stream does not wait for them. If this call fails, the callback never runs. */
gpumem_status_t gpumem_stream_add_callback(gpumem_stream_t stream, gpumem_callback_t callback,
                                           void *user_data);

/* Waits as gpumem_stream_wait does. After the asynchronous form, queued work still runs. */
gpumem_status_t gpumem_stream_free(gpumem_stream_t stream);
gpumem_status_t gpumem_stream_free_async(gpumem_stream_t stream);

/* ---- Events --------------------------------------------------------------------------------- */
/* Buffers need no events. They are for timing, and for meeting other libraries' work. An event
 * that other code last recorded inside a graph capture must not be used: that ruins the capture. */

enum {
    GPUMEM_EVENT_TIMING = 1 /* needed by gpumem_event_get_elapsed; makes a record dearer */
};

typedef struct gpumem_event_options {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_EVENT_* */
} gpumem_event_options_t;

gpumem_status_t gpumem_event_create(gpumem_context_t context, const gpumem_event_options_t *options,
                                    gpumem_event_t *out);

/* Wraps a CUevent or cudaEvent_t. gpumem never destroys it, and it must outlive the handle. */
gpumem_status_t gpumem_event_borrow(gpumem_context_t context, void *raw, gpumem_event_t *out);

typedef struct gpumem_event_info {
    uint32_t struct_size;
    uint32_t reserved;
    void *raw; /* the CUevent, valid while the handle is */
} gpumem_event_info_t;

gpumem_status_t gpumem_event_get_info(gpumem_event_t event, gpumem_event_info_t *out);

/* The event now stands for the work on the stream so far. One never recorded counts as done. */
gpumem_status_t gpumem_event_record(gpumem_event_t event, gpumem_stream_t stream);

/* Sets `*out_done` to 1 or 0. */
gpumem_status_t gpumem_event_query(gpumem_event_t event, int32_t *out_done);

/* Waits for the event. Errors: TIMEOUT. */
gpumem_status_t gpumem_event_wait(gpumem_event_t event, uint64_t timeout_ns);

/* Waits for both events. Errors: INVALID_STATE if one is unrecorded or lacks GPUMEM_EVENT_TIMING.
 */
gpumem_status_t gpumem_event_get_elapsed(gpumem_event_t start, gpumem_event_t end,
                                         double *out_seconds);

/* Waits for the event. */
gpumem_status_t gpumem_event_free(gpumem_event_t event);
gpumem_status_t gpumem_event_free_async(gpumem_event_t event);

/* ---- Buffers -------------------------------------------------------------------------------- */
/* A buffer can be used on any stream of its device, whichever context the stream belongs to, and
 * on those of its context's peers.
 * Empty buffers and empty ranges work everywhere, and their host pointers may be NULL. */

enum {
    /* Allocation only. Pinned memory is zeroed at once, and other kinds by a fill on the options'
     * stream. If that is being captured, each replay zeroes the buffer. */
    GPUMEM_BUFFER_ZEROED = 1,
    GPUMEM_BUFFER_READ_ONLY = 2, /* foreign memory only; gpumem refuses writes with READ_ONLY */
    /* Allocation only. While the options' stream is being captured, such device buffers take over
     * one another's memory once freed. So only the graph can give one its bytes: what is put there
     * from outside does not last into a replay. At other times the flag does nothing. */
    GPUMEM_BUFFER_TEMPORARY = 4,
    /* Allocation only, of device memory. The buffer lies on zeroed pages of its own, so a process
     * that it is sent to can reach nothing else. Its `max_size` is its size unless set, and is all
     * taken at once. It cannot be a temporary. Errors: UNSUPPORTED (slabs). Since 1.1. */
    GPUMEM_BUFFER_OWN_PAGES = 8
};

typedef struct gpumem_buffer_options {
    uint32_t struct_size;
    uint32_t flags;    /* GPUMEM_BUFFER_ZEROED, GPUMEM_BUFFER_TEMPORARY, GPUMEM_BUFFER_OWN_PAGES */
    uint32_t kind;     /* GPUMEM_MEMORY_* */
    uint32_t reserved; /* must be 0 */
    /* The stream that will use it most: one of the context's. The buffer works on any
     * other too. Threads that each name their own stream share no lock. */
    gpumem_stream_t stream;
    size_t alignment;  /* a power of two up to 1 GiB; buffers always get 256 at least */
    const char *label; /* for messages; copied */
    /* Device memory only. If set, gpumem_buffer_resize goes up to this size at the same address.
     * Only addresses are set aside, except in a pool of slabs, which takes it all at once. */
    size_t max_size;
    /* Device memory only: one of the context's regions, to take the memory from. Since 1.1. */
    gpumem_region_t region;
} gpumem_buffer_options_t;

/* The contents are undefined unless zeroed. From a warm pool, a plain device buffer needs no driver
 * call. A device buffer may inherit the pending work of the memory's last user, and its own work
 * runs after that. Waits only under memory pressure, which for managed memory means that over
 * 256 MiB lie idle. Fails once a fault has been seen.
 * Errors: OUT_OF_DEVICE_MEMORY, UNSUPPORTED (the kind), OUT_OF_RANGE (`max_size`). */
gpumem_status_t gpumem_buffer_alloc(gpumem_context_t context, size_t size,
                                    const gpumem_buffer_options_t *options, gpumem_buffer_t *out);

/* The same for `count * element_size` bytes. Errors: OUT_OF_RANGE if that overflows. */
gpumem_status_t gpumem_buffer_alloc_array(gpumem_context_t context, size_t count,
                                          size_t element_size,
                                          const gpumem_buffer_options_t *options,
                                          gpumem_buffer_t *out);

/* Allocates, then writes `source` as gpumem_buffer_write does. Waits. */
gpumem_status_t gpumem_buffer_from_host(gpumem_context_t context, const void *source, size_t size,
                                        const gpumem_buffer_options_t *options,
                                        gpumem_buffer_t *out);

/* A view of part of a buffer, with its own handle. It keeps the memory alive. Work on disjoint
 * slices is not ordered, so it can overlap. Errors: OUT_OF_RANGE. */
gpumem_status_t gpumem_buffer_slice(gpumem_buffer_t buffer, size_t offset, size_t size,
                                    gpumem_buffer_t *out);

/* Changes the size of a whole device pool buffer, under the same handle. The bytes that remain keep
 * their values, and new ones are undefined. Whole pages are not copied but mapped again; the rest
 * is copied on `stream`. With a `max_size` the address stays and nothing is copied; otherwise ask
 * for the address again. No other thread may use the handle meanwhile. A shrink can wait for the
 * work on the bytes that it cuts off, and keeps pages that an earlier resize mapped again, unless
 * it halves them and has room to copy. Errors: OUT_OF_DEVICE_MEMORY, OUT_OF_RANGE (past
 * `max_size`), INVALID_STATE (a slice, a graph or another process holds the buffer, which then can
 * only grow within `max_size`). */
gpumem_status_t gpumem_buffer_resize(gpumem_buffer_t buffer, size_t size, gpumem_stream_t stream);

enum {
    GPUMEM_OWNERSHIP_POOL = 0,
    GPUMEM_OWNERSHIP_BORROWED = 1,
    GPUMEM_OWNERSHIP_ADOPTED = 2,
    GPUMEM_OWNERSHIP_MODULE = 3,
    GPUMEM_OWNERSHIP_REGISTERED = 4,
    GPUMEM_OWNERSHIP_RECEIVED = 5 /* from another process; since 1.1 */
};

typedef struct gpumem_buffer_info {
    uint32_t struct_size;
    uint32_t flags;     /* GPUMEM_BUFFER_READ_ONLY */
    uint32_t kind;      /* GPUMEM_MEMORY_* */
    uint32_t ownership; /* GPUMEM_OWNERSHIP_*; a slice has its parent's */
    int32_t device;
    uint32_t reserved;
    size_t size;
    const char *label; /* never NULL; valid until the buffer is freed or resized */
} gpumem_buffer_info_t;

/* Works after a fault. */
gpumem_status_t gpumem_buffer_get_info(gpumem_buffer_t buffer, gpumem_buffer_info_t *out);

/* A new handle to the context that the buffer was allocated from or wrapped in, even if all its
 * earlier handles have been freed. Works after a fault. Since 1.1. */
gpumem_status_t gpumem_buffer_get_context(gpumem_buffer_t buffer, gpumem_context_t *out);

/* Waits for the work on this buffer's bytes: their last user's too, if the buffer inherited any,
 * and what is ahead of that work on its streams, but nothing queued behind it. The CPU may then
 * touch a pinned or managed buffer, and the owner of a borrowed one may use it again. Errors:
 * TIMEOUT. */
gpumem_status_t gpumem_buffer_wait(gpumem_buffer_t buffer, uint64_t timeout_ns);

/* Waits as gpumem_buffer_wait does. A kernel that faulted on the buffer is always reported, even if
 * the buffer is empty. The memory is released when its last slice is freed too. */
gpumem_status_t gpumem_buffer_free(gpumem_buffer_t buffer);

/* Work already queued on the buffer still runs correctly. For pool memory that has no `max_size`
 * and was never resized, this makes no driver call. The owner of borrowed memory must keep it until
 * that work has ended. */
gpumem_status_t gpumem_buffer_free_async(gpumem_buffer_t buffer);

/* ---- Copies and fills ----------------------------------------------------------------------- */
/* Each blocking form waits for the earlier work on its bytes, and has landed when it returns. It
 * waits for no more than gpumem_buffer_wait does. Each can return OUT_OF_RANGE and READ_ONLY, and
 * then writes nothing. After DRIVER the copy may still be running, and later waits cover it. If it
 * uses the caller's own pinned memory, keep that until gpumem_context_wait has succeeded.
 */

/* Large copies of ordinary host memory go through pinned staging on several threads, at close to
 * the speed of pinned memory. A fault can end one part-way. */
gpumem_status_t gpumem_buffer_write(gpumem_buffer_t buffer, size_t offset, const void *source,
                                    size_t size);
gpumem_status_t gpumem_buffer_read(gpumem_buffer_t buffer, size_t offset, void *destination,
                                   size_t size);

/* The bytes have been taken when it returns, so `source` may be reused at once. A stream holds up
 * to 64 MiB of such bytes; beyond that, this waits for its earlier ones to be sent. A large write
 * is several operations, which those of a racing thread can come between. To download
 * asynchronously, copy into a pinned or registered buffer. */
gpumem_status_t gpumem_buffer_write_async(gpumem_buffer_t buffer, size_t offset, const void *source,
                                          size_t size, gpumem_stream_t stream);

/* Caps the threads that share a host copy, the caller's included, for the whole process. 1 turns
 * the workers off. 0 restores the default: GPUMEM_COPY_THREADS, or else 12. Any count is cut to the
 * process's CPU affinity and container quota, and to 256. Needs no driver. */
gpumem_status_t gpumem_copy_set_threads(uint32_t count);

/* Copies a whole buffer to another, of any kinds. The two must not overlap. They may be of two
 * devices' contexts, and then a stream of either will do, with or without peer access. A NULL
 * stream is the default stream of the destination's context. Errors: SIZE_MISMATCH. */
gpumem_status_t gpumem_buffer_copy(gpumem_buffer_t destination, gpumem_buffer_t source);
gpumem_status_t gpumem_buffer_copy_async(gpumem_buffer_t destination, gpumem_buffer_t source,
                                         gpumem_stream_t stream);

/* The same for `size` bytes at an offset in each. */
gpumem_status_t gpumem_buffer_copy_range(gpumem_buffer_t destination, size_t destination_offset,
                                         gpumem_buffer_t source, size_t source_offset, size_t size);
gpumem_status_t gpumem_buffer_copy_range_async(gpumem_buffer_t destination,
                                               size_t destination_offset, gpumem_buffer_t source,
                                               size_t source_offset, size_t size,
                                               gpumem_stream_t stream);

/* One end of a copy: `offset` bytes into either a buffer or host memory. Set one, not both. It is
 * part of other structs, so its layout is fixed. Host memory that is a source is only read. */
typedef struct gpumem_place {
    gpumem_buffer_t buffer;
    void *host;
    size_t offset;
} gpumem_place_t;

/* In the four functions below, each copy has a buffer at one end at least. A copy from one device's
 * own memory to another's needs peer access. The asynchronous forms take a host source as
 * gpumem_buffer_write_async does, and refuse a host destination. A NULL stream is the default
 * stream of the first buffer's context. Nothing is written unless every argument is good. */

typedef struct gpumem_pitched_copy {
    uint32_t struct_size;
    uint32_t flags; /* none yet; must be 0 */
    size_t width;   /* the bytes in a row; with 0 nothing is copied */
    size_t height;  /* the rows in a layer; with 0 nothing is copied */
    size_t depth;   /* the layers; 0 means 1 */
    gpumem_place_t destination;
    size_t destination_row_pitch;   /* from one row's start to the next; 0 means `width` */
    size_t destination_layer_pitch; /* likewise for layers; 0 means `height` row pitches */
    gpumem_place_t source;
    size_t source_row_pitch;
    size_t source_layer_pitch;
} gpumem_pitched_copy_t;

/* Copies a rectangle or a box, such as part of an image, and leaves the bytes between the rows
 * alone. It is ordered on all the bytes from its first to its last. No byte may be in both ends. */
gpumem_status_t gpumem_copy_pitched(const gpumem_pitched_copy_t *copy);
gpumem_status_t gpumem_copy_pitched_async(const gpumem_pitched_copy_t *copy,
                                          gpumem_stream_t stream);

/* An array element, so its layout is fixed. */
typedef struct gpumem_copy {
    gpumem_place_t destination;
    gpumem_place_t source;
    size_t size;
} gpumem_copy_t;

/* Makes many copies for much less than a call each. They run in no set order, so bytes that one of
 * them writes must be in no other; for buffers that is checked. Messages number them from 0. */
gpumem_status_t gpumem_copy_batch(const gpumem_copy_t *copies, size_t count);
gpumem_status_t gpumem_copy_batch_async(const gpumem_copy_t *copies, size_t count,
                                        gpumem_stream_t stream);

/* Repeats a pattern of 1, 2, 4 or 8 bytes. `size` and the address of the first byte must be
 * multiples of `pattern_size`. */
gpumem_status_t gpumem_buffer_fill(gpumem_buffer_t buffer, size_t offset, size_t size,
                                   const void *pattern, size_t pattern_size);
gpumem_status_t gpumem_buffer_fill_async(gpumem_buffer_t buffer, size_t offset, size_t size,
                                         const void *pattern, size_t pattern_size,
                                         gpumem_stream_t stream);

/* ---- Files ---------------------------------------------------------------------------------- */
/* These are blocking copies, as above, between a buffer of any kind and a regular file. They go
 * through the same staging and threads, so the host never holds a copy of the whole. Whatever goes
 * wrong with the file gives IO, and never a signal. Since 1.1. */

/* Writes `size` bytes of the buffer with those at `file_offset` in the file. If the file is too
 * short, nothing is written. If it shrinks or fails meanwhile, a part may have been. */
gpumem_status_t gpumem_buffer_write_from_file(gpumem_buffer_t buffer, size_t offset,
                                              const char *path, uint64_t file_offset, size_t size);

/* Makes a file of these bytes and nothing else, and waits until they are on its disk. It appears
 * whole or not at all, so after a failure any earlier file at `path` is as it was. */
gpumem_status_t gpumem_buffer_read_to_file(gpumem_buffer_t buffer, size_t offset, const char *path,
                                           size_t size);

/* An array element, so its layout is fixed. */
typedef struct gpumem_file_copy {
    gpumem_buffer_t buffer;
    size_t offset;
    uint64_t file_offset;
    size_t size;
} gpumem_file_copy_t;

/* Does what gpumem_buffer_write_from_file does for many ranges of one open file, with no pause
 * between them. The descriptor stays the caller's, and its position is left alone. The copies run
 * in no set order, and no two may write the same byte. Nothing is written unless every argument is
 * good. Messages number the copies from 0. */
gpumem_status_t gpumem_copy_batch_from_file(const gpumem_file_copy_t *copies, size_t count,
                                            int32_t descriptor);

/* ---- Managed memory ------------------------------------------------------------------------- */
/* Hints, which change no bytes. Slice a buffer to hint at a part. The driver rounds outwards to
 * whole pages. Errors: NO_DEVICE, UNSUPPORTED (a device that cannot migrate pages on demand). */

enum { GPUMEM_LOCATION_HOST = -1 }; /* any other location is a device's ordinal */

/* Queues the buffer's migration. It is ordered like a read. */
gpumem_status_t gpumem_buffer_prefetch(gpumem_buffer_t buffer, int32_t location,
                                       gpumem_stream_t stream);

enum {
    GPUMEM_ADVICE_NONE = 0,               /* withdraws all advice */
    GPUMEM_ADVICE_READ_MOSTLY = 1,        /* keep a copy wherever it is read */
    GPUMEM_ADVICE_PREFERRED_LOCATION = 2, /* keep it at `location` */
    GPUMEM_ADVICE_ACCESSED_BY = 3         /* keep it mapped for `location`, wherever it is */
};

/* Advice adds up, and does not pass to the memory's next buffer. */
gpumem_status_t gpumem_buffer_advise(gpumem_buffer_t buffer, uint32_t advice, int32_t location);

/* ---- Raw addresses and foreign memory ------------------------------------------------------- */
/* gpumem cannot see what is done through a raw address. Declare such work, or wait for it yourself,
 * before the buffer's next use or its free. An empty buffer's address is NULL. */

enum { GPUMEM_ACCESS_READ_WRITE = 0, GPUMEM_ACCESS_READ = 1 };

/* Waits as gpumem_buffer_wait does, then gives the address. The CPU can use that of a pinned or
 * managed buffer. Only gpumem_buffer_resize changes it. */
gpumem_status_t gpumem_buffer_get_address(gpumem_buffer_t buffer, void **out);

/* The same for the CPU's use, so it refuses device memory. For managed memory it also waits for the
 * whole of each device that has a context and lacks concurrent managed access, since any kernel
 * there would make the CPU's access crash. On such a device, call it again after any later launch.
 * Since 1.1. Errors: INVALID_STATE (that wait would ruin an open graph capture). */
gpumem_status_t gpumem_buffer_get_host_address(gpumem_buffer_t buffer, void **out);

/* Opens a scope for outside work, such as cuBLAS: what is queued on the stream from now on runs
 * after the earlier work that conflicts with `access`. Gives the address, for that stream alone.
 * Errors: READ_ONLY. */
gpumem_status_t gpumem_buffer_begin_use(gpumem_buffer_t buffer, uint32_t access,
                                        gpumem_stream_t stream, void **out);

/* Declares that the work on the stream so far uses the buffer: later work on the buffer, and the
 * reuse of its memory, come after it. It needs no matching begin. Errors: READ_ONLY. */
gpumem_status_t gpumem_buffer_end_use(gpumem_buffer_t buffer, uint32_t access,
                                      gpumem_stream_t stream);

/* An array element, so its layout is fixed. */
typedef struct gpumem_use {
    gpumem_buffer_t buffer;
    uint32_t access;   /* GPUMEM_ACCESS_* */
    uint32_t reserved; /* must be 0 */
    void *address;     /* a result of gpumem_use_begin */
} gpumem_use_t;

/* The two functions above for any number of buffers, which then share one event. A NULL stream is
 * the default stream of the first buffer's context. Nothing is ordered unless every use is good,
 * and messages number them from 0. gpumem_use.h makes one statement of both. Since 1.1. */
gpumem_status_t gpumem_use_begin(gpumem_use_t *uses, size_t count, gpumem_stream_t stream);
gpumem_status_t gpumem_use_end(const gpumem_use_t *uses, size_t count, gpumem_stream_t stream);

/* Waits as gpumem_buffer_wait does, then trades the handle for a raw pointer. The memory and its
 * context live until gpumem_buffer_attach. Only a whole pool buffer can be detached, not a slice.
 * An empty one gives a unique pointer that must not be followed. On failure the handle stays. */
gpumem_status_t gpumem_buffer_detach(gpumem_buffer_t buffer, void **out);

/* Takes back a detached pointer, once. Errors: NOT_FOUND, SIZE_MISMATCH. */
gpumem_status_t gpumem_buffer_attach(void *address, size_t size, gpumem_buffer_t *out);

typedef struct gpumem_foreign_options {
    uint32_t struct_size;
    uint32_t flags;                  /* GPUMEM_BUFFER_READ_ONLY */
    gpumem_stream_t producer_stream; /* if set, the work on it so far writes the memory */
    gpumem_event_t producer_event;   /* if set, the memory is ready at its latest record */
    const char *label;               /* for messages; copied */
} gpumem_foreign_options_t;

/* Wraps device, pinned or managed memory that other code owns, and never frees it. It may be part
 * of an allocation, and may belong to another CUDA context on the device. The driver must know the
 * whole range. Overlapping foreign buffers share their ordering. gpumem_buffer_wait and
 * gpumem_buffer_free hand the memory back. Errors: OUT_OF_RANGE (it leaves its allocation),
 * UNSUPPORTED (kernels cannot reach it), INVALID_STATE (the producer is being captured). */
gpumem_status_t gpumem_buffer_borrow(gpumem_context_t context, void *address, size_t size,
                                     const gpumem_foreign_options_t *options, gpumem_buffer_t *out);

/* The same, and `release` runs once the buffer and its slices are freed and their work has ended.
 * If the last free is the blocking one and no work is left, it runs inside that free; otherwise on
 * the callback thread. If this call fails, it never runs and the memory stays the caller's. */
gpumem_status_t gpumem_buffer_adopt(gpumem_context_t context, void *address, size_t size,
                                    const gpumem_foreign_options_t *options,
                                    gpumem_callback_t release, void *user_data,
                                    gpumem_buffer_t *out);

/* Pins ordinary host memory where it lies, and wraps it as a pinned buffer. The memory must stay
 * until it is unregistered, which the driver does only once the whole device is idle. If the last
 * free is the blocking one, it waits for that. Otherwise a background thread does, and `release`
 * (which may be NULL) or gpumem_context_wait tells when. Registering those bytes again waits for it
 * too. Errors: INVALID_STATE (some of the bytes are pinned already: borrow those), and
 * those of gpumem_buffer_borrow. */
gpumem_status_t gpumem_buffer_register(gpumem_context_t context, void *address, size_t size,
                                       const gpumem_foreign_options_t *options,
                                       gpumem_callback_t release, void *user_data,
                                       gpumem_buffer_t *out);

/* ---- Pointers without handles --------------------------------------------------------------- */
/* Device memory from the same pool, for frameworks and C libraries that have no place for a handle.
 * gpumem does not see their work, so the rules are those of cudaMallocAsync: memory belongs to its
 * stream's order. `raw_stream` is a CUstream or cudaStream_t, as for gpumem_stream_borrow. */

/* The memory is ready for work queued on `raw_stream` from now on, and is aligned to 256 bytes. A
 * size of 0 gives NULL. It keeps the context alive. From a warm pool this makes no driver call, so
 * it cannot tell that other code is capturing the stream: a graph's memory should come from a
 * private pool. Waits only under memory pressure, or for the memory's last user while the stream is
 * being captured. Errors: OUT_OF_DEVICE_MEMORY, UNSUPPORTED (the per-thread stream). */
gpumem_status_t gpumem_pointer_alloc(gpumem_context_t context, size_t size, void *raw_stream,
                                     void **out);

enum {
    /* The rules of PyTorch's allocator. Freed memory is reused at once on the same stream. It
     * passes to another stream, or is unmapped, only after all the work that was queued on the
     * whole device at its free. gpumem touches the stream only during the allocation, so the stream
     * may be destroyed unannounced, and the per-thread stream is allowed. The caller must announce
     * every graph capture that other code makes on the device with
     * gpumem_context_begin_foreign_capture, since gpumem's mark on the device would ruin one. On
     * drivers before CUDA 12.5, such memory changes stream only in a trim or a shortage, which then
     * waits for the device. The memory starts at a multiple of 512 bytes and is padded to one,
     * though the statistics count the requested size. */
    GPUMEM_POINTER_DEVICE_ORDERED = 1,
    /* For a caller that cannot name a stream: `raw_stream` must be NULL. The memory is ready for
     * work on any stream, and once freed it is reused only after all the work that was queued on
     * the whole device at its free. Only in a shortage does the allocation wait for such work. On
     * drivers before CUDA 12.5 the free does. Captures and padding are as in device order, and that
     * flag adds nothing to this one. A private pool refuses it. Since 1.1. */
    GPUMEM_POINTER_ANY_STREAM = 2
};

typedef struct gpumem_pointer_options {
    uint32_t struct_size;
    uint32_t flags;    /* GPUMEM_POINTER_* */
    const char *label; /* for messages, snapshots and traces; copied */
    size_t alignment;  /* a power of two up to 1 GiB; it never lowers the usual one */
    /* One of the context's regions, to take the memory from. NULL for a private pool. */
    gpumem_region_t region;
} gpumem_pointer_options_t;

/* With no options this is gpumem_pointer_alloc. The other pointer functions apply. Since 1.1. */
gpumem_status_t gpumem_pointer_alloc_with_options(gpumem_context_t context, size_t size,
                                                  void *raw_stream,
                                                  const gpumem_pointer_options_t *options,
                                                  void **out);

/* Says that the memory is also used on another stream of its own device. Its reuse then waits for
 * the work that is on that stream at the time of the free. Ordering that use is the caller's job.
 * Errors: NOT_FOUND. */
gpumem_status_t gpumem_pointer_note_use(void *address, void *raw_stream);

/* As gpumem_pointer_note_use, for a stream of `context`'s device, which may be another GPU. If the
 * pointer is another context's, it keeps `context` alive, and its memory counts as live until that
 * stream's work has ended, which a trim or a shortage waits for. A fault there ends that work too.
 * It is `context` that must forget the stream and hear of captures on it. Since 1.1. */
gpumem_status_t gpumem_pointer_note_use_in(void *address, gpumem_context_t context,
                                           void *raw_stream);

typedef struct gpumem_pointer_info {
    uint32_t struct_size;
    int32_t device;
    size_t size;      /* as requested */
    void *raw_stream; /* as given at allocation, NULL for the legacy default stream */
} gpumem_pointer_info_t;

/* For any address that is not a live pointer, NULL included, this succeeds just as cheaply, and
 * gives a size of 0 and device 0. Works after a fault. Since 1.1. */
gpumem_status_t gpumem_pointer_get_info(void *address, gpumem_pointer_info_t *out);

/* The memory is reused after the work now on its stream. This is a `*_free_async`: it never waits,
 * and leaves the last error alone. Errors: NOT_FOUND (not a live pointer; nothing is harmed). */
gpumem_status_t gpumem_pointer_free_async(void *address);

/* As gpumem_pointer_note_use and then gpumem_pointer_free_async, which is what cudaFreeAsync does.
 * A device-ordered pointer follows the whole device in place of another stream, which may thus be
 * destroyed unannounced. So does any pointer in place of a stream that cannot be noted, such as the
 * per-thread one, and captures must then be announced as for device order. It waits only if host
 * memory has run out, or to follow the device on drivers before CUDA 12.5. Since 1.1. */
gpumem_status_t gpumem_pointer_free_on_stream(void *address, void *raw_stream);

/* As gpumem_pointer_free_async, for a caller that mixes allocators. `out` says what was freed, as
 * gpumem_pointer_get_info would have, also when a fault is returned. So a size of 0 with device 0
 * is success for an address that is not a live pointer. In a forked child, and once exit has begun,
 * it gives a size of 0 and device -1 for every address. A bad `out` frees nothing. Since 1.1. */
gpumem_status_t gpumem_pointer_free_if_live(void *address, gpumem_pointer_info_t *out);

/* Call before destroying a stream that was given to the functions above, even if its pointers are
 * freed. gpumem does not touch it again, and its pointers can still be freed. An unknown stream is
 * no error. Freeing a stream from gpumem_stream_create does this by itself. A live
 * device-ordered pointer that is noted on the stream is reused only after the work that the
 * stream's whole device has at its free; on drivers before CUDA 12.5 that free waits. */
gpumem_status_t gpumem_context_forget_stream(gpumem_context_t context, void *raw_stream);

/* Call these around a graph capture that other code makes on any of those streams. In between,
 * gpumem puts nothing on them behind the capturing thread's back, and does not wait for the whole
 * device to reclaim a private pool; a begin waits up to a second for such a wait to end. They nest.
 * Errors: INVALID_STATE (an end with no begin). */
gpumem_status_t gpumem_context_begin_foreign_capture(gpumem_context_t context);
gpumem_status_t gpumem_context_end_foreign_capture(gpumem_context_t context);

/* A private pool gives pointers for work whose end gpumem cannot see: the replays of a graph that
 * other code captures, or a stream that may be destroyed unannounced. Its memory comes from the
 * context's device pool, and counts there. It never moves, and a freed block is reused only by this
 * pool and for the same stream. A stream is touched only during an allocation, which asks it for
 * its id. */
gpumem_status_t gpumem_private_pool_create(gpumem_context_t context, gpumem_private_pool_t *out);

/* As gpumem_pointer_alloc, and the other pointer functions apply. It can be called during a
 * capture. When the pool grows, it waits for the work of the memory's last user. */
gpumem_status_t gpumem_private_pool_alloc(gpumem_private_pool_t pool, size_t size, void *raw_stream,
                                          void **out);

/* The same with options. Reuse stays that of a private pool, so GPUMEM_POINTER_DEVICE_ORDERED
 * brings only its multiples of 512 bytes and its rules for noted streams. Since 1.1. */
gpumem_status_t gpumem_private_pool_alloc_with_options(gpumem_private_pool_t pool, size_t size,
                                                       void *raw_stream,
                                                       const gpumem_pointer_options_t *options,
                                                       void **out);

/* Free it when its graphs will not be launched again. Its live pointers stay. The rest of its
 * memory goes back after a wait for the whole device: in the blocking form, unless a capture is
 * open, or else in a later trim, gpumem_context_wait or shortage of memory. */
gpumem_status_t gpumem_private_pool_free(gpumem_private_pool_t pool);
gpumem_status_t gpumem_private_pool_free_async(gpumem_private_pool_t pool);

/* ---- Regions -------------------------------------------------------------------------------- */
/* A region is a named part of a context's device pool that can be paused: its memory goes back to
 * the driver, and later returns at the same addresses. Buffers and pointers name it in their
 * options. It counts in the pool's limit, and unless paused in its statistics and snapshots.
 * In a region, a `max_size` is all taken at once, GPUMEM_BUFFER_TEMPORARY does nothing, and
 * GPUMEM_DEBUG adds no guards.
 * From the start of a pause to the end of the resume, an allocation in the region gives
 * INVALID_STATE, and so does tracked work on its buffers, a resize and a send. Frees, slices and
 * addresses still work, and a rescue reads the saved bytes. Untracked work that touches paused
 * memory faults the device. All of this is since 1.1. */

/* A new handle to the context's region of that name, which is made if there is none. A region lasts
 * as long as its context. The name has 1 to 255 bytes, and a context has at most 1,024 regions.
 * Errors: UNSUPPORTED (slabs), OUT_OF_RANGE. */
gpumem_status_t gpumem_context_get_region(gpumem_context_t context, const char *name,
                                          gpumem_region_t *out);

/* As gpumem_private_pool_create, for a pool whose memory is the region's. */
gpumem_status_t gpumem_private_pool_create_in(gpumem_region_t region, gpumem_private_pool_t *out);

enum {
    GPUMEM_PAUSE_DISCARD = 1 /* save nothing: after the resume the contents are undefined */
};

typedef struct gpumem_pause_options {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_PAUSE_* */
} gpumem_pause_options_t;

/* Waits for the whole device and for the context's peers, saves the region's live bytes in pinned
 * host memory, and gives all its pages back to the driver. Pausing a paused region does nothing.
 * After an error that is not fatal, the region is still running.
 * Errors: INVALID_STATE (a graph is being captured; some of the memory is kept, or another process
 * holds it), OUT_OF_HOST_MEMORY, UNSUPPORTED (the driver cannot pin host memory). */
gpumem_status_t gpumem_region_pause(gpumem_region_t region, const gpumem_pause_options_t *options);

enum {
    GPUMEM_RESUME_KEEP_HOST_MEMORY = 1 /* for the next pause, which is then several times as fast */
};

typedef struct gpumem_resume_options {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_RESUME_* */
} gpumem_resume_options_t;

/* Maps new pages at the region's addresses, and waits until the saved bytes are on them. It looks
 * for room as an allocation does, and if there is none the region stays paused with its bytes.
 * Unless asked to keep it, it then frees the region's host memory, and the driver waits for the
 * whole device in that. On a running region it takes only this last step.
 * Errors: OUT_OF_DEVICE_MEMORY, INVALID_STATE (a graph is being captured). */
gpumem_status_t gpumem_region_resume(gpumem_region_t region,
                                     const gpumem_resume_options_t *options);

enum {
    GPUMEM_REGION_PAUSED = 1,
    GPUMEM_REGION_DISCARDED = 2 /* it is paused, and nothing was saved */
};

typedef struct gpumem_region_info {
    uint32_t struct_size;
    uint32_t flags;   /* GPUMEM_REGION_* */
    const char *name; /* valid while the handle is */
    uint64_t live_blocks;
    uint64_t live_bytes;     /* as requested, paused or not */
    uint64_t reserved_bytes; /* the device memory that it holds */
    uint64_t host_bytes;     /* the pinned memory that it holds, saved bytes or kept room */
    /* How the calling thread of the latest pause or resume spent its time. Copies run meanwhile. */
    uint64_t prepare_ns; /* waiting for work, and making room */
    uint64_t host_ns;    /* getting or freeing host memory */
    uint64_t pages_ns;   /* releasing or mapping pages */
    uint64_t copy_ns;    /* queueing copies and waiting for them */
} gpumem_region_info_t;

/* Works after a fault. */
gpumem_status_t gpumem_region_get_info(gpumem_region_t region, gpumem_region_info_t *out);

/* These free only the handle. The region stays as it is, paused or not, and has no work to wait
 * for. */
gpumem_status_t gpumem_region_free(gpumem_region_t region);
gpumem_status_t gpumem_region_free_async(gpumem_region_t region);

/* ---- Modules and launches ------------------------------------------------------------------- */

/* Loads PTX (a final NUL is optional), a cubin or a fatbin. Waits: the driver waits for the whole
 * device. Errors: INVALID_MODULE, with the compiler's log in the message. */
gpumem_status_t gpumem_module_load(gpumem_context_t context, const void *image, size_t size,
                                   gpumem_module_t *out);

/* The same from a file. Errors: IO. */
gpumem_status_t gpumem_module_load_file(gpumem_context_t context, const char *path,
                                        gpumem_module_t *out);

/* A `__device__` or `__constant__` variable as a buffer, which keeps the module alive. From now
 * on, every launch from the module counts as a use of it with `kernel_access` (GPUMEM_ACCESS_*),
 * and so do the launches already pending. Errors: NOT_FOUND. */
gpumem_status_t gpumem_module_get_global(gpumem_module_t module, const char *name,
                                         uint32_t kernel_access, gpumem_buffer_t *out);

/* A kernel by its symbol name. It keeps the module alive. The driver may load the code only now,
 * and then waits for the device. Errors: NOT_FOUND. */
gpumem_status_t gpumem_module_get_kernel(gpumem_module_t module, const char *name,
                                         gpumem_kernel_t *out);

typedef struct gpumem_module_info {
    uint32_t struct_size;
    uint32_t reserved;
    void *raw; /* the CUmodule, valid while the handle is; never unload it */
} gpumem_module_info_t;

/* Since 1.1. */
gpumem_status_t gpumem_module_get_info(gpumem_module_t module, gpumem_module_info_t *out);

/* Waits for the module's launches. The driver's unload is put off: see gpumem_context_wait. */
gpumem_status_t gpumem_module_free(gpumem_module_t module);
gpumem_status_t gpumem_module_free_async(gpumem_module_t module);

enum {
    GPUMEM_ARGUMENT_VALUE = 1,  /* `size` bytes at `value`; a pointer inside them is not tracked */
    GPUMEM_ARGUMENT_BUFFER = 2, /* the address of `buffer` */
    /* Fills no parameter, but orders `buffer`, which the kernel reaches by a stored pointer. */
    GPUMEM_ARGUMENT_INDIRECT = 3
};

/* An array element, so its layout is fixed. Fields that its kind does not use must be zero. */
typedef struct gpumem_argument {
    uint32_t kind;   /* GPUMEM_ARGUMENT_* */
    uint32_t access; /* GPUMEM_ACCESS_*: how the kernel uses `buffer` */
    gpumem_buffer_t buffer;
    const void *value;
    size_t size;
} gpumem_argument_t;

enum {
    /* All the blocks run at once, so the kernel may synchronise its whole grid. A grid that the
     * device cannot hold at once gives INVALID_ARGUMENT. Since 1.1. */
    GPUMEM_LAUNCH_COOPERATIVE = 1
};

typedef struct gpumem_launch_options {
    uint32_t struct_size;
    uint32_t flags;      /* GPUMEM_LAUNCH_* */
    uint32_t grid[3];    /* in blocks; 0 means 1, so skip a launch that has no work */
    uint32_t block[3];   /* in threads; 0 means 1 */
    size_t shared_bytes; /* dynamic shared memory; the kernel's limit is raised as needed */
    gpumem_stream_t stream;
    /* The blocks in a cluster, which must divide the grid. With all three 0 the kernel's own choice
     * holds, and otherwise 0 means 1. Needs compute capability 9.0. Since 1.1. */
    uint32_t cluster[3];
    uint32_t reserved; /* must be 0 */
} gpumem_launch_options_t;

/* Queues a kernel after the conflicting work on its buffers. The count and sizes of the arguments
 * are checked against the kernel (by drivers from CUDA 12.4 on); their types cannot be.
 * Errors: SIZE_MISMATCH, READ_ONLY, UNSUPPORTED (a cooperative launch or a cluster). Messages
 * number the arguments from 0. */
gpumem_status_t gpumem_kernel_launch(gpumem_kernel_t kernel, const gpumem_launch_options_t *options,
                                     const gpumem_argument_t *arguments, size_t argument_count);

/* Gives the number of the kernel's parameters, and the sizes in bytes of the first `capacity` of
 * them. `sizes` may be NULL if the capacity is 0. Errors: UNSUPPORTED (drivers before CUDA 12.4).
 */
gpumem_status_t gpumem_kernel_get_parameter_sizes(gpumem_kernel_t kernel, size_t *sizes,
                                                  size_t capacity, size_t *out_count);

typedef struct gpumem_kernel_info {
    uint32_t struct_size;
    uint32_t reserved;
    void *raw; /* the CUfunction, valid while the handle is; launches through it are not tracked */
} gpumem_kernel_info_t;

/* Since 1.1. */
gpumem_status_t gpumem_kernel_get_info(gpumem_kernel_t kernel, gpumem_kernel_info_t *out);

/* Waits for the kernel's launches. */
gpumem_status_t gpumem_kernel_free(gpumem_kernel_t kernel);
gpumem_status_t gpumem_kernel_free_async(gpumem_kernel_t kernel);

/* ---- Graphs --------------------------------------------------------------------------------- */

/* From now on, the stream's launches, copies, fills and declared outside work are recorded instead
 * of run. A write's bytes are those at the time of its capture. A capture is of one stream: waits,
 * events, callbacks, resizes, prefetches, graph launches and copies between devices that are not
 * peers give INVALID_STATE and leave it intact. Other streams and blocking calls work as usual,
 * from any thread. Buffers can be allocated and freed meanwhile, and with GPUMEM_BUFFER_TEMPORARY
 * they share memory. Freeing the stream drops the capture. While another thread is reclaiming a
 * private pool, this waits for up to a second.
 * Errors: INVALID_STATE (already capturing; the default or legacy stream). */
gpumem_status_t gpumem_stream_begin_capture(gpumem_stream_t stream);

/* Ends the capture, whether or not it succeeds. The graph keeps every buffer and module that it
 * uses alive, so their handles can be freed. Errors: INVALID_STATE (none, or a ruined one). */
gpumem_status_t gpumem_stream_end_capture(gpumem_stream_t stream, gpumem_graph_t *out);

/* Queues a replay, which is ordered as one operation on all the graph's buffers. */
gpumem_status_t gpumem_graph_launch(gpumem_graph_t graph, gpumem_stream_t stream);

/* Waits for the graph's replays. */
gpumem_status_t gpumem_graph_free(gpumem_graph_t graph);
gpumem_status_t gpumem_graph_free_async(gpumem_graph_t graph);

/* ---- Heaps ---------------------------------------------------------------------------------- */
/* Memory that kernels allocate from with gpumem_malloc, which is in gpumem_heap.cuh.
 * The functions that wait do so for the work on the heap. Except for the free, and until a reset,
 * they give VERSION_MISMATCH once a kernel that was compiled for another layout has tried to use
 * it, and INVALID_STATE if its records are overwritten. Those that take blocks give NOT_FOUND for a
 * pointer that is not a live block's. They run kernels of gpumem's own, which need compute
 * capability 7.5 (INVALID_MODULE), and the first in a context waits as gpumem_module_load does. */

typedef struct gpumem_heap_options {
    uint32_t struct_size;
    uint32_t flags;         /* none yet; must be 0 */
    gpumem_stream_t stream; /* as for a buffer; the heap is prepared on it */
    const char *label;      /* for messages; copied */
} gpumem_heap_options_t;

/* An empty heap with room for `size` bytes, rounded up to 4 KiB. It takes 4.4% and 110 KiB more
 * than that from the device pool. Errors: OUT_OF_DEVICE_MEMORY, OUT_OF_RANGE (over 4 TiB). */
gpumem_status_t gpumem_heap_create(gpumem_context_t context, size_t size,
                                   const gpumem_heap_options_t *options, gpumem_heap_t *out);

/* A new handle to all of the heap's memory, which it keeps alive. Its address is a kernel's
 * `gpumem_device_heap *`. Give it to each launch that uses the heap or its blocks, as any buffer:
 * directly, as an indirect argument, or through gpumem_buffer_begin_use. Never write to it. */
gpumem_status_t gpumem_heap_get_buffer(gpumem_heap_t heap, gpumem_buffer_t *out);

typedef struct gpumem_heap_stats {
    uint32_t struct_size;
    uint32_t reserved;
    uint64_t capacity_bytes;
    uint64_t live_bytes; /* as requested */
    /* Exact while each launch only allocates or only frees. One that does both can put it off by
     * the requests that it makes in a few microseconds. */
    uint64_t peak_live_bytes;
    uint64_t failed_requests;
    uint64_t failed_bytes;  /* that they asked for, each up to 2^58; it stops at all bits set */
    uint64_t invalid_frees; /* of pointers that were neither NULL nor a live block's */
} gpumem_heap_stats_t;

/* The figures since the heap was created or reset. Waits. */
gpumem_status_t gpumem_heap_get_stats(gpumem_heap_t heap, gpumem_heap_stats_t *out);

/* Queues the freeing of every block, and the zeroing of the figures. It can be captured. */
gpumem_status_t gpumem_heap_reset(gpumem_heap_t heap, gpumem_stream_t stream);

/* A block as a buffer of the size that was asked for. It is a slice of the heap's buffer, so it
 * does not keep the block from being freed, and freeing it does not free the block. Waits. */
gpumem_status_t gpumem_heap_view_block(gpumem_heap_t heap, const void *block, gpumem_buffer_t *out);

/* Copies the first `size` bytes of a block to the host. Waits. Errors: OUT_OF_RANGE. */
gpumem_status_t gpumem_heap_read_block(gpumem_heap_t heap, const void *block, void *destination,
                                       size_t size);

/* Frees one block. NULL gives NOT_FOUND here too. Waits. */
gpumem_status_t gpumem_heap_release_block(gpumem_heap_t heap, const void *block);

enum {
    GPUMEM_GATHER_ALLOW_NULL = 1 /* a NULL pointer stands for an empty block */
};

typedef struct gpumem_gather_options {
    uint32_t struct_size;
    uint32_t flags;    /* GPUMEM_GATHER_* */
    uint32_t kind;     /* the GPUMEM_MEMORY_* of the results; pinned ones go straight to the host */
    uint32_t reserved; /* must be 0 */
} gpumem_gather_options_t;

/* `blocks` is a buffer of N pointers, aligned to 8 bytes. `*out_bytes` gets a new buffer with all
 * those blocks end to end, and `*out_offsets` one of N + 1 uint64_t values: block i is the bytes
 * from offset i to offset i + 1. The blocks stay live, and no other thread may
 * queue work that changes them meanwhile. Waits, also for the work on `blocks`.
 * Errors: NOT_FOUND (the message has the first bad index), SIZE_MISMATCH (a part of a pointer),
 * OUT_OF_DEVICE_MEMORY. */
gpumem_status_t gpumem_heap_gather(gpumem_heap_t heap, gpumem_buffer_t blocks,
                                   const gpumem_gather_options_t *options,
                                   gpumem_buffer_t *out_bytes, gpumem_buffer_t *out_offsets);

/* Waits for the work on the heap. Its memory goes back when its buffers and views are freed too. */
gpumem_status_t gpumem_heap_free(gpumem_heap_t heap);
gpumem_status_t gpumem_heap_free_async(gpumem_heap_t heap);

/* ---- Sharing with other processes ----------------------------------------------------------- */
/* All since 1.1; docs/sharing.md has the limits. `socket` is a connected Unix socket of type
 * SOCK_STREAM or SOCK_SEQPACKET, blocking or not. It stays the caller's, and may carry the caller's
 * own data between the messages. A message is sent whole or not at all, so threads may share a
 * socket. The other process can reach all of each page that the memory lies on, whatever else is
 * there: see GPUMEM_BUFFER_OWN_PAGES. No GPU work ever waits for another process.
 * Errors: DISCONNECTED, TIMEOUT, IO (the limit on open files, for one), UNSUPPORTED (the device
 * cannot share its pages). */

enum {
    GPUMEM_SHARE_TIMEOUT_IS_SET = 1, /* `timeout_ns` is meant even if it is 0 */
    /* Sending only. The receiver's buffer is read-only, and a kernel that writes to it faults. That
     * guards against mistakes, and not against malice. A read-only buffer is always sent so. */
    GPUMEM_SHARE_READ_ONLY = 2,
    /* Receiving only, for a framework whose work gpumem cannot see. The buffer's free follows all
     * the work that is on the device by then, or is put off until no capture is open. */
    GPUMEM_SHARE_DEVICE_ORDERED = 4
};

typedef struct gpumem_send_options {
    uint32_t struct_size;
    uint32_t flags;       /* GPUMEM_SHARE_* */
    uint64_t timeout_ns;  /* for the whole call. Default: none */
    const void *metadata; /* the caller's own bytes, which come along; copied */
    size_t metadata_size; /* up to 64 KiB */
} gpumem_send_options_t;

typedef struct gpumem_receive_options {
    uint32_t struct_size;
    uint32_t flags;      /* GPUMEM_SHARE_TIMEOUT_IS_SET, GPUMEM_SHARE_DEVICE_ORDERED */
    uint64_t timeout_ns; /* Default: none */
} gpumem_receive_options_t;

/* Gives another process the same memory: a device pool buffer, a received one, or a slice of
 * either. Waits as gpumem_buffer_wait does, and then only while the socket is full. Later work is
 * not ordered between the two processes. The handle can be freed at once: the memory stays live in
 * its pool until the message is dropped, or each process that came by it has freed it or died.
 * Errors: UNSUPPORTED (other memory, or slabs), OUT_OF_RANGE (past a limit). */
gpumem_status_t gpumem_buffer_send(gpumem_buffer_t buffer, int32_t socket,
                                   const gpumem_send_options_t *options);

/* The same for the whole of a live pointer from gpumem_pointer_alloc or its kin. It waits for all
 * the work on `raw_stream`, which is as for gpumem_stream_borrow. A free takes effect once no other
 * process holds the memory. Errors: NOT_FOUND. */
gpumem_status_t gpumem_pointer_send(void *address, int32_t socket,
                                    const gpumem_send_options_t *options, void *raw_stream);

/* Waits for the next message, and maps its memory as a buffer with the sender's label. It stays
 * valid whatever becomes of the sender. It is outside the context's pools, and cannot be resized or
 * detached. Its free unmaps it, so declare all outside work on it. After TIMEOUT or INTERRUPTED no
 * message has been taken; one that is refused is dropped.
 * Errors: INVALID_MESSAGE (damaged, or of another device), VERSION_MISMATCH, OUT_OF_DEVICE_MEMORY
 * (for the mapping). */
gpumem_status_t gpumem_buffer_receive(gpumem_context_t context, int32_t socket,
                                      const gpumem_receive_options_t *options,
                                      gpumem_buffer_t *out);

enum { GPUMEM_TICKET_SIZE = 48 };

/* For processes that have no socket between them. Waits as gpumem_pointer_send does, and writes a
 * ticket: plain bytes with which this user's processes can fetch the pointer, any number of times.
 * A pointer always has the same ticket. That does not hold the memory, and is good until the
 * pointer is freed and no process holds it. The first call starts a thread, which listens on an
 * abstract Unix socket. `ticket_size` is GPUMEM_TICKET_SIZE.
 * Errors: NOT_FOUND, SIZE_MISMATCH, UNSUPPORTED (slabs). */
gpumem_status_t gpumem_pointer_offer(void *address, void *raw_stream, void *ticket,
                                     size_t ticket_size);

/* As gpumem_buffer_receive, for the memory that a ticket names. It waits for the owner's thread to
 * answer, and for no work. Errors: NOT_FOUND (the memory was freed), DISCONNECTED (the owner has
 * ended, or is in another network namespace), UNSUPPORTED (it runs as another user). */
gpumem_status_t gpumem_buffer_fetch(gpumem_context_t context, const void *ticket,
                                    size_t ticket_size, const gpumem_receive_options_t *options,
                                    gpumem_buffer_t *out);

/* The metadata that came with a received buffer; a slice has its parent's, and other buffers have
 * none. It writes at most `capacity` bytes, and `*out_size` gets the number that there are.
 * `destination` may be NULL if `capacity` is 0. Works after a fault. */
gpumem_status_t gpumem_buffer_get_metadata(gpumem_buffer_t buffer, void *destination,
                                           size_t capacity, size_t *out_size);

/* Sends as gpumem_buffer_send does, and gives a slice of the whole buffer that is paired with the
 * handle which the receiver gets. The two then use the memory in turn, with no further mapping and
 * no further use of `socket`. The receiver has the first turn. Work out of turn is not refused, but
 * it races with the other side's. Freeing either handle ends the pair, once its work has ended. */
gpumem_status_t gpumem_buffer_send_paired(gpumem_buffer_t buffer, int32_t socket,
                                          const gpumem_send_options_t *options,
                                          gpumem_buffer_t *out);

/* Passes the turn of a paired handle, once the work on its bytes has ended. The first form waits
 * for that. After the second a background thread passes it, which exit does not wait for, though
 * gpumem_buffer_free does. If that work faults, the other side gets DISCONNECTED.
 * Errors: INVALID_STATE (this side does not have the turn). */
gpumem_status_t gpumem_buffer_hand_over(gpumem_buffer_t buffer);
gpumem_status_t gpumem_buffer_hand_over_async(gpumem_buffer_t buffer);

/* Waits until this side has the turn, which it may have already. Work that is queued afterwards
 * sees all that the other side did before its hand-over. After DISCONNECTED the other side's work
 * has stopped, perhaps half-way, and the buffer can still be used. */
gpumem_status_t gpumem_buffer_take_over(gpumem_buffer_t buffer, uint64_t timeout_ns);

/* ---- Keeping memory through a crash --------------------------------------------------------- */
/* All since 1.1; docs/keeping.md has the limits. `gpumem run` is the keeper. It holds the pages of
 * named states, with no copy, and gives them to the process that it starts after this one has died.
 * A name has 1 to 255 bytes. With no keeper these calls still succeed: nothing is kept, and nothing
 * is found. A call that takes a name, and the list, wait for the keeper's answer. Errors:
 * DISCONNECTED (the keeper ended meanwhile), VERSION_MISMATCH, INVALID_MESSAGE, IO (the limit on
 * open files, in either process), OUT_OF_RANGE (past a limit), UNSUPPORTED (another user's keeper).
 */

/* An array element, so its layout is fixed. */
typedef struct gpumem_state_item {
    /* Either a buffer that gpumem_buffer_send would take, with the next three fields zero, or
     * `size` bytes at `offset` from `address`. That is a live pointer from gpumem_pointer_alloc or
     * its kin, or lies in a recovered buffer. */
    gpumem_buffer_t buffer;
    const void *address;
    size_t offset;
    size_t size;
    const char *label;    /* for the recovered buffer; copied. Default: the buffer's own */
    const void *metadata; /* for gpumem_buffer_get_metadata on the recovered buffer; copied */
    size_t metadata_size; /* up to 64 KiB */
} gpumem_state_item_t;

typedef struct gpumem_state_options {
    uint32_t struct_size;
    uint32_t flags; /* none yet; must be 0 */
    /* What is recovered until an update has ended: see gpumem_state_end_update. */
    uint64_t step;
    const void *host_values;
    size_t host_values_size;
} gpumem_state_options_t;

/* Keeps memory of the context's device under `name`, in place of what had that name. It stays kept,
 * and live in its pool, until the name is kept again or discarded, even if every handle and pointer
 * is freed. Waits for the work on the buffers, and as gpumem_device_wait does if an item is given
 * by address. The marks take 4 bytes of the context's device pool. Messages number the items from
 * 0. Errors: UNSUPPORTED (as for gpumem_buffer_send), NOT_FOUND (an address), OUT_OF_DEVICE_MEMORY,
 * INVALID_STATE (that wait would ruin a capture). */
gpumem_status_t gpumem_state_keep(gpumem_context_t context, const char *name,
                                  const gpumem_state_item_t *items, size_t count,
                                  const gpumem_state_options_t *options, gpumem_state_t *out);

enum {
    GPUMEM_RECOVER_TIMEOUT_IS_SET = 1 /* `timeout_ns` is meant even if it is 0 */
};

typedef struct gpumem_recover_options {
    uint32_t struct_size;
    uint32_t flags;      /* GPUMEM_RECOVER_* */
    uint64_t timeout_ns; /* for the last writer's death. Default: 60 s */
} gpumem_recover_options_t;

/* Maps what is kept under `name`, or succeeds with NULL if nothing is. First it waits for the death
 * of the last process that kept or recovered it, and of that one's forked children. If that is this
 * process, it waits as gpumem_device_wait does instead. The state stays kept, and its updates can
 * be marked at once. Its memory is as gpumem_buffer_receive gives it. A wild write may have damaged
 * it. Errors: TORN (an update had begun and not ended; the memory goes back, and the name stays
 * torn until it is kept again or discarded), TIMEOUT, INVALID_ARGUMENT (it is on another device),
 * INVALID_STATE (as above), OUT_OF_DEVICE_MEMORY (for the mapping). */
gpumem_status_t gpumem_state_recover(gpumem_context_t context, const char *name,
                                     const gpumem_recover_options_t *options, gpumem_state_t *out);

enum {
    /* There is a keeper, and this process has not since kept, recovered or discarded the name. */
    GPUMEM_STATE_IS_KEPT = 1
};

typedef struct gpumem_state_info {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_STATE_* */
    /* These are as they were kept or recovered. Updates do not change them. */
    uint64_t step;
    const void *host_values; /* valid until the handle is freed */
    size_t host_values_size;
    size_t buffer_count; /* one for each item of a recovered state; 0 for any other */
} gpumem_state_info_t;

/* Works after a fault. */
gpumem_status_t gpumem_state_get_info(gpumem_state_t state, gpumem_state_info_t *out);

/* A new handle to an item of a recovered state, in the order that they were kept in.
 * Errors: OUT_OF_RANGE. */
gpumem_status_t gpumem_state_get_buffer(gpumem_state_t state, size_t index, gpumem_buffer_t *out);

enum {
    /* The update also has work that gpumem cannot see on other streams. All later work on the
     * device then waits for the first mark, and the second mark waits for all earlier work. No
     * capture may be open on the device. On drivers before CUDA 12.5 it is the two calls that wait.
     */
    GPUMEM_UPDATE_ALL_STREAMS = 1
};

typedef struct gpumem_update_options {
    uint32_t struct_size;
    uint32_t flags; /* GPUMEM_UPDATE_* */
} gpumem_update_options_t;

/* Call these around all the work that changes the state. Each queues a mark, and the state is torn
 * from when the GPU passes the first until it passes the second. The marks are ordered like reads
 * of the state's buffers, so they cover tracked work on any stream, and other work on their own.
 * `step` and up to 16 MiB of `host_values` are copied, and are recovered if this update is the last
 * that ran. An update that cannot be finished must not be ended: keep the state again instead.
 * Errors: INVALID_STATE (out of turn; the stream is being captured; this process has since kept,
 * recovered or discarded the name; gpumem_buffer_keep kept it), UNSUPPORTED (the driver). */
gpumem_status_t gpumem_state_begin_update(gpumem_state_t state,
                                          const gpumem_update_options_t *options,
                                          gpumem_stream_t stream);
gpumem_status_t gpumem_state_end_update(gpumem_state_t state, uint64_t step,
                                        const void *host_values, size_t host_values_size,
                                        gpumem_stream_t stream);

/* Waits for the state's marks. The state stays kept. */
gpumem_status_t gpumem_state_free(gpumem_state_t state);
gpumem_status_t gpumem_state_free_async(gpumem_state_t state);

/* The keeper lets go of what has that name. An unknown name is no error. Needs no driver. */
gpumem_status_t gpumem_state_discard(const char *name);

typedef struct gpumem_keep_options {
    uint32_t struct_size;
    uint32_t flags;       /* none yet; must be 0 */
    const void *metadata; /* as for an item */
    size_t metadata_size;
} gpumem_keep_options_t;

/* Keeps one buffer as a state that has no marks, so it comes back as it is, with `name` for its
 * label. `*out_is_kept` gets 0 if there is no keeper, or else 1; it may be NULL. */
gpumem_status_t gpumem_buffer_keep(gpumem_buffer_t buffer, const char *name,
                                   const gpumem_keep_options_t *options, int32_t *out_is_kept);

/* Recovers a state of one item, and gives its buffer or NULL. Errors: SIZE_MISMATCH. */
gpumem_status_t gpumem_buffer_recover(gpumem_context_t context, const char *name,
                                      const gpumem_recover_options_t *options,
                                      gpumem_buffer_t *out);

typedef struct gpumem_kept_info {
    uint32_t struct_size;
    int32_t device; /* -1 if this process does not see it */
    uint64_t size;  /* of the pages that it lies on; 0 once it has been found torn */
    const char *name;
} gpumem_kept_info_t;

/* `kept` and its name are valid during the call, which may call gpumem. */
typedef void (*gpumem_kept_callback_t)(void *user_data, const gpumem_kept_info_t *kept);

/* Calls `visit` on this thread for each state that the keeper has, in the order of their names. It
 * opens the driver if there is any, but makes no context. */
gpumem_status_t gpumem_keeper_list(gpumem_kept_callback_t visit, void *user_data);

/* The keeper's side, for `gpumem run` alone. It answers this user's processes on a listening Unix
 * socket of type SOCK_SEQPACKET, until `stop` can be read or is closed. Needs no driver. */
gpumem_status_t gpumem_keeper_serve(int32_t listener, int32_t stop);

/* ---- Rescue --------------------------------------------------------------------------------- */
/* Reads memory after a fault. Device memory is read by a helper process, the `gpumem` tool, which
 * serves all the calls that follow within five seconds. Before it starts, the device's pools give
 * up their idle pages and their headroom. On a healthy device the headroom stays, and these calls
 * first wait for the work that writes the buffers, so a rescue can be rehearsed. One rescue runs at
 * a time. Errors: UNSUPPORTED (managed memory, device slabs, foreign device memory, a device that
 * cannot share its pages or is in exclusive mode), NOT_FOUND (a range is not all live pool memory),
 * OUT_OF_RANGE, OUT_OF_DEVICE_MEMORY (no room for the helper), HELPER_FAILED, VERSION_MISMATCH, IO.
 * A destination may then be partly written. */

/* How far the bytes can be trusted. A wild write may have damaged them in any case. */
enum {
    GPUMEM_RESCUED_NOTHING = 0,       /* the item failed */
    GPUMEM_RESCUED_CLEAN = 1,         /* all the work that wrote them is known to have finished */
    GPUMEM_RESCUED_BEING_WRITTEN = 2, /* some of it is not */
    GPUMEM_RESCUED_UNKNOWN = 3        /* other code has had their address, so its work could be */
};

/* An array element, so its layout is fixed. */
typedef struct gpumem_rescue_item {
    /* Set one source: a buffer of device or pinned memory, or an address in a device pool. */
    gpumem_buffer_t buffer;
    const void *address;
    size_t offset;
    size_t size;
    /* Set one target. A file gets the bytes and nothing else, and appears whole or not at all. */
    void *destination;
    const char *path;
    gpumem_status_t status; /* a result */
    uint32_t state;         /* a result: GPUMEM_RESCUED_* */
} gpumem_rescue_item_t;

typedef struct gpumem_rescue_options {
    uint32_t struct_size;
    uint32_t flags;      /* none yet; must be 0 */
    uint64_t timeout_ns; /* for each answer of the helper, which is then killed; 0 means 60 s */
} gpumem_rescue_options_t;

/* Rescues all the items that it can, and returns the first failure. Messages number them from 0.
 * Waits. */
gpumem_status_t gpumem_rescue_batch(gpumem_rescue_item_t *items, size_t count,
                                    const gpumem_rescue_options_t *options);

/* The same for one item. `out_state` may be NULL. */
gpumem_status_t gpumem_buffer_rescue(gpumem_buffer_t buffer, size_t offset, void *destination,
                                     size_t size, uint32_t *out_state);
gpumem_status_t gpumem_buffer_rescue_to_file(gpumem_buffer_t buffer, const char *path,
                                             uint32_t *out_state);
gpumem_status_t gpumem_pointer_rescue(const void *address, void *destination, size_t size);

/* Asks beforehand whether the context's device pool could be rescued. If not, it gives the error
 * that a rescue would, with the reason in its message. It starts no helper, so it cannot tell
 * whether the device will have room for one, or whether the tool is of this release. Since 1.1.
 * Errors: UNSUPPORTED, HELPER_FAILED, IO. */
gpumem_status_t gpumem_context_check_rescue(gpumem_context_t context);

/* The helper's side, for `gpumem rescue-helper` alone. It answers requests on a socket, until that
 * is closed or has been idle. The protocol is private, and can change in any version. */
gpumem_status_t gpumem_rescue_serve(int32_t socket);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif /* GPUMEM_H */

/*
 * The parts of the Python package that must run without Python: DLPack's deleter and capsule
 * destructor, and the gate through which gpumem's threads enter the interpreter.
 * Python.h is not included, so that one build serves every Python. gpumem/_support.py is the user.
 */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include "gpumem.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(default)

/* ---- What Python hands over, once, before any other call ------------------------------------ */

typedef struct {
    void *(*capsule_new)(void *pointer, const char *name, void (*destructor)(void *capsule));
    int (*capsule_is_valid)(void *capsule, const char *name);
    void *(*capsule_get_pointer)(void *capsule, const char *name);
    int (*capsule_set_name)(void *capsule, const char *name);
    void *(*no_memory)(void);
    void (*dispatch)(void *token, int32_t code, uint64_t number, const void *detail);
} Python;

typedef struct {
    int (*push_context)(void *context);
    int (*synchronize)(void);
    int (*pop_context)(void **context);
} Driver;

static Python python;
static Driver driver;

void gpumem_python_set_interpreter(const Python *functions) {
    python = *functions;
}

void gpumem_python_set_driver(const Driver *functions) {
    driver = *functions;
}

/* ---- The gate ------------------------------------------------------------------------------- */

static int gate_is_closed;
static int threads_inside;

/* Python ends a thread that asks for the GIL during finalisation, by unwinding it. That would abort
 * the process on reaching gpumem's noexcept frames, so the thread stops here for good. */
static void park(void *unused) {
    (void)unused;
    for (;;) {
        pause();
    }
}

static void enter_python(void (*run)(void *), void *argument) {
    pthread_cleanup_push(park, NULL);
    run(argument);
    pthread_cleanup_pop(0);
}

static void through_gate(void (*run)(void *), void *argument) {
    __atomic_add_fetch(&threads_inside, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&gate_is_closed, __ATOMIC_SEQ_CST)) {
        enter_python(run, argument);
    }
    __atomic_sub_fetch(&threads_inside, 1, __ATOMIC_SEQ_CST);
}

/* Call without the GIL. Callbacks that have begun get a second to end. */
void gpumem_python_close_gate(void) {
    const struct timespec millisecond = {0, 1000000};
    __atomic_store_n(&gate_is_closed, 1, __ATOMIC_SEQ_CST);
    for (int left = 1000; left > 0 && __atomic_load_n(&threads_inside, __ATOMIC_SEQ_CST); --left) {
        nanosleep(&millisecond, NULL);
    }
}

typedef struct {
    void *token;
    int32_t code;
    uint64_t number;
    const void *detail;
} Message;

static void deliver(void *argument) {
    const Message *message = argument;
    python.dispatch(message->token, message->code, message->number, message->detail);
}

static void call_python(void *token, int32_t code, uint64_t number, const void *detail) {
    Message message = {token, code, number, detail};
    through_gate(deliver, &message);
}

void gpumem_python_on_completion(void *token, gpumem_status_t status) {
    call_python(token, status, 0, NULL);
}

void gpumem_python_on_fault(void *token, int32_t device, gpumem_status_t status, const char *text) {
    call_python(token, status, (uint64_t)device, text);
}

/* Its thread has just come from Python, and a closed gate would make the snapshot look empty. */
void gpumem_python_on_block(void *token, const gpumem_block_info_t *block) {
    Message message = {token, 0, 0, block};
    enter_python(deliver, &message);
}

/* ---- Retired buffers ------------------------------------------------------------------------ */
/* A consumer lets go while its kernels may still run, on streams that we never saw or that are gone
 * by now. Only a wait for the whole device shows that they have ended, and a deleter must not wait.
 * So it retires the buffer, and a later call that may wait frees it. */

typedef struct Hold {
    struct Hold *next;
    gpumem_buffer_t buffer;
    void *context; /* the CUcontext, which the buffer keeps alive */
    uint64_t weight;
} Hold;

enum {
    LEAST_WEIGHT = 256 * 1024, /* so that small buffers cannot pile up without bound either */
    FIRST_CAPTURE_ERROR = 900,
    LAST_CAPTURE_ERROR = 908
};

static Hold *retired;
static uint64_t retired_weight;
static int captures;
/* Makes a thread that is short of memory wait for the reclaim that another has begun. */
static pthread_mutex_t reclaiming = PTHREAD_MUTEX_INITIALIZER;

/* `size` is that of a struct that begins with the hold. Frees the buffer if it fails. */
static void *new_hold(size_t size, gpumem_buffer_t buffer, void *context) {
    gpumem_buffer_info_t info = {0};
    Hold *hold = calloc(1, size);
    if (hold == NULL) {
        gpumem_buffer_free_async(buffer);
        return NULL;
    }
    info.struct_size = sizeof info;
    gpumem_buffer_get_info(buffer, &info);
    hold->buffer = buffer;
    hold->context = context;
    hold->weight = info.size > LEAST_WEIGHT ? info.size : LEAST_WEIGHT;
    return hold;
}

static void drop(Hold *hold) {
    gpumem_buffer_free_async(hold->buffer);
    free(hold);
}

Hold *gpumem_python_hold(gpumem_buffer_t buffer, void *context) {
    return new_hold(sizeof(Hold), buffer, context);
}

void gpumem_python_retire(Hold *hold) {
    __atomic_add_fetch(&retired_weight, hold->weight, __ATOMIC_RELAXED);
    hold->next = __atomic_load_n(&retired, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&retired, &hold->next, hold, 1, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
}

/* A wait for the whole device would ruin a graph capture. */
void gpumem_python_count_capture(int change) {
    __atomic_add_fetch(&captures, change, __ATOMIC_SEQ_CST);
}

/* Returns a CUresult. */
int gpumem_python_wait_for_device(void *context) {
    if (__atomic_load_n(&captures, __ATOMIC_SEQ_CST) != 0) {
        return FIRST_CAPTURE_ERROR;
    }
    int result = driver.push_context(context);
    if (result == 0) {
        result = driver.synchronize();
        driver.pop_context(&context);
    }
    return result;
}

/* Frees the retired buffers, if together they weigh more than `allowance`. */
void gpumem_python_reclaim(uint64_t allowance) {
    int32_t devices = 0;
    if (__atomic_load_n(&retired_weight, __ATOMIC_RELAXED) <= allowance ||
        gpumem_device_get_count(&devices) != GPUMEM_SUCCESS) { /* forked, or exiting */
        return;
    }
    pthread_mutex_lock(&reclaiming);
    void *idle_context = NULL;
    Hold *next = __atomic_exchange_n(&retired, NULL, __ATOMIC_ACQUIRE);
    while (next != NULL) {
        Hold *hold = next;
        const uint64_t weight = hold->weight;
        const int result =
            hold->context == idle_context ? 0 : gpumem_python_wait_for_device(hold->context);
        next = hold->next;
        if (result >= FIRST_CAPTURE_ERROR && result <= LAST_CAPTURE_ERROR) {
            gpumem_python_retire(hold);
        } else { /* any other error has ended all work */
            idle_context = hold->context;
            drop(hold);
        }
        __atomic_sub_fetch(&retired_weight, weight, __ATOMIC_RELAXED);
    }
    pthread_mutex_unlock(&reclaiming);
}

/* Takes the GIL only if the user has a callback, as a framework may hold its own locks here. */
void gpumem_python_on_pressure(void *token, uint32_t kind, uint64_t size) {
    if (token != NULL) {
        call_python(token, (int32_t)kind, size, NULL);
    }
    gpumem_python_reclaim(0);
}

/* ---- DLPack 1.x ----------------------------------------------------------------------------- */

typedef struct {
    void *data;
    int32_t device_type;
    int32_t device;
    int32_t rank;
    uint8_t type_code;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct Legacy {
    Tensor tensor;
    void *manager;
    void (*deleter)(struct Legacy *self);
} Legacy;

typedef struct Versioned {
    uint32_t major;
    uint32_t minor;
    void *manager;
    void (*deleter)(struct Versioned *self);
    uint64_t flags;
    Tensor tensor;
} Versioned;

typedef struct {
    Hold hold;
    Legacy legacy;
    Versioned versioned;
    int64_t extents[]; /* the shape, then the strides */
} Export;

static const char legacy_name[] = "dltensor";
static const char versioned_name[] = "dltensor_versioned";

static void *open_capsule(void *capsule, const char *name) {
    /* Neither call touches an exception that is on its way. */
    return python.capsule_is_valid(capsule, name) ? python.capsule_get_pointer(capsule, name)
                                                  : NULL;
}

static void delete_legacy(Legacy *self) {
    gpumem_python_retire(self->manager);
}

static void delete_versioned(Versioned *self) {
    gpumem_python_retire(self->manager);
}

/* A consumer renames the capsule. If none has, none has queued work either. */
static void destroy_capsule(void *capsule) {
    const Legacy *legacy = open_capsule(capsule, legacy_name);
    const Versioned *versioned = open_capsule(capsule, versioned_name);
    if (legacy != NULL || versioned != NULL) {
        drop(legacy != NULL ? legacy->manager : versioned->manager);
    }
}

/* Call with the GIL. Takes the buffer's handle, and gives a capsule of a row-major `tensor`. */
void *gpumem_python_export(gpumem_buffer_t buffer, void *context, const Tensor *tensor,
                           int is_versioned, uint64_t flags) {
    const size_t rank = (size_t)tensor->rank;
    Export *made = new_hold(sizeof(Export) + 2 * rank * sizeof(int64_t), buffer, context);
    if (made == NULL) {
        return python.no_memory();
    }
    Tensor kept = *tensor;
    kept.shape = made->extents;
    kept.strides = made->extents + rank;
    uint64_t stride = 1;
    for (size_t axis = rank; axis-- > 0;) {
        kept.shape[axis] = tensor->shape[axis];
        kept.strides[axis] = (int64_t)stride;
        stride *= tensor->shape[axis] > 0 ? (uint64_t)tensor->shape[axis] : 1;
    }
    made->legacy = (Legacy){kept, made, delete_legacy};
    made->versioned = (Versioned){1, 0, made, delete_versioned, flags, kept};
    void *capsule = is_versioned
                        ? python.capsule_new(&made->versioned, versioned_name, destroy_capsule)
                        : python.capsule_new(&made->legacy, legacy_name, destroy_capsule);
    if (capsule == NULL) {
        drop(&made->hold);
    }
    return capsule;
}

/* Call with the GIL. NULL if it is no capsule, is used, or is of an unknown major version. */
const Tensor *gpumem_python_inspect(void *capsule, uint64_t *out_flags) {
    const Legacy *legacy = open_capsule(capsule, legacy_name);
    const Versioned *versioned = open_capsule(capsule, versioned_name);
    *out_flags = 0;
    if (versioned != NULL && versioned->major == 1) {
        *out_flags = versioned->flags;
        return &versioned->tensor;
    }
    return legacy != NULL ? &legacy->tensor : NULL;
}

static void run_legacy_deleter(void *argument) {
    Legacy *legacy = argument;
    if (legacy->deleter != NULL) {
        legacy->deleter(legacy);
    }
}

static void run_versioned_deleter(void *argument) {
    Versioned *versioned = argument;
    if (versioned->deleter != NULL) {
        versioned->deleter(versioned);
    }
}

/* A producer's deleter may take the GIL, so it goes through the gate too. */
static void release_legacy(void *legacy, gpumem_status_t status) {
    (void)status;
    through_gate(run_legacy_deleter, legacy);
}

static void release_versioned(void *versioned, gpumem_status_t status) {
    (void)status;
    through_gate(run_versioned_deleter, versioned);
}

/* Call with the GIL, which makes taking the capsule atomic. On failure it stays unused. */
gpumem_status_t gpumem_python_adopt(void *capsule, gpumem_context_t context, void *address,
                                    size_t size, const gpumem_foreign_options_t *options,
                                    gpumem_buffer_t *out) {
    void *legacy = open_capsule(capsule, legacy_name);
    void *managed = legacy != NULL ? legacy : open_capsule(capsule, versioned_name);
    if (managed == NULL) {
        return GPUMEM_ERROR_INVALID_STATE;
    }
    const gpumem_status_t status =
        gpumem_buffer_adopt(context, address, size, options,
                            legacy != NULL ? release_legacy : release_versioned, managed, out);
    if (status == GPUMEM_SUCCESS) {
        python.capsule_set_name(capsule,
                                legacy != NULL ? "used_dltensor" : "used_dltensor_versioned");
    }
    return status;
}

#pragma GCC visibility pop

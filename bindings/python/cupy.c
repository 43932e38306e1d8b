/*
 * The usual path of CuPy's allocations and frees, which ctypes would make several times slower than
 * CuPy's own pool. It declines anything unusual, which gpumem/cupy/_device_pool.py then handles.
 * Every function here is called with the GIL, unless its comment says otherwise.
 */
#include "gpumem.h"

#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(default)

/* ---- What Python hands over, before any other call ------------------------------------------ */

typedef struct {
    void *(*release_gil)(void);
    void (*take_gil)(void *thread);
    void *(*call)(void *callable);
    const char *(*bytes_as_string)(void *bytes);
    void (*drop_reference)(void *object);
    void *none;
    void *current_label;
    intptr_t (*current_stream)(int device);
} CupyInterpreter;

/* The bytes that stand for a region's scope. Its name follows. */
typedef struct {
    gpumem_region_t region;
    int64_t device; /* whose region that is */
} RegionScope;

typedef struct {
    gpumem_context_t context; /* NULL until Python has started the device */
    int (*stream_is_capturing)(void *stream, int *status);
    uint64_t used_bytes;
    uint64_t limit_bytes; /* on `used_bytes`; 0 means none */
} Account;

typedef void (*FreeWithHooks)(uint64_t size, void *address, int device);

enum { MOST_DEVICES = 256, LEGACY_STREAM = 1 };

static CupyInterpreter interpreter;
static Account accounts[MOST_DEVICES];
static FreeWithHooks free_with_hooks; /* set while any thread has a memory hook */
static void *current_region;          /* a callable, from the first region's scope on */

void gpumem_python_cupy_set_interpreter(const CupyInterpreter *functions) {
    interpreter = *functions;
}

void gpumem_python_cupy_set_hooks(FreeWithHooks function) {
    __atomic_store_n(&free_with_hooks, function, __ATOMIC_RELEASE);
}

void gpumem_python_cupy_set_regions(void *callable) {
    current_region = callable;
}

Account *gpumem_python_cupy_account(int device) {
    return device >= 0 && device < MOST_DEVICES ? &accounts[device] : NULL;
}

/* ---- CuPy's share of a pool. These need no GIL ---------------------------------------------- */

/* Returns 0, and counts nothing, if `size` more would exceed CuPy's limit. */
int gpumem_python_cupy_charge(Account *account, uint64_t size) {
    const uint64_t limit = account->limit_bytes != 0 ? account->limit_bytes : UINT64_MAX;
    uint64_t used = __atomic_load_n(&account->used_bytes, __ATOMIC_RELAXED);
    do {
        if (size > limit || used > limit - size) {
            return 0;
        }
    } while (!__atomic_compare_exchange_n(&account->used_bytes, &used, used + size, 1,
                                          __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return 1;
}

void gpumem_python_cupy_refund(Account *account, uint64_t size) {
    __atomic_sub_fetch(&account->used_bytes, size, __ATOMIC_RELAXED);
}

void gpumem_python_cupy_release(uint64_t size, void *address, int device) {
    gpumem_pointer_free_async(address); /* A fault is CuPy's next call's to report. */
    gpumem_python_cupy_refund(&accounts[device], size);
}

static int is_capturing(const Account *account, intptr_t stream) {
    int status = 0;
    return (uintptr_t)stream > LEGACY_STREAM &&
           account->stream_is_capturing((void *)stream, &status) == 0 && status != 0;
}

static void *allocate(Account *account, size_t size, intptr_t stream, const char *label,
                      gpumem_region_t region) {
    gpumem_pointer_options_t options = {0};
    void *address = NULL;
    if (is_capturing(account, stream) || !gpumem_python_cupy_charge(account, size)) {
        return NULL;
    }
    options.struct_size = sizeof options;
    options.flags = GPUMEM_POINTER_DEVICE_ORDERED;
    options.label = label;
    options.region = region;
    if (gpumem_pointer_alloc_with_options(account->context, size, (void *)stream, &options,
                                          &address) != GPUMEM_SUCCESS) {
        gpumem_python_cupy_refund(account, size);
        return NULL;
    }
    return address;
}

/* Returns 0 if Python must find the region, as the scope began on another device. */
static int find_region(int device, gpumem_region_t *out) {
    RegionScope scope = {NULL, device};
    if (current_region != NULL) {
        void *bytes = interpreter.call(current_region);
        if (bytes == NULL) {
            return 0;
        }
        if (bytes != interpreter.none) {
            memcpy(&scope, interpreter.bytes_as_string(bytes), sizeof scope);
        }
        interpreter.drop_reference(bytes);
    }
    *out = scope.region;
    return scope.device == device;
}

/* ---- The two functions of a CFunctionAllocator. The parameter is the block's size ----------- */

/* Gives NULL to decline. */
void *gpumem_python_cupy_malloc(void *parameter, size_t size, int device) {
    Account *account = gpumem_python_cupy_account(device);
    gpumem_region_t region = NULL;
    (void)parameter;
    if (account == NULL || __atomic_load_n(&account->context, __ATOMIC_ACQUIRE) == NULL ||
        __atomic_load_n(&free_with_hooks, __ATOMIC_RELAXED) != NULL ||
        !find_region(device, &region)) {
        return NULL;
    }
    const intptr_t stream = interpreter.current_stream(device);
    void *label = interpreter.call(interpreter.current_label);
    if (label == NULL) {
        return NULL;
    }
    const char *text = label == interpreter.none ? NULL : interpreter.bytes_as_string(label);
    /* A shortage can wait for a stream, which may be waiting to run a Python function. */
    void *thread = interpreter.release_gil();
    void *address = allocate(account, size, stream, text, region);
    interpreter.take_gil(thread);
    interpreter.drop_reference(label);
    return address;
}

void gpumem_python_cupy_free(void *parameter, void *address, int device) {
    const FreeWithHooks hooked = __atomic_load_n(&free_with_hooks, __ATOMIC_ACQUIRE);
    (hooked != NULL ? hooked : gpumem_python_cupy_release)((uintptr_t)parameter, address, device);
}

#pragma GCC visibility pop

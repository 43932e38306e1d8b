/*
 * Outside work on any number of buffers as one statement, for C and CUDA. Since 1.1.
 * SPDX-License-Identifier: MIT
 */
#ifndef GPUMEM_USE_H
#define GPUMEM_USE_H

#include <gpumem.h>

/* Evaluates the last argument, such as a launch or `result = cublasSaxpy(...)`, between
 * gpumem_use_begin and gpumem_use_end, and gives their status. If the first fails, the work is not
 * evaluated. `uses` is an array of gpumem_use_t, whose addresses the work reads. `uses` and
 * `stream` are evaluated twice. The work must not throw: gpumem.hpp has forms for that. */
#define GPUMEM_USE(uses, stream, ...)                                                              \
    (gpumem_use_begin((uses), GPUMEM_USE_COUNT(uses), (stream)) == GPUMEM_SUCCESS                  \
         ? ((void)(__VA_ARGS__), gpumem_use_end((uses), GPUMEM_USE_COUNT(uses), (stream)))         \
         : gpumem_use_last_status())

/* The rest serves GPUMEM_USE alone. A pointer in place of the array does not compile. */
#define GPUMEM_USE_COUNT(uses)                                                                     \
    (sizeof(uses) / sizeof(gpumem_use_t) *                                                         \
     sizeof(char[sizeof(uses) >= sizeof(gpumem_use_t) ? 1 : -1]))

static inline gpumem_status_t gpumem_use_last_status(void) {
    gpumem_error_info_t info = {sizeof info, GPUMEM_ERROR_INTERNAL, 0, 0, 0};
    gpumem_last_error_get(&info);
    return info.status;
}

#endif /* GPUMEM_USE_H */

#include "sweep/watcher.h"

#include "sweep/subject.h"

#include <dlfcn.h>

#include <mutex>
#include <string_view>

namespace gpumem::sweep {
namespace {

enum FunctionIndex : std::size_t {
#define GPUMEM_FUNCTION(result, name, parameters, arguments) index_of_##name,
#include "functions.inc"
#undef GPUMEM_FUNCTION
    function_count
};

constexpr std::array<const char *, function_count> watched_names{
#define GPUMEM_FUNCTION(result, name, parameters, arguments) #name,
#include "functions.inc"
#undef GPUMEM_FUNCTION
};

std::array<void *, function_count> real_functions{};

#define GPUMEM_REAL(name) reinterpret_cast<decltype(&name)>(real_functions[index_of_##name])

struct Held {
    void *value; // a handle, or the address of a pointer
    FunctionIndex free;
    bool is_freed;
};

// Never destroyed, since subjects free handles in exit handlers.
std::mutex held_mutex;
std::array<Held, 512> held;
std::size_t held_count = 0;
std::atomic<int> failed_calls{0};
std::atomic<int> callback_count{0};

void note_made(void *value, FunctionIndex free) {
    const std::lock_guard lock(held_mutex);
    held.at(held_count++) = {value, free, false};
}

void note_freed(void *value) {
    const std::lock_guard lock(held_mutex);
    for (std::size_t index = 0; index < held_count; ++index) {
        held[index].is_freed |= held[index].value == value;
    }
}

void check_failure(FunctionIndex function, gpumem_status_t status) {
    const std::string_view name = watched_names[function];
    failed_calls += plan().has_struck ? 1 : 0;
    gpumem_error_info_t detail{.struct_size = sizeof detail};
    GPUMEM_REAL(gpumem_last_error_get)(&detail);
    const char *message = GPUMEM_REAL(gpumem_last_error_message)();
    const bool has_message = detail.status == status && *message != '\0';
    if (status == GPUMEM_ERROR_INTERNAL || !(has_message || name.ends_with("_free_async") ||
                                             name.starts_with("gpumem_pointer_free"))) {
        complain("%s gave %s, and the last error is \"%s\"", watched_names[function],
                 GPUMEM_REAL(gpumem_status_name)(status), message);
    }
}

struct Call {
    FunctionIndex function;
    gpumem_status_t status;

    bool is_free() const {
        const std::string_view name = watched_names[function];
        return name.ends_with("_free") || name.ends_with("_free_async") ||
               name.starts_with("gpumem_pointer_free");
    }

    void note_output(void *value, FunctionIndex free) const {
        if (value != nullptr && status != GPUMEM_SUCCESS) {
            complain("%s failed, and left an output set", watched_names[function]);
        } else if (value != nullptr) {
            note_made(value, free);
        }
    }

    void note_input(void *value) const {
        if (is_free() || (function == index_of_gpumem_buffer_detach && status == GPUMEM_SUCCESS)) {
            note_freed(value);
        }
    }

#define GPUMEM_HANDLE(type)                                                                        \
    void note(gpumem_##type##_t handle) const {                                                    \
        note_input(handle);                                                                        \
    }                                                                                              \
    void note(gpumem_##type##_t *out) const {                                                      \
        note_output(*out, index_of_gpumem_##type##_free);                                          \
    }
    GPUMEM_HANDLE(context)
    GPUMEM_HANDLE(stream)
    GPUMEM_HANDLE(event)
    GPUMEM_HANDLE(buffer)
    GPUMEM_HANDLE(module)
    GPUMEM_HANDLE(kernel)
    GPUMEM_HANDLE(graph)
    GPUMEM_HANDLE(heap)
    GPUMEM_HANDLE(region)
    GPUMEM_HANDLE(private_pool)
    GPUMEM_HANDLE(state)
#undef GPUMEM_HANDLE

    void note(void *address) const {
        note_input(address);
    }
    void note(void **out) const {
        if (function == index_of_gpumem_pointer_alloc ||
            function == index_of_gpumem_pointer_alloc_with_options ||
            function == index_of_gpumem_private_pool_alloc ||
            function == index_of_gpumem_private_pool_alloc_with_options) {
            note_output(*out, index_of_gpumem_pointer_free_async);
        }
    }
    void note(gpumem_callback_t callback) const {
        callback_count += callback != nullptr && status == GPUMEM_SUCCESS ? 1 : 0;
    }
    template <typename Other>
    void note(Other) const {}
};

void note_reached(FunctionIndex function) {
    if (is_armed()) {
        plan().reached_functions[function].store(true, std::memory_order_relaxed);
    }
}

template <typename Result>
struct Watched {
    FunctionIndex function;

    template <typename... Arguments>
    Result operator()(Arguments... arguments) const {
        note_reached(function);
        const Result result =
            reinterpret_cast<Result (*)(Arguments...)>(real_functions[function])(arguments...);
        end_outage();
        if constexpr (std::is_same_v<Result, gpumem_status_t>) {
            if (result != GPUMEM_SUCCESS && function != index_of_gpumem_status_is_fatal) {
                check_failure(function, result);
            }
            (Call{function, result}.note(arguments), ...);
        }
        return result;
    }
};

} // namespace

std::span<const char *const> function_names() {
    return watched_names;
}

void watch_functions() {
    void *library = dlopen(GPUMEM_BUILD_FOLDER "/src/libgpumem.so.1", RTLD_NOW);
    CHECK(library != nullptr);
    for (std::size_t index = 0; index < function_count; ++index) {
        real_functions[index] = dlsym(library, watched_names[index]);
    }
}

void free_leftovers() {
    for (std::size_t index = 0; index < held_count; ++index) {
        if (!held[index].is_freed) {
            Watched<gpumem_status_t>{held[index].free}(held[index].value);
        }
    }
}

void check_that_frees_consumed() {
    for (std::size_t index = 0; index < held_count; ++index) {
        const Held &one = held[index];
        const auto free = reinterpret_cast<gpumem_status_t (*)(void *)>(real_functions[one.free]);
        const gpumem_status_t status = free(one.value);
        if (status != GPUMEM_ERROR_INVALID_HANDLE && status != GPUMEM_ERROR_NOT_FOUND) {
            complain("a free left something for a second %s", watched_names[one.free]);
        }
    }
}

int failed_calls_since_strike() {
    return failed_calls;
}

int accepted_callbacks() {
    return callback_count;
}

} // namespace gpumem::sweep

#define GPUMEM_FUNCTION(result, name, parameters, arguments)                                       \
    result name parameters {                                                                       \
        return gpumem::sweep::Watched<result>{gpumem::sweep::index_of_##name} arguments;           \
    }
#include "functions.inc"
#undef GPUMEM_FUNCTION

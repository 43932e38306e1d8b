// One thread's dice, and its way into gpumem: each call is logged and its status judged.
// Catch2 serves one thread only, so a failure is an exception.
#pragma once

#include "gpumem.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

namespace gpumem::testing::model {

// Ends an operation whose call reported the fault that the program caused.
struct Faulted {};

class Caller {
public:
    Caller(std::uint64_t seed, const std::atomic<bool> &fault_is_queued)
        : fault_is_queued_(fault_is_queued), dice_(seed) {}

    std::uint64_t any() { return dice_(); }
    std::size_t below(std::size_t bound) { return any() % bound; }
    std::size_t up_to(std::size_t most) { return below(most + 1); }
    bool one_in(std::size_t chances) { return below(chances) == 0; }
    // From 1 to `most`, and each power of two is about as likely as the next.
    std::size_t size_up_to(std::size_t most);
    std::vector<std::uint8_t> random_bytes(std::size_t size);
    template <typename List>
    auto &one_of(List &list) {
        return list[below(list.size())];
    }

    void begin_operation(const char *name);

    template <typename... Parameters>
    gpumem_status_t call(const char *name, gpumem_status_t (*function)(Parameters...),
                         std::type_identity_t<Parameters>... arguments) {
        Entry &entry = log_[calls++ % log_.size()];
        entry = {operations, operation_, name, {as_number(arguments)...}, sizeof...(arguments)};
        entry.status = function(arguments...);
        if (entry.status == GPUMEM_SUCCESS) {
            succeeded.insert(name);
        }
        return entry.status;
    }

    // Throws Faulted for the program's own fault, and passes any other status on.
    gpumem_status_t unless_faulted(gpumem_status_t status);
    void require_status(gpumem_status_t status, gpumem_status_t expected) const;
    void require(bool holds, const char *promise) const;
    [[noreturn]] void fail(const std::string &reason) const;

    // Frees in either form. The handle must be consumed, even by a free that reports the fault.
    template <typename Handle>
    void free_handle(const char *blocking_name, gpumem_status_t (*blocking)(Handle),
                     const char *async_name, gpumem_status_t (*async)(Handle), Handle handle) {
        judge_free(one_in(3) ? call(blocking_name, blocking, handle)
                             : call(async_name, async, handle));
        if (handle != nullptr && (one_in(16) || fault_is_queued_)) {
            require_status(call(blocking_name, blocking, handle), GPUMEM_ERROR_INVALID_HANDLE);
        }
        if (handle != nullptr) {
            one_of(stale_handles) = handle;
        }
    }
    void judge_free(gpumem_status_t status);

    std::string last_calls() const;

    std::uint64_t operations = 0;
    std::uint64_t calls = 0;
    std::set<const char *> succeeded; // the functions' names
    std::array<void *, 16> stale_handles{};
    bool has_seen_fault = false;

private:
    static constexpr gpumem_status_t unfinished = -1;
    struct Entry {
        std::uint64_t step = 0;
        const char *operation = nullptr;
        const char *function = nullptr;
        std::array<std::uint64_t, 8> arguments{};
        std::size_t argument_count = 0;
        gpumem_status_t status = unfinished;
    };

    template <typename Type>
    static std::uint64_t as_number(Type argument) {
        if constexpr (std::is_pointer_v<Type>) {
            return reinterpret_cast<std::uintptr_t>(argument);
        } else {
            return argument;
        }
    }

    const std::atomic<bool> &fault_is_queued_;
    std::mt19937_64 dice_;
    const char *operation_ = "set up";
    std::array<Entry, 48> log_{};
};

} // namespace gpumem::testing::model

// These use the `actor` in scope.
#define CALL(function, ...) actor.call(#function, function, __VA_ARGS__)
#define ATTEMPT(function, ...) actor.unless_faulted(CALL(function, __VA_ARGS__))
#define MUST(function, ...) actor.require_status(ATTEMPT(function, __VA_ARGS__), GPUMEM_SUCCESS)
#define MUST_REFUSE(status, function, ...)                                                         \
    actor.require_status(ATTEMPT(function, __VA_ARGS__), status)
// For the functions that work after a fault.
#define MUST_ALWAYS(function, ...) actor.require_status(CALL(function, __VA_ARGS__), GPUMEM_SUCCESS)
#define FREE(noun, handle)                                                                         \
    actor.free_handle("gpumem_" #noun "_free", gpumem_##noun##_free,                               \
                      "gpumem_" #noun "_free_async", gpumem_##noun##_free_async, handle)

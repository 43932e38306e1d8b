// One-line ways to make and inspect gpumem objects. Each stops the test if its call fails.
#pragma once

#include "support/assertions.h"
#include "support/owned.h"

#include <array>

struct CUstream_st;

namespace gpumem::testing {

constexpr std::size_t KiB = 1024;
constexpr std::size_t MiB = 1024 * KiB;
constexpr std::size_t GiB = 1024 * MiB;
constexpr std::uint64_t millisecond = 1'000'000;

constexpr std::array<std::uint32_t, 3> memory_kinds{GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED,
                                                    GPUMEM_MEMORY_MANAGED};

// A zeroed struct with its `struct_size` set.
template <typename Struct>
Struct sized() {
    Struct result{};
    result.struct_size = sizeof result;
    return result;
}

// A `limit_bytes` of 0 is the default limit.
Context make_context(std::uint64_t limit_bytes = 0, std::int32_t device = 0);
Stream make_stream(gpumem_context_t context);
Event make_event(gpumem_context_t context, std::uint32_t flags = 0);
Buffer make_buffer(gpumem_context_t context, std::size_t size,
                   std::uint32_t kind = GPUMEM_MEMORY_DEVICE, gpumem_stream_t stream = nullptr);
Buffer make_buffer(gpumem_context_t context, const Bytes &contents,
                   std::uint32_t kind = GPUMEM_MEMORY_DEVICE);
Buffer make_slice(gpumem_buffer_t buffer, std::size_t offset, std::size_t size);
Buffer borrow(gpumem_context_t context, void *address, std::size_t size, std::uint32_t flags = 0);

gpumem_buffer_info_t info_of(gpumem_buffer_t buffer);
gpumem_pool_stats_t stats_of(gpumem_context_t context, std::uint32_t kind = GPUMEM_MEMORY_DEVICE);
gpumem_device_info_t device_info(std::int32_t device = 0);
gpumem_error_info_t last_error();
CUstream_st *raw_stream_of(gpumem_stream_t stream);

// These wait for the buffer's work.
void *address_of(gpumem_buffer_t buffer);
Bytes bytes_of(gpumem_buffer_t buffer);
Words words_of(gpumem_buffer_t buffer);

// The words with repeats dropped, and cut short if many remain: {7, 7, 0, 0, 7} gives {7, 0, 7}.
Words runs(const Words &words);
Words runs(gpumem_buffer_t buffer);

// Bytes with no short period, so that a copy to the wrong offset shows.
Bytes noise(std::size_t size, unsigned seed = 1);

// Empties the process's queue of deferred errors.
struct DeferredError {
    gpumem_status_t status;
    std::string message;
};
std::vector<DeferredError> take_deferred_errors();

} // namespace gpumem::testing

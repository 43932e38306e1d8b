#include "support/objects.h"

#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <cstdlib>

namespace gpumem::testing {
namespace {

// By default a GPU spreads streams over 8 hardware queues, where unrelated work can block.
[[maybe_unused]] const int more_queues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

// A GPU takes a large part of a second to start its primary context, so tests that share a process
// share one start.
void keep_primary_context() {
    static CUcontext kept = nullptr;
    if (kept == nullptr && !on_simulator() && !is_isolated()) {
        REQUIRE_CUDA(cuda().cuDevicePrimaryCtxRetain(&kept, 0));
    }
}

} // namespace

Context make_context(std::uint64_t limit_bytes, std::int32_t device) {
    keep_primary_context();
    auto options = sized<gpumem_context_options_t>();
    options.device = device;
    options.limit_bytes = limit_bytes;
    Context context;
    REQUIRE_OK(gpumem_context_create(&options, context.out()));
    return context;
}

Stream make_stream(gpumem_context_t context) {
    Stream stream;
    REQUIRE_OK(gpumem_stream_create(context, nullptr, stream.out()));
    return stream;
}

Event make_event(gpumem_context_t context, std::uint32_t flags) {
    auto options = sized<gpumem_event_options_t>();
    options.flags = flags;
    Event event;
    REQUIRE_OK(gpumem_event_create(context, &options, event.out()));
    return event;
}

Buffer make_buffer(gpumem_context_t context, std::size_t size, std::uint32_t kind,
                   gpumem_stream_t stream) {
    auto options = sized<gpumem_buffer_options_t>();
    options.kind = kind;
    options.stream = stream;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
    return buffer;
}

Buffer make_buffer(gpumem_context_t context, const Bytes &contents, std::uint32_t kind) {
    auto options = sized<gpumem_buffer_options_t>();
    options.kind = kind;
    Buffer buffer;
    REQUIRE_OK(
        gpumem_buffer_from_host(context, contents.data(), contents.size(), &options, buffer.out()));
    return buffer;
}

Buffer make_slice(gpumem_buffer_t buffer, std::size_t offset, std::size_t size) {
    Buffer slice;
    REQUIRE_OK(gpumem_buffer_slice(buffer, offset, size, slice.out()));
    return slice;
}

Buffer borrow(gpumem_context_t context, void *address, std::size_t size, std::uint32_t flags) {
    auto options = sized<gpumem_foreign_options_t>();
    options.flags = flags;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_borrow(context, address, size, &options, buffer.out()));
    return buffer;
}

gpumem_buffer_info_t info_of(gpumem_buffer_t buffer) {
    auto info = sized<gpumem_buffer_info_t>();
    REQUIRE_OK(gpumem_buffer_get_info(buffer, &info));
    return info;
}

gpumem_pool_stats_t stats_of(gpumem_context_t context, std::uint32_t kind) {
    auto stats = sized<gpumem_pool_stats_t>();
    REQUIRE_OK(gpumem_context_get_stats(context, kind, &stats));
    return stats;
}

gpumem_device_info_t device_info(std::int32_t device) {
    auto info = sized<gpumem_device_info_t>();
    REQUIRE_OK(gpumem_device_get_info(device, &info));
    return info;
}

gpumem_error_info_t last_error() {
    auto info = sized<gpumem_error_info_t>();
    REQUIRE_OK(gpumem_last_error_get(&info));
    return info;
}

CUstream raw_stream_of(gpumem_stream_t stream) {
    auto info = sized<gpumem_stream_info_t>();
    REQUIRE_OK(gpumem_stream_get_info(stream, &info));
    return static_cast<CUstream>(info.raw);
}

void *address_of(gpumem_buffer_t buffer) {
    void *address = nullptr;
    REQUIRE_OK(gpumem_buffer_get_address(buffer, &address));
    return address;
}

Bytes bytes_of(gpumem_buffer_t buffer) {
    Bytes bytes(info_of(buffer).size);
    REQUIRE_OK(gpumem_buffer_read(buffer, 0, bytes.data(), bytes.size()));
    return bytes;
}

Words words_of(gpumem_buffer_t buffer) {
    Words words(info_of(buffer).size / sizeof(std::uint32_t));
    REQUIRE_OK(gpumem_buffer_read(buffer, 0, words.data(), words.size() * sizeof(std::uint32_t)));
    return words;
}

Words runs(const Words &words) {
    constexpr std::size_t most_shown = 32;
    Words result;
    for (const std::uint32_t word : words) {
        if (result.size() < most_shown && (result.empty() || result.back() != word)) {
            result.push_back(word);
        }
    }
    return result;
}

Words runs(gpumem_buffer_t buffer) {
    return runs(words_of(buffer));
}

Bytes noise(std::size_t size, unsigned seed) {
    Bytes bytes(size);
    std::uint32_t state = seed;
    for (std::uint8_t &byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = state >> 24;
    }
    return bytes;
}

std::vector<DeferredError> take_deferred_errors() {
    std::vector<DeferredError> errors;
    while (true) {
        std::array<char, 1024> message{};
        auto info = sized<gpumem_error_info_t>();
        REQUIRE_OK(gpumem_deferred_error_take(message.data(), message.size(), &info));
        if (info.status == GPUMEM_SUCCESS) {
            return errors;
        }
        errors.push_back({info.status, message.data()});
        expect(errors.size() < 1000, "the deferred errors never run out", OnFailure::stop);
    }
}

} // namespace gpumem::testing

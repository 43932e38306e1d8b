// Buffers on their own: round trips, refusals, sizes and alignments.
#include "sweep/steps.h"

#include <cstring>

namespace gpumem::sweep {
namespace {

void round_trips() {
    gpumem_context_t context = make_context();
    check_words(make_buffer(context, few_bytes, {.flags = GPUMEM_BUFFER_ZEROED}), 0);
    check_words(make_words(context, 1), 1);
    gpumem_buffer_t buffer = make_buffer(context, 2 * few_bytes);
    gpumem_buffer_t first = nullptr;
    gpumem_buffer_t second = nullptr;
    MUST(gpumem_buffer_slice(buffer, 0, few_bytes, &first));
    MUST(gpumem_buffer_slice(buffer, few_bytes, few_bytes, &second));
    MUST(gpumem_buffer_write(first, 0, Words(few_words, 2).data(), few_bytes));
    MUST(gpumem_buffer_copy(second, first));
    MUST(gpumem_buffer_write_async(first, 0, Words(few_words, 3).data(), few_bytes, nullptr));
    check_words(second, 2);
    MUST(gpumem_buffer_copy_async(second, first, nullptr));
    check_words(buffer, 3, few_bytes);
    finish();
}

void refuse_wrong_sizes() {
    gpumem_context_t context = make_context();
    gpumem_buffer_t buffer = make_words(context, 1);
    gpumem_buffer_t larger = make_buffer(context, 2 * few_bytes);
    Words words(2 * few_words, 2);
    const std::size_t size = few_bytes + 1;
    constexpr gpumem_status_t out_of_range = GPUMEM_ERROR_OUT_OF_RANGE;
    EXPECT(gpumem_buffer_write(buffer, 0, words.data(), size), out_of_range);
    EXPECT(gpumem_buffer_write_async(buffer, 0, words.data(), size, nullptr), out_of_range);
    EXPECT(gpumem_buffer_read(buffer, 0, words.data(), size), out_of_range);
    EXPECT(gpumem_buffer_copy(buffer, larger), GPUMEM_ERROR_SIZE_MISMATCH);
    EXPECT(gpumem_buffer_copy_async(buffer, larger, nullptr), GPUMEM_ERROR_SIZE_MISMATCH);
    EXPECT(gpumem_buffer_copy_range(buffer, 0, larger, 0, size), out_of_range);
    EXPECT(gpumem_buffer_copy_range_async(buffer, 0, larger, 0, size, nullptr), out_of_range);
    gpumem_buffer_t refused = nullptr;
    EXPECT(gpumem_buffer_alloc_array(context, SIZE_MAX / 2, 4, nullptr, &refused), out_of_range);
    CHECK(words.front() == 2);
    check_words(buffer, 1);
    finish();
}

void empty_buffers_and_raw_parts() {
    gpumem_context_t context = make_context();
    gpumem_buffer_t empty = nullptr;
    MUST(gpumem_buffer_alloc_array(context, 5, 0, nullptr, &empty));
    MUST(gpumem_buffer_write(empty, 0, nullptr, 0));
    MUST(gpumem_buffer_read(empty, 0, nullptr, 0));
    MUST(gpumem_buffer_copy(empty, make_buffer(context, 0)));
    gpumem_buffer_t full = make_words(context, 1);
    for (const auto &[buffer, size] : {std::pair(&empty, 0UL), std::pair(&full, few_bytes)}) {
        void *address = nullptr;
        MUST(gpumem_buffer_detach(*buffer, &address));
        if (!gave(gpumem_buffer_attach(address, size, buffer), GPUMEM_SUCCESS, "attach")) {
            disarm(); // Nothing else can give the memory back.
            CHECK(gpumem_buffer_attach(address, size, buffer) == GPUMEM_SUCCESS);
        }
    }
    check_words(full, 1);
    finish();
}

void drop_with_a_download_queued() {
    gpumem_context_t context = make_context();
    gpumem_buffer_t source = make_words(context, 1);
    gpumem_buffer_t pinned = make_buffer(context, few_bytes, {.kind = GPUMEM_MEMORY_PINNED});
    MUST(gpumem_buffer_copy_async(pinned, source, make_stream(context)));
    FREE(gpumem_buffer_free_async(source));
    make_words(context, 2);
    check_words(pinned, 1);
    finish();
}

void take_most_of_the_device() {
    gpumem_context_t context = make_context();
    std::uint64_t free_bytes = 0;
    std::uint64_t total_bytes = 0;
    MUST(gpumem_context_get_device_memory(context, &free_bytes, &total_bytes));
    const std::size_t size = total_bytes / 4 * 3;
    gpumem_buffer_t buffer = make_buffer(context, size);
    fill_words(buffer, 1, nullptr, size - few_bytes);
    check_words(buffer, 1, size - few_bytes);
    finish();
}

void pin_an_odd_size() {
    gpumem_context_t context = make_context();
    make_buffer(context, 8 * mebibyte + mebibyte / 2, {.kind = GPUMEM_MEMORY_PINNED});
    gpumem_pool_stats_t stats{.struct_size = sizeof stats};
    MUST(gpumem_context_get_stats(context, GPUMEM_MEMORY_PINNED, &stats));
    CHECK(stats.live_blocks == 1 && (stats.reserved_bytes < 16 * mebibyte || plan().has_struck));
    finish();
}

void align_each_kind() {
    gpumem_context_t context = make_context();
    for (const std::uint32_t kind :
         {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED, GPUMEM_MEMORY_MANAGED}) {
        for (const std::size_t alignment : {std::size_t{16}, 2 * mebibyte}) {
            gpumem_buffer_t buffer =
                make_buffer(context, 333, {.kind = kind, .alignment = alignment});
            void *address = nullptr;
            MUST(gpumem_buffer_get_address(buffer, &address));
            CHECK(reinterpret_cast<std::uintptr_t>(address) % alignment == 0);
        }
    }
    const gpumem_buffer_options_t odd{.struct_size = sizeof odd, .alignment = 3};
    gpumem_buffer_t refused = nullptr;
    EXPECT(gpumem_buffer_alloc(context, 1, &odd, &refused), GPUMEM_ERROR_INVALID_ARGUMENT);
    finish();
}

void ask_for_facts() {
    CHECK(gpumem_version() >= 10000 && std::strlen(gpumem_version_string()) >= 5);
    CHECK(gpumem_status_is_fatal(GPUMEM_SUCCESS) == 0);
    CHECK(std::strcmp(gpumem_status_name(GPUMEM_SUCCESS), "GPUMEM_SUCCESS") == 0);
    std::uint64_t size = 0;
    EXPECT(gpumem_size_parse("some", 0, &size), GPUMEM_ERROR_INVALID_ARGUMENT);
    MUST(gpumem_size_parse("2 MiB", 0, &size));
    CHECK(size == 2 * mebibyte);

    gpumem_driver_info_t driver{.struct_size = sizeof driver};
    gpumem_device_info_t device{.struct_size = sizeof device};
    std::int32_t count = 0;
    std::int32_t warp = 0;
    MUST(gpumem_driver_get_info(&driver));
    MUST(gpumem_device_get_count(&count));
    MUST(gpumem_device_get_info(0, &device));
    MUST(gpumem_device_get_attribute(0, CU_DEVICE_ATTRIBUTE_WARP_SIZE, &warp));
    CHECK(driver.version >= 12000 && count == 1 && device.compute_major == 9 && warp == 32);

    gpumem_context_t context = make_context({.flags = GPUMEM_CONTEXT_SHARED});
    gpumem_context_t same = make_context({.flags = GPUMEM_CONTEXT_SHARED});
    gpumem_buffer_t buffer = make_buffer(context, 100, {.label = "a label of some length"});
    gpumem_context_info_t about_context{.struct_size = sizeof about_context};
    gpumem_buffer_info_t about_buffer{.struct_size = sizeof about_buffer};
    MUST(gpumem_context_get_info(context, &about_context));
    MUST(gpumem_buffer_get_info(buffer, &about_buffer));
    MUST(gpumem_context_reset_peaks(context));
    const auto add_size = [](void *sum, const gpumem_block_info_t *block) {
        *static_cast<std::size_t *>(sum) += block->size;
    };
    std::size_t live_bytes = 0;
    MUST(gpumem_context_snapshot(same, GPUMEM_MEMORY_DEVICE, add_size, &live_bytes));
    CHECK(about_context.raw != nullptr && about_buffer.size == 100 && live_bytes == 100);

    FREE(gpumem_buffer_free(buffer));
    CHECK(gpumem_buffer_free_async(buffer) != GPUMEM_SUCCESS);
    gpumem_error_info_t error{.struct_size = sizeof error};
    MUST(gpumem_last_error_get(&error));
    MUST(gpumem_deferred_error_take(nullptr, 0, &error));
    CHECK(error.status != GPUMEM_SUCCESS);
    finish();
}

} // namespace

Subjects basic_subjects() {
    return {
        {"basics", "round-trips", round_trips},
        {"basics", "refuse-wrong-sizes", refuse_wrong_sizes},
        {"basics", "empty-buffers-and-raw-parts", empty_buffers_and_raw_parts},
        {"basics", "drop-with-a-download-queued", drop_with_a_download_queued},
        {"basics", "take-most-of-the-device", take_most_of_the_device, {"GPUMEM_SIM_BYTES=16MiB"}},
        {"basics", "pin-an-odd-size", pin_an_odd_size},
        {"basics", "align-each-kind", align_each_kind},
        {"basics", "ask-for-facts", ask_for_facts},
        {"modes", "slabs", drop_with_a_download_queued, {"GPUMEM_POOL=slabs"}},
        {"modes", "debug-mode", drop_with_a_download_queued, {"GPUMEM_DEBUG=1"}},
        {"modes",
         "serial-mode-on-slabs",
         refuse_wrong_sizes,
         {"GPUMEM_DEBUG=serial", "GPUMEM_POOL=slabs"}},
        {"modes", "tracing", drop_with_a_download_queued, {"GPUMEM_TRACE=/dev/null"}},
    };
}

} // namespace gpumem::sweep

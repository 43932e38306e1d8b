// What the tests of regions share.
#pragma once

#include "support/pools.h"

namespace gpumem::testing {

inline gpumem_buffer_options_t options_in(gpumem_region_t region, gpumem_stream_t stream = nullptr,
                                          const char *label = nullptr) {
    auto options = sized<gpumem_buffer_options_t>();
    options.region = region;
    options.stream = stream;
    options.label = label;
    return options;
}

inline Buffer buffer_in(gpumem_context_t context, const gpumem_buffer_options_t &options,
                        std::size_t size) {
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
    return buffer;
}

inline Buffer buffer_in(gpumem_context_t context, gpumem_region_t region, const Bytes &contents) {
    Buffer buffer = buffer_in(context, options_in(region), contents.size());
    REQUIRE_OK(gpumem_buffer_write(buffer, 0, contents.data(), contents.size()));
    return buffer;
}

inline gpumem_status_t allocate_pointer_in(gpumem_context_t context, gpumem_region_t region,
                                           std::size_t size, void **out) {
    const gpumem_pointer_options_t options{sizeof options, GPUMEM_POINTER_DEVICE_ORDERED, nullptr,
                                           0, region};
    return gpumem_pointer_alloc_with_options(context, size, nullptr, &options, out);
}

inline gpumem_region_info_t region_info(gpumem_region_t region) {
    auto info = sized<gpumem_region_info_t>();
    REQUIRE_OK(gpumem_region_get_info(region, &info));
    return info;
}

inline gpumem_status_t pause_saving(gpumem_region_t region) {
    return gpumem_region_pause(region, nullptr);
}

inline gpumem_status_t pause_discarding(gpumem_region_t region) {
    const gpumem_pause_options_t options{sizeof options, GPUMEM_PAUSE_DISCARD};
    return gpumem_region_pause(region, &options);
}

inline gpumem_status_t resume(gpumem_region_t region, std::uint32_t flags = 0) {
    const gpumem_resume_options_t options{sizeof options, flags};
    return gpumem_region_resume(region, &options);
}

} // namespace gpumem::testing

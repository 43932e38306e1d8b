// Linked over gpumem_buffer_alloc. It hands out slices of one buffer, each starting
// OVERLAP_STRIDE bytes after the last, so that larger blocks overlap as a broken pool's would.
#include <gpumem.h>

#include <cstdlib>

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's --wrap chooses this name
extern "C" gpumem_status_t __wrap_gpumem_buffer_alloc(gpumem_context_t context, size_t size,
                                                      const gpumem_buffer_options_t *options,
                                                      gpumem_buffer_t *out) {
    constexpr size_t arena_bytes = 4096;
    static gpumem_buffer_t arena = nullptr;
    static size_t next_offset = 0;
    if (arena == nullptr) {
        const gpumem_status_t status =
            gpumem_buffer_alloc_array(context, arena_bytes, 1, options, &arena);
        if (status != GPUMEM_SUCCESS) {
            return status;
        }
    }
    const size_t offset = next_offset;
    if (const char *stride = std::getenv("OVERLAP_STRIDE")) {
        next_offset += std::strtoull(stride, nullptr, 10);
    }
    return gpumem_buffer_slice(arena, offset, size, out);
}

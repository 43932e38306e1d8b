#include "sim/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace gpumem::sim {
namespace {

constexpr std::uint64_t pinned_capacity = 128 * gibibyte;

// Offsets are never reused. There are enough, and pages that are made and mapped one after another
// then merge into one of the few mappings that vm.max_map_count allows.
struct File {
    int descriptor = -1;
    std::uint64_t used = 0;
    std::uint64_t size = 0;
};

File file;

std::uint64_t take_offset(std::uint64_t size) {
    if (file.descriptor < 0) {
        file.descriptor = memfd_create("gpumem-sim-memory", MFD_CLOEXEC);
        require(file.descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    }
    const std::uint64_t end = file.used + round_up(size, host_page_size());
    if (end > file.size) {
        const std::uint64_t grown = round_up(end, gibibyte);
        require(ftruncate(file.descriptor, static_cast<off_t>(grown)) == 0,
                CUDA_ERROR_OUT_OF_MEMORY);
        file.size = grown;
    }
    return std::exchange(file.used, end);
}

} // namespace

Pages::Pages(Device *device, std::uint64_t size, std::uint64_t padding)
    : device_(device), size_(size + padding) {
    std::uint64_t &used =
        device != nullptr ? device->counts.device_bytes : host_counts().pinned_bytes;
    const std::uint64_t capacity = device != nullptr ? settings().device_bytes : pinned_capacity;
    require(used <= capacity && size <= capacity - used, CUDA_ERROR_OUT_OF_MEMORY);
    offset_ = take_offset(size_);
    charge_ = Counted(used, size);
}

Pages::~Pages() {
    fallocate(file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset_), static_cast<off_t>(round_up(size_, host_page_size())));
}

void Pages::map_at(Address address, int protection) const {
    require(mmap(to_pointer(address), size_, protection, MAP_SHARED | MAP_FIXED, file.descriptor,
                 static_cast<off_t>(offset_)) != MAP_FAILED,
            CUDA_ERROR_OUT_OF_MEMORY);
}

std::uint64_t host_page_size() {
    return static_cast<std::uint64_t>(getpagesize());
}

void zero_sparsely(Address address, std::uint64_t size) {
    const Address end = address + size;
    const Address first_page = round_up(address, host_page_size());
    const Address last_page = end - end % host_page_size();
    if (first_page < last_page &&
        madvise(to_pointer(first_page), last_page - first_page, MADV_REMOVE) == 0) {
        std::memset(to_pointer(address), 0, first_page - address);
        std::memset(to_pointer(last_page), 0, end - last_page);
    } else {
        std::memset(to_pointer(address), 0, size);
    }
}

} // namespace gpumem::sim

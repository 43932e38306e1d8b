#include "base/address_space.h"

#include "base/descriptor.h"

#include <array>
#include <charconv>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

namespace gpumem {
namespace {

/// 0 if /proc does not say. It allocates nothing, as the limit may have been reached.
uint64_t addresses_in_use() noexcept {
    const Descriptor file(::open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
    std::array<char, 32> start{};
    uint64_t pages = 0;
    if (file && ::read(file.get(), start.data(), start.size()) > 0) {
        std::from_chars(start.data(), start.data() + start.size(), pages);
    }
    return pages * static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

} // namespace

uint64_t address_allowance() noexcept {
    constexpr uint64_t shares = 16;
    rlimit limit{};
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return UINT64_MAX;
    }
    const uint64_t used = addresses_in_use();
    return used < limit.rlim_cur ? (limit.rlim_cur - used) / shares : 0;
}

} // namespace gpumem

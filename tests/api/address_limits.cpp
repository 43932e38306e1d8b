// A process whose addresses are limited, as by `ulimit -v`.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"

#include <fstream>
#include <sys/resource.h>
#include <unistd.h>

using namespace gpumem::testing;

namespace {

std::uint64_t addresses_in_use() {
    std::uint64_t pages = 0;
    REQUIRE(std::ifstream("/proc/self/statm") >> pages);
    return pages * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
}

// Leaves the process `room` more addresses, and gives how many it has in use.
std::uint64_t limit_addresses(std::uint64_t room) {
    rlimit limit{};
    REQUIRE(getrlimit(RLIMIT_AS, &limit) == 0);
    const std::uint64_t used = addresses_in_use();
    limit.rlim_cur = used + room;
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    return used;
}

} // namespace

TEST_CASE("small buffers leave the host most of a limited address space") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        const std::uint64_t before = limit_addresses(128 * GiB);
        const std::array buffers{make_buffer(context, 256), make_buffer(context, 2 * MiB),
                                 make_buffer(context, 256, GPUMEM_MEMORY_PINNED)};
        CHECK(addresses_in_use() <= before + buffers.size() * 8 * GiB);
    });
}

TEST_CASE("a buffer may need more than the allowance of a limited address space") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        limit_addresses(16 * GiB);
        CHECK_OK(try_to_allocate(context, 4 * GiB));
    });
}

TEST_CASE("a resized buffer's room to grow stays within the allowance of addresses") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        const Buffer buffer = make_buffer(context, 64 * MiB);
        const Buffer neighbour = make_buffer(context, 64 * MiB);
        const std::uint64_t before = limit_addresses(32 * GiB);
        REQUIRE_OK(gpumem_buffer_resize(buffer, 2 * GiB, nullptr));
        // The buffer, its room, and the pool's own addresses for the new pages.
        CHECK(addresses_in_use() < before + 8 * GiB);
    });
}

TEST_CASE("debug mode keeps few freed addresses of a limited address space") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages", "GPUMEM_DEBUG=1"}, [] {
        const Context context = make_context();
        CHECK_OK(make_buffer(context, KiB).free());
        const std::uint64_t before = limit_addresses(16 * GiB);
        auto options = sized<gpumem_buffer_options_t>();
        options.max_size = 256 * MiB;
        for (int round = 0; round < 40; ++round) {
            Buffer buffer;
            REQUIRE_OK(gpumem_buffer_alloc(context, KiB, &options, buffer.out()));
            REQUIRE_OK(buffer.free());
        }
        CHECK(addresses_in_use() < before + 3 * GiB);
    });
}

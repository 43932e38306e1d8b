// What the tests of heaps share: the kernels of tests/support/heap_test_kernels.cu, and checks of
// blocks.
#pragma once

#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <algorithm>
#include <numeric>

namespace gpumem::testing::heaps {

// Sizes, offsets or addresses.
using Numbers = std::vector<std::uint64_t>;

constexpr gpumem_status_t not_found = GPUMEM_ERROR_NOT_FOUND;
constexpr std::size_t page = 4 * KiB;

// The simulator runs threads one after another.
inline std::uint32_t scaled(std::uint32_t on_gpu, std::uint32_t simulated) {
    return on_simulator() ? simulated : on_gpu;
}

inline Numbers numbers_of(gpumem_buffer_t buffer) {
    Numbers numbers(info_of(buffer).size / 8);
    REQUIRE_OK(gpumem_buffer_read(buffer, 0, numbers.data(), numbers.size() * 8));
    return numbers;
}

inline Numbers sizes_from(std::uint64_t first, std::size_t count) {
    Numbers sizes(count);
    std::iota(sizes.begin(), sizes.end(), first);
    return sizes;
}

inline Numbers repeated(const Numbers &sizes, std::size_t count) {
    Numbers all(count);
    for (std::size_t index = 0; index < count; ++index) {
        all[index] = sizes[index % sizes.size()];
    }
    return all;
}

inline std::uint64_t sum_of(const Numbers &numbers) {
    return std::accumulate(numbers.begin(), numbers.end(), std::uint64_t{0});
}

inline Numbers without_nulls(Numbers addresses) {
    std::erase(addresses, 0);
    return addresses;
}

// What the kernels write to blocks of these sizes, end to end, if the first has that tag.
inline Bytes marks_for(const Numbers &sizes, std::uint32_t tag = 0) {
    Bytes bytes(sum_of(sizes));
    std::uint8_t *next = bytes.data();
    for (const std::uint64_t size : sizes) {
        const std::uint32_t base = ++tag * 0x9E3779B1U;
        for (std::uint32_t offset = 0; offset < size; ++offset) {
            *next++ = (base + offset * 0x85EBCA6BU) >> 24;
        }
    }
    return bytes;
}

// A heap, and the buffer that kernels get for it.
struct TestHeap {
    TestHeap(gpumem_context_t context, std::size_t size, gpumem_stream_t stream = nullptr) {
        auto options = sized<gpumem_heap_options_t>();
        options.stream = stream;
        options.label = "nodes";
        REQUIRE_OK(gpumem_heap_create(context, size, &options, handle.out()));
        REQUIRE_OK(gpumem_heap_get_buffer(handle, memory.out()));
    }

    operator gpumem_heap_t() const { return handle; }

    gpumem_heap_stats_t stats() const {
        auto stats = sized<gpumem_heap_stats_t>();
        REQUIRE_OK(gpumem_heap_get_stats(handle, &stats));
        return stats;
    }

    // The live bytes, their peak, the failed requests, their bytes, and the invalid frees.
    Numbers figures() const {
        const gpumem_heap_stats_t now = stats();
        return {now.live_bytes, now.peak_live_bytes, now.failed_requests, now.failed_bytes,
                now.invalid_frees};
    }

    Heap handle;
    Buffer memory;
};

struct Gathered {
    gpumem_status_t from(gpumem_heap_t heap, gpumem_buffer_t blocks, std::uint32_t flags = 0,
                         std::uint32_t kind = GPUMEM_MEMORY_DEVICE) {
        auto options = sized<gpumem_gather_options_t>();
        options.flags = flags;
        options.kind = kind;
        return gpumem_heap_gather(heap, blocks, &options, bytes.out(), offsets.out());
    }

    void check(const Numbers &sizes, const Bytes &contents) const {
        Numbers expected(sizes.size() + 1);
        std::partial_sum(sizes.begin(), sizes.end(), expected.begin() + 1);
        const bool offsets_match = numbers_of(offsets) == expected;
        CHECK(offsets_match);
        CHECK_BYTES(bytes_of(bytes), contents);
    }

    Buffer bytes;
    Buffer offsets;
};

// The list has aligned blocks of these sizes, with their marks. A size of 0 stands for NULL.
inline void check_blocks(const TestHeap &heap, gpumem_buffer_t blocks, const Numbers &sizes) {
    std::uint64_t low_bits = 0;
    for (const std::uint64_t address : numbers_of(blocks)) {
        low_bits |= address % 16;
    }
    CHECK(low_bits == 0);
    Gathered gathered;
    REQUIRE_OK(gathered.from(heap, blocks, GPUMEM_GATHER_ALLOW_NULL));
    gathered.check(sizes, marks_for(sizes));
}

enum class Marks : bool { skipped, written };

struct Rig : Workspace {
    explicit Rig(std::uint64_t limit_bytes = 0) : Workspace(limit_bytes) {
        const bool cubin_fits = !on_simulator() && device_info().compute_major == 9;
        load("heap_test_kernels", cubin_fits ? ".cubin" : ".ptx",
             {"allocate", "release", "measure", "allocate_by_parameters", "diverge", "trade"});
    }

    // Replaces the kernels of those names.
    void load(const std::string &file, const char *ending, const std::vector<const char *> &names) {
        const std::string path = beside_executable(file + (on_simulator() ? ".sim.so" : ending));
        Module loaded;
        REQUIRE_OK(gpumem_module_load_file(context, path.c_str(), loaded.out()));
        for (const char *name : names) {
            kernels[name] = get_kernel(loaded, name);
        }
    }

    void run(const char *name, std::uint32_t threads, const Arguments &arguments,
             gpumem_stream_t stream = nullptr) const {
        auto options = sized<gpumem_launch_options_t>();
        options.grid[0] = (threads + block_threads - 1) / block_threads;
        options.block[0] = std::clamp(threads, 1U, block_threads);
        options.stream = stream;
        REQUIRE_OK(
            gpumem_kernel_launch(kernel(name), &options, arguments.data(), arguments.size()));
    }

    Buffer list(const Numbers &numbers, std::uint32_t kind = GPUMEM_MEMORY_DEVICE) const {
        Buffer buffer = make_buffer(context, numbers.size() * 8, kind);
        REQUIRE_OK(gpumem_buffer_write(buffer, 0, numbers.data(), numbers.size() * 8));
        return buffer;
    }

    static std::uint32_t length_of(gpumem_buffer_t list) { return info_of(list).size / 8; }

    // Waits for nothing.
    void queue_allocation(gpumem_stream_t stream, gpumem_buffer_t heap, gpumem_buffer_t blocks,
                          gpumem_buffer_t sizes, Marks marks = Marks::written) const {
        run("allocate", length_of(blocks),
            {writes(heap), writes(blocks), value(length_of(blocks)), reads(sizes),
             value(length_of(sizes)), value(marks)},
            stream);
    }

    // A list of `count` new blocks, from one launch. The sizes repeat.
    Buffer allocate(const TestHeap &heap, std::size_t count, const Numbers &sizes,
                    Marks marks = Marks::written) const {
        Buffer blocks = make_buffer(context, count * 8);
        queue_allocation(nullptr, heap.memory, blocks, list(sizes), marks);
        return blocks;
    }

    Buffer allocate(const TestHeap &heap, const Numbers &sizes) const {
        return allocate(heap, sizes.size(), sizes);
    }

    std::uint64_t allocate_one(const TestHeap &heap, std::uint64_t size,
                               Marks marks = Marks::written) const {
        return numbers_of(allocate(heap, 1, {size}, marks)).at(0);
    }

    // Frees in one launch, but for every nth block, and returns how many frees were refused.
    std::uint32_t release(const TestHeap &heap, gpumem_buffer_t blocks,
                          std::uint32_t spared = 0) const {
        const Buffer refusals = filled(0, GPUMEM_MEMORY_DEVICE, 4);
        run("release", length_of(blocks),
            {writes(heap.memory), reads(blocks), value(length_of(blocks)), value(spared),
             writes(refusals)});
        return words_of(refusals).at(0);
    }

    Numbers measure(const TestHeap &heap, gpumem_buffer_t blocks) const {
        const Buffer sizes = make_buffer(context, info_of(blocks).size);
        run("measure", length_of(blocks),
            {writes(heap.memory), reads(blocks), value(length_of(blocks)), writes(sizes)});
        return numbers_of(sizes);
    }

    // Only a heap that has lost no page has room for one block of its whole capacity.
    void check_empty(const TestHeap &heap) const {
        CHECK(heap.stats().live_bytes == 0);
        const std::uint64_t whole = allocate_one(heap, heap.stats().capacity_bytes, Marks::skipped);
        CHECK(whole != 0);
        CHECK(release(heap, list({whole})) == 0);
    }

    std::uint32_t block_threads = 256;
};

} // namespace gpumem::testing::heaps

#include "heap/gather.h"

#include "transfer/copy.h"
#include "transfer/host_transfer.h"
#include "transfer/staging.h"

namespace gpumem {
namespace {

constexpr uint64_t entry_bytes = sizeof(uint64_t);
constexpr uint64_t summed_by_a_thread = 32;
constexpr uint64_t packed_by_a_thread = 16;

uint64_t groups_in(uint64_t count) noexcept {
    return align_up(count, summed_by_a_thread) / summed_by_a_thread;
}

uint64_t entries_to_sum(uint64_t count) noexcept {
    return count <= summed_by_a_thread ? 0 : groups_in(count) + entries_to_sum(groups_in(count));
}

/// Replaces each value with the sum of those before it. `spare` has `entries_to_sum` entries.
void enqueue_prefix_sum(LibraryKernels &kernels, uint64_t values, uint64_t count, uint64_t spare,
                        CUstream stream) {
    const uint64_t groups = groups_in(count);
    if (groups > 1) {
        kernels.enqueue(LibraryKernels::sum_groups, groups, stream,
                        {values, count, summed_by_a_thread, spare});
        enqueue_prefix_sum(kernels, spare, groups, spare + groups * entry_bytes, stream);
    }
    kernels.enqueue(LibraryKernels::spread_sums, groups, stream,
                    {values, count, summed_by_a_thread, groups > 1 ? spare : 0});
}

void check_pointer_list(const Heap &heap, const Buffer &blocks) {
    blocks.require_reachable_from(heap.device());
    if (blocks.size() % entry_bytes != 0) {
        fail(GPUMEM_ERROR_SIZE_MISMATCH, blocks.describe("the list of blocks"), " has ",
             blocks.size(), " bytes, which is not a multiple of a pointer's ", entry_bytes);
    }
    if (blocks.address() % entry_bytes != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, blocks.describe("the list of blocks"),
             " is not aligned to ", entry_bytes, " bytes");
    }
}

} // namespace

Gathered gather(const Heap &heap, const Buffer &blocks, bool allows_null,
                const std::function<Ref<Buffer>(uint64_t)> &allocate) {
    check_pointer_list(heap, blocks);
    LibraryKernels &kernels = heap.kernels();
    Device &device = heap.device();
    const Buffer &memory = *heap.memory();
    const uint64_t count = blocks.size() / entry_bytes;

    // The last offset is the total. It lies beside the verdict, so that one read fetches both.
    const Ref<Buffer> work = scratch(heap.context_memory(), MemoryKind::device,
                                     (2 * count + 2 + entries_to_sum(count + 1)) * entry_bytes);
    const uint64_t sources = work->address();
    const uint64_t offsets = sources + count * entry_bytes;
    const uint64_t last_bad = offsets + (count + 1) * entry_bytes;
    run_now(
        heap.context_memory(),
        std::array{memory.use(Access::read), blocks.use(Access::read), work->use(Access::write)},
        [&](Stream &stream) {
            device.check(device.driver().cuMemsetD8Async(last_bad, 0, entry_bytes, stream.raw()),
                         "cuMemsetD8Async");
            kernels.enqueue(LibraryKernels::measure_blocks, count + 1, stream.raw(),
                            {memory.address(), memory.range().end, blocks.address(), count,
                             allows_null ? 1U : 0U, sources, offsets, last_bad});
            enqueue_prefix_sum(kernels, offsets, count + 1, last_bad + entry_bytes, stream.raw());
        });

    struct {
        uint64_t total;
        uint64_t last_bad;
    } found{};
    read(Part(*work, 2 * count * entry_bytes, sizeof found), &found);
    if (found.last_bad != 0) {
        const uint64_t index = count - found.last_bad;
        uint64_t address = 0;
        read(Part(*work, index * entry_bytes, sizeof address), &address);
        heap.refuse_block(address, text("pointer ", index));
    }

    Gathered results{allocate(found.total), allocate((count + 1) * entry_bytes)};
    run_now(heap.context_memory(),
            std::array{results.bytes->use(Access::write), results.offsets->use(Access::write),
                       work->use(Access::read), memory.use(Access::read)},
            [&](Stream &stream) {
                kernels.enqueue(LibraryKernels::pack_blocks,
                                align_up(found.total, packed_by_a_thread) / packed_by_a_thread,
                                stream.raw(), {sources, offsets, count, results.bytes->address()});
                enqueue_copy(device, results.offsets->address(), offsets, results.offsets->size(),
                             stream.raw());
            });
    return results;
}

} // namespace gpumem

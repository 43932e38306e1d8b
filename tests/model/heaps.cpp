// Operations on a heap that kernels allocate from.
#include "model/operations.h"

namespace gpumem::testing::model {
namespace {

constexpr std::size_t heap_capacity = MiB;
constexpr std::uint32_t most_blocks = 16;
constexpr std::size_t entry_size = sizeof(std::uint64_t);
constexpr std::size_t half_list = most_blocks * entry_size;

void renew_heap(Actor &actor) {
    drop_heap(actor);
    const auto &account = actor.stage.accounts[0];
    auto options = sized<gpumem_heap_options_t>();
    options.stream = actor.pick_stream_of(*account);
    Owned<gpumem_heap_t, gpumem_heap_free_async> heap;
    BriefBuffer memory;
    BriefBuffer list;
    MUST(gpumem_heap_create, account->context, heap_capacity, &options, heap.out());
    MUST(gpumem_heap_get_buffer, heap, memory.out());
    MUST(gpumem_buffer_alloc, account->context, 2 * half_list, nullptr, list.out());
    actor.heap = {heap.release(), memory.release(), list.release(),
                  new_span(account, GPUMEM_MEMORY_DEVICE, 0)};
    actor.heap->footprint.storage->count_as(heap_capacity, heap_capacity * 21 / 20 + 112 * KiB);
}

// A step that a fault cuts short leaves the model with no blocks to ask about.
void allocate_blocks(Actor &actor) {
    if (!actor.heap) {
        renew_heap(actor);
    }
    KernelHeap &heap = *actor.heap;
    const std::uint32_t earlier = std::exchange(heap.blocks, {}).size();
    BriefBuffer sizes;
    MUST(gpumem_buffer_slice, heap.list, half_list, half_list, sizes.out());
    if (earlier == 0 || actor.one_in(2)) {
        MUST(gpumem_heap_reset, heap.handle, actor.pick_stream());
    } else {
        // The kernel counts refusals in the last argument, and the statistics count them too.
        launch_kernel(
            actor, actor.stage.kernels.at("release"), actor.pick_stream(),
            {writes(heap.memory), reads(heap.list), value(earlier), value(0U), writes(sizes)},
            most_blocks);
    }

    const std::uint32_t count = 1 + actor.below(most_blocks);
    std::vector<std::uint64_t> wanted;
    std::vector<Span> blocks;
    for (std::uint32_t tag = 0; tag < count; ++tag) {
        Bytes marks(wanted.emplace_back(actor.size_up_to(actor.one_in(16) ? 5000 : 300)));
        for (std::uint32_t offset = 0; offset < marks.size(); ++offset) {
            // As in tests/support/heap_test_kernels.cu.
            marks[offset] = ((tag + 1) * 0x9E3779B1U + offset * 0x85EBCA6BU) >> 24;
        }
        blocks.push_back(new_span(nullptr, GPUMEM_MEMORY_DEVICE, marks.size()));
        blocks.back().store(marks.data());
    }
    MUST(gpumem_buffer_write_async, sizes, 0, wanted.data(), count * entry_size,
         actor.pick_stream());
    launch_kernel(actor, actor.stage.kernels.at("allocate"), actor.pick_stream(),
                  {writes(heap.memory), writes(heap.list), value(count), reads(sizes), value(count),
                   value(true)},
                  most_blocks);
    heap.blocks = std::move(blocks);
}

KernelHeap &heap_with_blocks(Actor &actor) {
    if (!actor.heap || actor.heap->blocks.empty()) {
        throw NothingToDo();
    }
    return *actor.heap;
}

void use_block(Actor &actor) {
    KernelHeap &heap = heap_with_blocks(actor);
    const std::size_t place = actor.below(heap.blocks.size());
    Span &block = heap.blocks[place];
    void *address = nullptr;
    MUST(gpumem_buffer_read, heap.list, place * entry_size, &address, entry_size);
    Bytes actual(block.size);
    if (block.size == 0) {
        MUST_REFUSE(GPUMEM_ERROR_NOT_FOUND, gpumem_heap_release_block, heap.handle, address);
    } else if (actor.one_in(3)) {
        MUST(gpumem_heap_read_block, heap.handle, address, actual.data(), actual.size());
        actor.compare(block, actual.data());
    } else if (actor.one_in(3)) {
        block.size = 0;
        MUST(gpumem_heap_release_block, heap.handle, address);
        MUST_REFUSE(GPUMEM_ERROR_NOT_FOUND, gpumem_heap_read_block, heap.handle, address,
                    actual.data(), 1);
        const std::uint64_t null = 0;
        MUST(gpumem_buffer_write_async, heap.list, place * entry_size, &null, entry_size,
             actor.pick_stream());
    } else {
        BriefBuffer view;
        MUST(gpumem_heap_view_block, heap.handle, address, view.out());
        actor.read_and_compare({view, 0, block, nullptr});
        fill_piece(actor, actor.pick_piece({view, block}), 1);
    }
}

void gather_blocks(Actor &actor) {
    const KernelHeap &heap = heap_with_blocks(actor);
    auto options = sized<gpumem_gather_options_t>();
    options.flags = GPUMEM_GATHER_ALLOW_NULL;
    options.kind = actor.one_in(3) ? GPUMEM_MEMORY_PINNED : GPUMEM_MEMORY_DEVICE;
    BriefBuffer list;
    View bytes;
    View offsets;
    MUST(gpumem_buffer_slice, heap.list, 0, heap.blocks.size() * entry_size, list.out());
    MUST(gpumem_heap_gather, heap.handle, list, &options, &bytes.handle, &offsets.handle);

    std::vector<std::uint64_t> starts{0};
    for (const Span &block : heap.blocks) {
        starts.push_back(starts.back() + block.size);
    }
    bytes.span = new_span(actor.stage.accounts[0], options.kind, starts.back());
    for (std::size_t place = 0; place < heap.blocks.size(); ++place) {
        bytes.span.part(starts[place], heap.blocks[place].size).copy_from(heap.blocks[place]);
    }
    offsets.span = new_span(actor.stage.accounts[0], options.kind, starts.size() * entry_size);
    offsets.span.store(reinterpret_cast<const std::uint8_t *>(starts.data()));
    actor.keep(offsets);
    actor.keep(bytes);
    actor.read_and_compare(whole(actor.one_in(4) ? offsets : bytes));
}

void check_heap_statistics(Actor &actor) {
    const KernelHeap &heap = heap_with_blocks(actor);
    auto stats = sized<gpumem_heap_stats_t>();
    MUST(gpumem_heap_get_stats, heap.handle, &stats);
    std::uint64_t live = 0;
    for (const Span &block : heap.blocks) {
        live += block.size;
    }
    actor.require(stats.live_bytes == live && stats.peak_live_bytes >= live &&
                      stats.failed_requests == 0 && stats.invalid_frees == 0,
                  "a heap's statistics are the model's");
}

} // namespace

void drop_heap(Actor &actor) {
    if (const std::optional<KernelHeap> heap = std::exchange(actor.heap, std::nullopt)) {
        FREE(heap, heap->handle);
        FREE(buffer, heap->memory);
        FREE(buffer, heap->list);
    }
}

Operations heap_operations() {
    return {
        {"renew a heap", 30, renew_heap},
        {"allocate in a kernel", 200, allocate_blocks},
        {"use a heap's block", 400, use_block},
        {"gather", 150, gather_blocks},
        {"check a heap's statistics", 80, check_heap_statistics},
    };
}

} // namespace gpumem::testing::model

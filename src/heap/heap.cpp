#include "heap/heap.h"

#include "gpumem_heap.cuh"
#include "transfer/host_transfer.h"
#include "transfer/staging.h"

namespace gpumem {
namespace {

namespace layout = gpumem_heap_detail;

uint32_t pages_for_capacity(uint64_t capacity) noexcept {
    return std::max<uint64_t>(align_up(capacity, layout::page_bytes) / layout::page_bytes, 1);
}

/// Reads the first `size` bytes of the header.
std::unique_ptr<layout::Header> checked_header(const Heap &heap, uint32_t page_count, size_t size) {
    auto header = std::make_unique<layout::Header>();
    read(Part(*heap.memory(), 0, size), header.get());
    if (header->signature != layout::signature || header->page_count != page_count) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the records of ", heap.describe(),
             " have been overwritten; gpumem_heap_reset makes it usable again");
    }
    if (header->refused_signature != 0) {
        fail(GPUMEM_ERROR_VERSION_MISMATCH, "a kernel that used ", heap.describe(),
             " was compiled for heap layout ", header->refused_signature >> 32,
             ", and this library has layout ", GPUMEM_HEAP_VERSION,
             ", so all its requests were refused. Compile it with this version's gpumem_heap.cuh");
    }
    return header;
}

} // namespace

uint64_t Heap::footprint(uint64_t capacity) {
    constexpr uint64_t largest = uint64_t{layout::most_pages} * layout::page_bytes;
    if (capacity > largest) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "a heap of ", capacity, " bytes is over the limit of ",
             largest);
    }
    return layout::Layout{pages_for_capacity(capacity)}.end();
}

Heap::Heap(Ref<Buffer> memory, uint64_t capacity, LibraryKernels &kernels) noexcept
    : memory_(std::move(memory)), page_count_(pages_for_capacity(capacity)), kernels_(kernels) {}

/// By fills alone, so that it needs no kernel and no staging.
void Heap::reset(Stream &stream) const {
    memory_->require_reachable_from(stream.device());
    stream.submit({"a heap's reset"}, std::array{memory_->use(Access::write)}, [&](CUstream raw) {
        Device &device = stream.device();
        const auto fill_words = [&](uint64_t offset, uint64_t bytes, uint64_t value) {
            device.check(device.driver().cuMemsetD32Async(memory_->address() + offset,
                                                          static_cast<uint32_t>(value), bytes / 4,
                                                          raw),
                         "cuMemsetD32Async");
        };
        layout::format({page_count_}, [&](uint64_t offset, uint64_t bytes, uint64_t word) {
            if (bytes == sizeof word) {
                fill_words(offset, 4, word);
                fill_words(offset + 4, 4, word >> 32);
            } else if (bytes != 0) {
                fill_words(offset, bytes, word);
            }
        });
    });
}

gpumem_heap_stats_t Heap::statistics() const {
    const auto header = checked_header(*this, page_count_, sizeof(layout::Header));
    gpumem_heap_stats_t stats{};
    stats.capacity_bytes = uint64_t{page_count_} * layout::page_bytes;
    for (const layout::Share &share : header->shares) {
        stats.live_bytes += share.allocated_bytes - share.freed_bytes;
    }
    stats.peak_live_bytes =
        std::min(std::max<uint64_t>(header->peak_bytes, stats.live_bytes), stats.capacity_bytes);
    stats.failed_requests = header->failed_requests;
    stats.failed_bytes = header->failed_bytes_wrapped != 0 ? UINT64_MAX : header->failed_bytes;
    stats.invalid_frees = header->invalid_frees;
    return stats;
}

LibraryKernels &Heap::kernels() const {
    checked_header(*this, page_count_, offsetof(layout::Header, phase));
    kernels_.load();
    return kernels_;
}

uint64_t Heap::inspect(uint64_t address, Access access) const {
    LibraryKernels &kernels = this->kernels();
    const Ref<Buffer> answer = scratch(context_memory(), MemoryKind::pinned, sizeof(uint64_t));
    const std::array uses{memory_->use(access), answer->use(Access::write)};
    run_now(context_memory(), uses, [&](Stream &stream) {
        kernels.enqueue(LibraryKernels::inspect_block, 1, stream.raw(),
                        {memory_->address(), memory_->range().end, address,
                         access == Access::write ? 1U : 0U, answer->address()});
    });
    const uint64_t size = *static_cast<const uint64_t *>(to_pointer(answer->address()));
    if (size == 0) {
        refuse_block(address, "the pointer");
    }
    return size;
}

Ref<Buffer> Heap::view_block(uint64_t address) const {
    return Buffer::view(memory_, {address, address + inspect(address, Access::read)}, true);
}

void Heap::release_block(uint64_t address) const {
    inspect(address, Access::write);
}

void Heap::refuse_block(uint64_t address, std::string_view subject) const {
    if (address == 0) {
        fail(GPUMEM_ERROR_NOT_FOUND, subject, " is NULL, which gpumem_malloc gives when ",
             describe(), " is full");
    }
    const bool is_inside = address >= memory_->address() && address < memory_->range().end;
    fail(GPUMEM_ERROR_NOT_FOUND, subject, " (", Hex{address}, ") is not a live block of ",
         describe(),
         is_inside ? ": it was freed, or does not point at a block's start"
                   : ": it lies outside it");
}

} // namespace gpumem

#include "memory/growable_mapping.h"

namespace gpumem {
namespace {

/// A shrink gives back whole pieces.
constexpr uint64_t pages_per_piece = 4;

} // namespace

Ref<Buffer> GrowableMapping::reserve(ContextMemory &context_memory,
                                     const Buffer::Description &description, uint64_t capacity) {
    Pool &pool = context_memory.pool(description.kind);
    auto made = pool.with_pages([&](Pages *pages) -> std::unique_ptr<GrowableMapping> {
        if (pages == nullptr) {
            return nullptr;
        }
        const uint64_t large_page = pages->page_size(1);
        auto mapping =
            std::make_unique<GrowableMapping>(context_memory, description.kind, pages->memory());
        // Inherited pages may be of another size than its own, and leave it off a multiple.
        const uint64_t size = align_up(capacity, large_page) + large_page;
        return mapping->range_.reserve(size, std::max(description.alignment, large_page))
                   ? std::move(mapping)
                   : nullptr;
    });
    if (!made) {
        return {};
    }
    GrowableMapping &mapping = *made;
    Ref<Buffer> buffer = make_ref<Buffer>(context_memory, description);
    buffer->set_view({mapping.addresses().begin, mapping.addresses().begin});
    buffer->set_backing(std::move(made));
    if (description.kind == MemoryKind::device) {
        context_memory.add_mapping(mapping.addresses().begin, mapping);
    }
    return buffer;
}

GrowableMapping::GrowableMapping(ContextMemory &context_memory, MemoryKind kind,
                                 const VirtualMemory &memory)
    : context_memory_(context_memory), kind_(kind), device_(context_memory.shared_device()),
      range_(memory, context_memory.quarantine()) {}

bool GrowableMapping::visit_page_at(uint64_t address, const PageVisitor &visit) {
    const std::lock_guard lock(mutex_);
    const MappedPage *page = range_.page_at(address);
    if (page != nullptr) {
        visit(range_.memory(), *page);
    }
    return page != nullptr;
}

void GrowableMapping::start_with(const Ref<Buffer> &earlier, std::span<const MappedPage> pages) {
    append(earlier, pages);
    inherited_bytes_ = mapped_end() - addresses().begin;
}

void GrowableMapping::grow(const Buffer &owner, Arena &arena, uint64_t end, bool is_optional) {
    Pool &pool = context_memory_.pool(kind_);
    const uint64_t end_before = mapped_end();
    const uint64_t reserved_before = pool.reserved_bytes();
    const bool is_large =
        kind_ == MemoryKind::device && end - addresses().begin >= least_for_large_pages;
    MarkSet inherited;
    try {
        while (mapped_end() < end) {
            // Near the limit, a small page may fit where a large one does not.
            const bool has_room =
                pool.reserved_bytes() + pages_per_piece * page_sizes[1] <= pool.limit();
            const uint64_t largest_page = page_sizes[is_large && has_room ? 1 : 0];
            const uint64_t page_size = std::max(largest_page, range_.memory().granularity());
            const uint64_t size =
                std::min(align_up(end - mapped_end(), page_size), pages_per_piece * page_size);
            const Ref<Buffer> piece =
                Buffer::allocate(context_memory_, pool, arena,
                                 Request{size, page_size, nullptr, largest_page, true,
                                         end - mapped_end(), is_optional});
            piece->use(Access::write).collect_conflicts(inherited);
            const auto pages =
                pool.with_pages([&](Pages *store) { return store->pages_under(piece->range()); });
            // Near a limit, a piece can come from a larger page, or from a slab.
            if (pages.empty() ||
                Range{pages.front().range.begin, pages.back().range.end} != piece->range()) {
                fail(GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "out of device memory: ", owner.describe(),
                     " needs ", Bytes{end - mapped_end()}, " more in whole pages");
            }
            append(piece, pages);
        }
        owner.use({end_before, mapped_end()}, Access::write).inherit(inherited);
    } catch (...) {
        shrink(end_before);
        deferring_errors([&] { pool.trim(reserved_before); });
        throw;
    }
}

void GrowableMapping::append(const Ref<Buffer> &piece, std::span<const MappedPage> pages) {
    const std::lock_guard lock(mutex_);
    pieces_.push_back({piece, mapped_end()});
    range_.append(pages);
}

void GrowableMapping::shrink(uint64_t end) noexcept {
    for (;;) {
        Ref<Buffer> piece; // goes after the lock, as it may be a growable mapping too
        const std::lock_guard lock(mutex_);
        if (pieces_.empty() || pieces_.back().begin < end) {
            return;
        }
        range_.unmap_from(pieces_.back().begin);
        piece = std::move(pieces_.back().buffer);
        pieces_.pop_back();
    }
}

void GrowableMapping::admit(const Device &peer) {
    const std::lock_guard lock(mutex_);
    range_.admit(peer);
}

Worker *GrowableMapping::begin_release(PendingWork &work) noexcept {
    context_memory_.remove_mapping(addresses().begin);
    last_work_ = std::move(work);
    // The memory serves others at once. If that cannot be arranged, it waits with the addresses.
    deferring_errors([this] {
        MarkSet marks;
        find_work(marks);
        for (const Piece &piece : pieces_) {
            piece.buffer->use(Access::write).inherit(marks);
        }
        pieces_.clear();
    });
    if (last_work_.is_known_done(addresses())) {
        return nullptr;
    }
    unmapping_token_ = context_memory_.unmapping_token();
    return &Worker::releases();
}

bool GrowableMapping::find_work(MarkSet &out) {
    last_work_.collect(addresses(), Access::write, out);
    return true;
}

} // namespace gpumem

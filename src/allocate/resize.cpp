// A buffer that has been resized is a view of the start of a root that has no handle. Slices and
// graphs hold the root, so the view can change while they live, and the root only when they do not.
#include "allocate/resize.h"

#include "allocate/allocate.h"
#include "base/address_space.h"
#include "memory/growable_mapping.h"
#include "transfer/copy.h"

namespace gpumem {
namespace {

/// A buffer that outgrows its place gets addresses for this many times its new size, if the process
/// can spare them.
constexpr uint64_t room_to_grow = 8;

Range start_of(const Buffer &root, uint64_t size) noexcept {
    return {root.range().begin, root.range().begin + size};
}

void require_unshared(const Buffer &buffer) {
    if (!buffer.is_only_view()) {
        fail(GPUMEM_ERROR_INVALID_STATE, buffer.describe(),
             " cannot be resized like this while a slice, a graph or another process holds it");
    }
}

/// Within the addresses that the root already has.
void resize_within(Buffer &buffer, Buffer &root, uint64_t size, Arena &arena) {
    const Range range = start_of(root, size);
    if (size < buffer.size()) {
        require_unshared(buffer);
    }
    if (GrowableMapping *mapping = root.growable_mapping();
        mapping != nullptr && size < buffer.size()) {
        root.use({range.end, root.range().end}, Access::write).wait(Deadline::interruptible());
        mapping->shrink(range.end);
    } else if (mapping != nullptr) {
        mapping->grow(root, arena, range.end);
    }
    buffer.set_view(range);
    root.count_as(range);
}

/// The pages that can serve `buffer` at another address: all but a last one that it shares.
std::vector<MappedPage> reusable_pages(const Buffer &buffer, const Buffer &root) {
    if (const GrowableMapping *mapping = root.growable_mapping()) {
        return {mapping->pages().begin(), mapping->pages().end()};
    }
    if (buffer.size() == 0) {
        return {};
    }
    std::vector<MappedPage> pages =
        buffer.context_memory().pool(MemoryKind::device).with_pages([&](Pages *store) {
            return store == nullptr ? std::vector<MappedPage>()
                                    : store->pages_under(buffer.range());
        });
    if (!pages.empty() && pages.back().range.end != buffer.range().end) {
        pages.pop_back();
    }
    // Without a whole page of its own, mapping would cost more than it saves.
    const bool owns_a_page = !pages.empty() && pages.back().range.begin >= buffer.range().begin;
    return owns_a_page ? pages : std::vector<MappedPage>();
}

/// Empty if the buffer has no pages to reuse, or the driver grants no addresses.
Ref<Buffer> remapped_root(Buffer &buffer, uint64_t size, Arena &arena, Stream &stream) {
    const std::vector<MappedPage> pages = reusable_pages(buffer, buffer.root());
    if (pages.empty()) {
        return {};
    }
    const uint64_t offset = buffer.range().begin - pages.front().range.begin;
    const uint64_t wanted =
        std::max(size, std::min(room_to_grow * size, buffer.device().total_bytes()));
    const uint64_t capacity = size + std::min(wanted - size, address_allowance());
    Ref<Buffer> root = GrowableMapping::reserve(
        buffer.context_memory(), {.label = buffer.label(), .alignment = buffer.alignment()},
        offset + capacity);
    if (!root) {
        return {};
    }
    GrowableMapping &mapping = *root->growable_mapping();
    const uint64_t begin = mapping.addresses().begin + offset;
    root->set_view({begin, begin + capacity});
    const Ref<Buffer> earlier = Ref<Buffer>::to(buffer.root());
    earlier->hold_context();
    root->prepare_statistics_entry(arena);
    mapping.start_with(earlier, pages);
    root->use({begin, mapping.mapped_end()}, Access::write)
        .inherit(earlier->use(Access::write).conflicts());
    mapping.grow(*root, arena, begin + size);
    if (const uint64_t kept = mapping.inherited_bytes() - offset; kept < buffer.size()) {
        copy({*root, kept, buffer.size() - kept}, {buffer, kept, buffer.size() - kept}, &stream);
    }
    earlier->hide();
    root->count_as(start_of(*root, size));
    return root;
}

Ref<Buffer> copied_root(const Buffer &buffer, uint64_t size, Arena &arena, Stream &stream,
                        bool is_optional = false) {
    ContextMemory &context_memory = buffer.context_memory();
    Request request{size, buffer.alignment(), buffer.label()};
    request.is_optional = is_optional;
    Ref<Buffer> root = allocate_from(context_memory, arena.pool(), arena, request);
    const uint64_t kept = std::min(size, buffer.size());
    copy({*root, 0, kept}, {buffer, 0, kept}, &stream);
    return root;
}

bool try_copying(Buffer &buffer, uint64_t size, Arena &arena, Stream &stream) {
    try {
        const Ref<Buffer> moved = copied_root(buffer, size, arena, stream, true);
        buffer.view_instead(moved, start_of(*moved, size));
        return true;
    } catch (const Error &error) {
        if (error.status() != GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
            throw;
        }
        return false;
    }
}

} // namespace

void resize(Buffer &buffer, uint64_t size, Arena &arena, Stream &stream) {
    if (buffer.kind() != MemoryKind::device || buffer.ownership() != Ownership::pool ||
        buffer.is_slice()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "only a whole device pool buffer can be resized");
    }
    buffer.device().require_alive();
    buffer.require_reachable_from(stream.device());
    stream.refuse_if_recording("a resize");
    const std::array uses{buffer.use(buffer.range(), Access::write)};
    const RegionCalls regions(uses, buffer.device(), nullptr);
    if (size < buffer.size()) {
        buffer.remember_work();
    }
    buffer.become_view();
    Buffer &root = buffer.root();
    if (root.has_fixed_address()) {
        if (size > root.size()) {
            fail(GPUMEM_ERROR_OUT_OF_RANGE, buffer.describe(), " cannot grow to ", size,
                 " bytes: its `max_size` is ", root.size());
        }
        resize_within(buffer, root, size, arena);
        return;
    }

    require_unshared(buffer);
    if (size == buffer.size()) {
        return;
    }
    if (root.growable_mapping() != nullptr && size <= root.size()) {
        // Inherited pages go back only all together, so a deep shrink copies, if there is room to.
        if (size >= root.growable_mapping()->inherited_bytes() / 2 ||
            !try_copying(buffer, size, arena, stream)) {
            resize_within(buffer, root, size, arena);
        }
    } else if (size != 0 && root.resize_block(size)) {
        buffer.set_view(start_of(root, size));
    } else {
        const bool may_remap = !diagnostics.guards() && arena.region() == nullptr &&
                               size > buffer.size() && size <= buffer.device().total_bytes();
        Ref<Buffer> moved = may_remap ? remapped_root(buffer, size, arena, stream) : Ref<Buffer>();
        moved = moved ? moved : copied_root(buffer, size, arena, stream);
        buffer.view_instead(moved, start_of(*moved, size));
    }
}

} // namespace gpumem

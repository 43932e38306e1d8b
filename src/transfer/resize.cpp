// A buffer that has been resized is a view of the start of a root that has no handle. Slices and
// graphs hold the root, so the view can change while they live, and the root only when they do not.
#include "transfer/resize.h"

#include "memory/stretch.h"
#include "transfer/copy.h"
#include "transfer/guard.h"

namespace gpumem {
namespace {

/// A buffer that outgrows its place gets addresses for this many times its new size.
constexpr uint64_t room_to_grow = 8;

Range start_of(const Buffer &root, uint64_t size) noexcept {
    return {root.range().begin, root.range().begin + size};
}

void require_unshared(const Buffer &buffer) {
    if (!buffer.is_only_view()) {
        fail(GPUMEM_ERROR_INVALID_STATE, buffer.describe(),
             " cannot be resized like this while a slice or a graph holds it");
    }
}

/// Within the addresses that the root already has.
void resize_within(Buffer &buffer, Buffer &root, uint64_t size, Arena &arena) {
    const Range range = start_of(root, size);
    if (size < buffer.size()) {
        require_unshared(buffer);
    }
    if (Stretch *stretch = root.stretch(); stretch != nullptr && size < buffer.size()) {
        root.use({range.end, root.range().end}, Access::write).wait(Deadline::never());
        stretch->shrink(range.end);
    } else if (stretch != nullptr) {
        stretch->grow(root, arena, range.end);
    }
    buffer.set_view(range);
    root.list_as(range);
}

/// The pages that can serve `buffer` at another address: all but a last one that it shares.
std::vector<MappedPage> reusable_pages(const Buffer &buffer, const Buffer &root) {
    if (const Stretch *stretch = root.stretch()) {
        return {stretch->pages().begin(), stretch->pages().end()};
    }
    if (buffer.size() == 0) {
        return {};
    }
    std::vector<MappedPage> pages =
        buffer.home().pool(MemoryKind::device).with_pages([&](Pages *store) {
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
    const uint64_t capacity =
        std::max(size, std::min(room_to_grow * size, buffer.device().total_bytes()));
    std::unique_ptr<Stretch> made =
        Stretch::reserve(buffer.home(), MemoryKind::device, offset + capacity, buffer.alignment());
    if (!made) {
        return {};
    }
    Stretch &stretch = *made;
    const uint64_t begin = stretch.addresses().begin + offset;
    Ref<Buffer> root =
        make_ref<Buffer>(buffer.home(), std::move(made), Range{begin, begin + capacity},
                         buffer.label(), buffer.alignment());

    const Ref<Buffer> earlier = Ref<Buffer>::to(buffer.root());
    earlier->prepare_to_hide();
    root->prepare_listing(arena);
    stretch.start_with(earlier, pages);
    root->use({begin, stretch.mapped_end()}, Access::write)
        .inherit(earlier->use(Access::write).conflicts());
    stretch.grow(*root, arena, begin + size);
    if (const uint64_t kept = stretch.inherited_bytes() - offset; kept < buffer.size()) {
        copy({*root, kept, buffer.size() - kept}, {buffer, kept, buffer.size() - kept}, &stream);
    }
    earlier->hide();
    root->list_as(start_of(*root, size));
    return root;
}

Ref<Buffer> copied_root(const Buffer &buffer, uint64_t size, Arena &arena, Stream &stream,
                        bool is_optional = false) {
    Home &home = buffer.home();
    Request request{size, buffer.alignment(), buffer.label()};
    request.is_optional = is_optional;
    Ref<Buffer> root = allocate_from(home, home.pool(MemoryKind::device), arena, request);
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

Ref<Buffer> allocate_growable(Home &home, Arena &arena, Request request, uint64_t max_size) {
    const uint64_t size = request.size;
    if (size > max_size || max_size >= Request::size_limit) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "`max_size` is ", max_size,
             ": it must be at least the size, ", size, ", and less than ", Request::size_limit);
    }
    home.device().require_alive();
    Ref<Buffer> root;
    if (std::unique_ptr<Stretch> stretch =
            Stretch::reserve(home, MemoryKind::device, max_size, request.alignment)) {
        const uint64_t begin = stretch->addresses().begin;
        root = make_ref<Buffer>(home, std::move(stretch), Range{begin, begin + max_size},
                                request.label, request.alignment);
        root->stretch()->grow(*root, arena, begin + size);
        watch_growable(*root, size);
    } else {
        request.size = max_size;
        request.hidden = true;
        root = allocate_from(home, home.pool(MemoryKind::device), arena, request);
    }
    root->fix_address();
    root->prepare_listing(arena);
    root->list_as(start_of(*root, size));
    return Buffer::view(root, start_of(*root, size), false);
}

void resize(Buffer &buffer, uint64_t size, Arena &arena, Stream &stream) {
    if (buffer.kind() != MemoryKind::device || buffer.ownership() != Ownership::pool ||
        buffer.is_slice()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "only a whole device pool buffer can be resized");
    }
    buffer.device().require_alive();
    buffer.require_reachable_from(stream.device());
    stream.refuse_if_recording("a resize");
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
    if (root.stretch() != nullptr && size <= root.size()) {
        // Inherited pages go back only all together, so a deep shrink copies, if there is room to.
        if (size >= root.stretch()->inherited_bytes() / 2 ||
            !try_copying(buffer, size, arena, stream)) {
            resize_within(buffer, root, size, arena);
        }
    } else if (size != 0 && root.resize_block(size)) {
        buffer.set_view(start_of(root, size));
    } else {
        const bool may_remap =
            !diagnostics.guards() && size > buffer.size() && size <= buffer.device().total_bytes();
        Ref<Buffer> moved = may_remap ? remapped_root(buffer, size, arena, stream) : Ref<Buffer>();
        moved = moved ? moved : copied_root(buffer, size, arena, stream);
        buffer.view_instead(moved, start_of(*moved, size));
    }
}

} // namespace gpumem

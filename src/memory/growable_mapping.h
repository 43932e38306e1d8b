// Memory that can grow where it is: pool pages, mapped a second time at addresses of its own.
#pragma once

#include "memory/buffer.h"
#include "pool/mapped_range.h"

#include <span>
#include <vector>

namespace gpumem {

/// The pages belong to ordinary pool buffers, the pieces, which stay live. So they count in the
/// limit, and the pool never moves them.
class GrowableMapping final : public Backing, public PageMapping {
public:
    /// Below this, the last page's waste would be a large share.
    static constexpr uint64_t least_for_large_pages = 512 * mebibyte;

    /// A buffer that has addresses for `capacity` bytes, and an empty range at their start. Empty
    /// if the pool has no pages, or the driver grants no addresses.
    static Ref<Buffer> reserve(ContextMemory &context_memory,
                               const Buffer::Description &description, uint64_t capacity);

    GrowableMapping(ContextMemory &context_memory, MemoryKind kind, const VirtualMemory &memory);

    Range addresses() const noexcept { return range_.addresses(); }
    uint64_t mapped_end() const noexcept { return range_.mapped_end(); }
    std::span<const MappedPage> pages() const noexcept { return range_.pages(); }
    bool visit_page_at(uint64_t address, const PageVisitor &visit) override;

    /// Starts with the pages of an earlier buffer, which it keeps.
    void start_with(const Ref<Buffer> &earlier, std::span<const MappedPage> pages);
    uint64_t inherited_bytes() const noexcept { return inherited_bytes_; }

    /// Maps new pieces up to `end`, all or none. `owner` inherits the work pending on them.
    void grow(const Buffer &owner, Arena &arena, uint64_t end, bool is_optional = false);

    /// Frees the pieces that lie wholly beyond `end`. No work may be pending there.
    void shrink(uint64_t end) noexcept;

    /// Frees the pieces, which inherit `work`. The addresses are unmapped once that has ended.
    Worker *begin_release(PendingWork &work) noexcept override;
    void admit(const Device &peer) override;
    GrowableMapping *growable_mapping() noexcept override { return this; }

private:
    struct Piece {
        Ref<Buffer> buffer;
        uint64_t begin;
    };

    bool find_work(MarkSet &out) override;
    void append(const Ref<Buffer> &piece, std::span<const MappedPage> pages);

    ContextMemory &context_memory_; // may be gone after `begin_release`
    MemoryKind kind_;
    uint64_t inherited_bytes_ = 0;
    Mutex<LockRank::resources> mutex_; // a slice can be used on a peer while the buffer grows

    // These are destroyed from the last to the first, so the addresses are unmapped first.
    std::shared_ptr<void> unmapping_token_;
    std::shared_ptr<Device> device_;
    std::vector<Piece> pieces_;
    PendingWork last_work_;
    MappedRange range_;
};

} // namespace gpumem

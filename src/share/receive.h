// Makes buffers of the pages that another process has sent.
#pragma once

#include "memory/buffer.h"
#include "share/link.h"
#include "share/offers.h"
#include "share/pages.h"
#include "share/parcel.h"

namespace gpumem {
class Pointers;
} // namespace gpumem

namespace gpumem::share {

/// What one message brought. It goes with the last of that message's buffers. It keeps the
/// descriptors, so that the memory can be sent on or rescued.
class Arrival final : PageMapping {
public:
    /// Takes the parcel's pages and holds. `context` keeps `context_memory` alive.
    Arrival(AnyRef context, ContextMemory &context_memory, Parcel &parcel);
    Arrival(const Arrival &) = delete;
    Arrival &operator=(const Arrival &) = delete;
    ~Arrival();

    ContextMemory &context_memory() const noexcept { return context_memory_; }
    /// Of the first page. 0 if there is none.
    uint64_t address() const noexcept { return address_; }
    std::span<const Link> holds() const noexcept { return holds_; }
    void admit(const Device &peer);

private:
    bool visit_page_at(uint64_t address, const PageVisitor &visit) override;
    void open_to_peer(const Device &peer) override { admit(peer); }
    void map(const Manifest &manifest);

    // The owners hear of the end last, when nothing here can reach the memory.
    AnyRef context_;
    ContextMemory &context_memory_;
    std::vector<Link> holds_;
    std::vector<PrivateDescriptor> files_;
    Mutex<LockRank::resources> mutex_;
    std::optional<ImportedPages> pages_;
    uint64_t address_ = 0;
};

/// One for each of the manifest's entries, in their order. Buffers that overlap share their
/// ordering. With `device_order`, which is the context's, their release follows all the device's
/// work.
std::vector<Ref<Buffer>> open_parcel(const AnyRef &context, ContextMemory &context_memory,
                                     Parcel parcel, Pointers *device_order = nullptr);

struct ReceiveOptions {
    uint64_t timeout_ns = GPUMEM_WAIT_FOREVER;
    Pointers *device_order = nullptr;
};

/// Takes the next message, which must have one buffer.
Ref<Buffer> receive_buffer(const AnyRef &context, ContextMemory &context_memory, int socket,
                           const ReceiveOptions &options);
Ref<Buffer> fetch_buffer(const AnyRef &context, ContextMemory &context_memory, const Ticket &ticket,
                         const ReceiveOptions &options);

// These two give nothing for a buffer that was not received. A slice has its parent's.
std::shared_ptr<Arrival> arrival_of(const Buffer &buffer) noexcept;
std::string_view metadata_of(const Buffer &buffer) noexcept;

} // namespace gpumem::share

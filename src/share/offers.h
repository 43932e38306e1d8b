// Memory that other processes fetch with a ticket of plain bytes, for programs that have no socket
// between them. What they fetch is an ordinary message.
#pragma once

#include "driver/driver.h"
#include "share/socket.h"

#include <array>

namespace gpumem::share {

/// docs/sharing.md has the layout. The size is never 64, which PyTorch takes for a legacy handle.
struct Ticket {
    static constexpr std::array<char, 8> expected_mark{'g', 'p', 'u', 'm', 'e', 'm', '\0', 'T'};
    static constexpr uint64_t current_version = 1;
    using OwnerName = std::array<uint64_t, 2>;

    std::array<char, 8> mark = expected_mark;
    uint64_t version = current_version;
    OwnerName owner{};    // random, and part of its socket's name
    uint64_t address = 0; // in the owner
    uint64_t number = 0;  // random, so that it tells the pointer from a later one at that address

    /// Throws INVALID_MESSAGE or VERSION_MISMATCH.
    static Ticket decode(std::span<const std::byte> bytes);

    bool operator==(const Ticket &) const = default;
};
static_assert(sizeof(Ticket) == GPUMEM_TICKET_SIZE);

/// Waits for the stream. The ticket costs no descriptor and does not hold the memory. The
/// `gpumem-offers` thread answers for it while the pointer is live, or some process holds it.
Ticket offer_pointer(uint64_t address, CUstream stream);

/// Gives a socket in which the ticket's message lies.
PrivateDescriptor ask_owner(const Ticket &ticket, const Deadline &deadline);

} // namespace gpumem::share

// A manifest and its descriptors on their way between processes. Nothing here needs CUDA.
//
// All of it is packed before anything is sent, and the caller's socket then carries one small
// envelope. So a message arrives whole or not at all, and neither side waits for the other
// half-way.
#pragma once

#include "share/manifest.h"
#include "share/socket.h"

namespace gpumem::share {

/// The only bytes on the caller's socket. They come with two descriptors: a file that holds the
/// manifest, and a socket in whose queue the other descriptors lie.
struct Envelope {
    static constexpr std::array<char, 8> expected_mark{'g', 'p', 'u', 'm', 'e', 'm', '\0', '\0'};
    static constexpr uint32_t current_version = 1;

    std::array<char, 8> mark = expected_mark;
    uint32_t version = current_version;
    uint32_t manifest_size = 0;
};

/// Throws INVALID_MESSAGE unless just that many came, or IO if this process had no room for them.
void require_files(const Received &received, size_t count);

/// Throws INVALID_ARGUMENT unless a parcel can pass there, and the other end's death would show.
void require_parcel_socket(int socket);

/// Few descriptors are open at a time, however many it is given.
class ParcelWriter {
public:
    ParcelWriter();

    // In the order that Manifest::descriptor_count gives.
    void add(PrivateDescriptor file);
    /// The caller keeps it open until `send` returns.
    void add_borrowed(int file);

    /// Waits only while the socket is full. Errors: DISCONNECTED, TIMEOUT.
    void send(int socket, const Manifest &manifest, const Deadline &deadline);

private:
    void flush();

    PrivateDescriptor packing_end_;
    PrivateDescriptor unpacking_end_;
    std::vector<int> batch_;
    std::vector<PrivateDescriptor> owned_;
};

struct Parcel {
    Manifest manifest;
    std::vector<PrivateDescriptor> pages;
    std::vector<PrivateDescriptor> holds; // each keeps an owner from reusing the memory
    PrivateDescriptor pair;               // if the manifest says so

    /// Waits only for the envelope. After TIMEOUT or INTERRUPTED nothing has been taken.
    static Parcel receive(int socket, const Deadline &deadline);
};

} // namespace gpumem::share

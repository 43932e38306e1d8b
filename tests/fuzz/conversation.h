// What the targets for messages between processes share.
#pragma once

#include "base/descriptor.h"
#include "fuzz/target.h"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <fcntl.h>
#include <string>
#include <sys/socket.h>

namespace gpumem::fuzz {

struct SocketPair {
    SocketPair() {
        std::array<int, 2> ends{};
        EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
        library = Descriptor(ends[0]);
        helper = Descriptor(ends[1]);
    }

    Descriptor library;
    Descriptor helper;
};

// Takes the number that a text starts with. Where there is none, gives 0 and takes nothing.
inline uint32_t take_number(std::string &text) {
    char *end = nullptr;
    const auto number = static_cast<uint32_t>(std::strtoull(text.c_str(), &end, 10));
    text.erase(0, end - text.c_str());
    return number;
}

// To see that a message leaves none behind. New descriptors take the lowest numbers.
inline int count_open_descriptors() {
    int count = 0;
    for (int number = 0; number < 64; ++number) {
        count += fcntl(number, F_GETFD) != -1 ? 1 : 0;
    }
    return count;
}

} // namespace gpumem::fuzz

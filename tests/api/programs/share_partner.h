// What the tests of sharing tell their partner process to do.
#pragma once

#include <cstdint>

namespace gpumem::testing::sharing {

// Orders, replies and buffers all pass over this descriptor.
constexpr int partners_socket = 3;

// The partner has one buffer at a time. Its kernels are queued behind a slow one, with no wait.
enum class Order : std::uint32_t {
    allocate, // that many bytes
    receive,
    send, // with those flags
    send_paired,
    free,
    set_words,
    increment_words,
    read_word, // gives the word that fills the buffer, or `mixed_words`
    write_through_address,
    fault,
    hand_over_async,
    take_over,
    offer, // a new pointer of 3 MiB that is full of that word; the ticket comes before the reply
    fetch, // the ticket comes after the order
    fork,  // a child that does nothing, and lasts until the socket closes
    exec,  // of a program that replies, and then does the same
};

constexpr std::uint32_t mixed_words = 0xFFFFFFFF;

struct Command {
    Order order;
    std::uint32_t argument;
};

struct Reply {
    std::int32_t status;
    std::uint32_t value;
};

} // namespace gpumem::testing::sharing

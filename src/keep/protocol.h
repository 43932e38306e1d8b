// What a process and its keeper say to each other. docs/keeping.md has the layout, and later
// releases must go on reading it.
//
// A connection carries one question and one answer, each a single message. Memory travels as a
// parcel that already lies in a socket, so neither side ever waits for the rest of a message.
#pragma once

#include "share/parcel.h"

namespace gpumem::keep {

inline constexpr size_t longest_name = 255;

struct Greeting {
    static constexpr std::array<char, 8> expected_mark{'g', 'p', 'u', 'k', 'e', 'e', 'p', '\0'};
    static constexpr uint32_t current_version = 1;

    std::array<char, 8> mark = expected_mark;
    uint32_t version = current_version;

    /// Throws unless it begins a whole message of `size` bytes, with all its descriptors.
    void check(const share::Received &received, size_t size) const;
};

struct Question {
    enum Kind : uint32_t {
        keep = 1, // with the asker's link, a parcel, and a journal if the state has marks
        recover,  // with the asker's link
        tear,     // the asker has recovered it, and found it torn
        discard,
        list // the first state whose name comes after this one
    };
    static constexpr size_t most_files = 3;

    Greeting greeting;
    uint32_t kind = 0;
    uint64_t process = 0;       // a random number, since process ids repeat in containers
    share::DeviceUuid device{}; // to recover on
    std::array<char, longest_name + 1> name{};
};

struct Answer {
    enum Outcome : uint32_t {
        nothing,
        found,     // to recover, with a parcel, and a journal if the state has marks
        found_own, // the same, and the asker is its last writer
        torn,
        busy,     // its last writer has not died
        elsewhere // on another device
    };
    static constexpr size_t most_files = 2;

    Greeting greeting;
    gpumem_status_t status = GPUMEM_SUCCESS;
    uint64_t outcome = nothing;
    uint64_t size = 0; // of the state's pages
    share::DeviceUuid device{};
    std::array<char, 512> text{}; // a failure's message, or a listed name
};

static_assert(sizeof(Question) == 296 && sizeof(Answer) == 560);

/// Cut short if need be, and always ended by a NUL.
template <size_t Size>
void put_text(std::array<char, Size> &field, std::string_view text) noexcept {
    field = {};
    text.copy(field.data(), Size - 1);
}

template <size_t Size>
std::string_view text_in(const std::array<char, Size> &field) noexcept {
    const std::string_view whole(field.data(), Size);
    return whole.substr(0, whole.find('\0'));
}

} // namespace gpumem::keep

// What a rescue and its helper say to each other, over a socket that keeps messages whole. Each
// request has one answer. The bytes themselves come back through an area of shared memory.
#pragma once

#include "base/descriptor.h"
#include "base/range.h"

#include <array>
#include <gpumem.h>
#include <string>

namespace gpumem::rescue {

/// Raise this with every change below. `Request::version` and `Answer` must keep their places.
inline constexpr uint32_t protocol_version = 2;

/// A page is a descriptor on its way, so few are.
inline constexpr uint32_t most_pages = 16;
inline constexpr uint32_t most_pieces = 512;
inline constexpr uint64_t largest_page = 512 * mebibyte;
/// The helper fills one part of the shared area while the other is emptied.
inline constexpr uint64_t batch_bytes = 32 * mebibyte;
inline constexpr uint64_t area_bytes = 2 * batch_bytes;

/// An idle helper holds some 530 MiB of the device, and takes half a second to start again.
inline constexpr uint64_t longest_rest_ns = 5'000'000'000;

struct Piece {
    uint32_t page;
    uint32_t offset;
    uint32_t size;
    uint32_t area_offset;
};

struct Request {
    enum Kind : uint32_t {
        start = 1, // with the shared area's descriptor
        copy,      // with a descriptor for each page
        rest,      // the helper may end if no request follows soon
        resume
    };

    uint32_t version = protocol_version;
    uint32_t kind = 0;
    uint32_t page_count = 0;
    uint32_t piece_count = 0;
    std::array<uint8_t, 16> device_uuid{};
    std::array<uint32_t, most_pages> page_sizes{};
    std::array<Piece, most_pieces> pieces{};

    /// Returns its index. The caller has checked that there is room, as for a piece.
    uint32_t add_page(uint64_t size) noexcept {
        page_sizes[page_count] = static_cast<uint32_t>(size);
        return page_count++;
    }
    void add_piece(uint32_t page, uint64_t offset, uint64_t size, uint64_t area_offset) noexcept {
        pieces[piece_count++] = {page, static_cast<uint32_t>(offset), static_cast<uint32_t>(size),
                                 static_cast<uint32_t>(area_offset)};
    }
};

struct Answer {
    gpumem_status_t status = GPUMEM_SUCCESS;
    std::array<char, 508> message{};
};

/// Throws an answer that is an error, or whose `size` as received is wrong. `tool` gave it.
void check_answer(Answer answer, size_t size, const std::string &tool);

class SharedArea {
public:
    /// Makes the shared memory.
    static Descriptor create();

    explicit SharedArea(const Descriptor &file);
    SharedArea(const SharedArea &) = delete;
    SharedArea &operator=(const SharedArea &) = delete;
    ~SharedArea();

    char *bytes() const noexcept { return bytes_; }

private:
    char *bytes_;
};

} // namespace gpumem::rescue

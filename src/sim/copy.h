// What the plain, strided and batched copies share.
#pragma once

#include "sim/regions.h"
#include "sim/stream.h"

namespace gpumem::sim {

// `depth` slices of `height` rows of `width` bytes. None is 0.
struct CopyShape {
    std::uint64_t width;
    std::uint64_t height = 1;
    std::uint64_t depth = 1;
};

// One end of a copy, and the device that reaches it. Its rows must not overlap each other.
struct CopyEnd {
    Address address;
    const Device &accessor;
    std::uint64_t row_pitch = 0;
    std::uint64_t slice_pitch = 0;
};

CopyEnd end_for(Address address, const Context &user);

bool is_pageable(Address address);
bool is_on_host(Address address);

// index * stride + base. Fails if that overflows.
std::uint64_t checked_offset(std::uint64_t index, std::uint64_t stride, std::uint64_t base);

class Copy final : public Work {
public:
    // Each end must be valid from its first byte to its last, the gaps between rows included.
    Copy(const CopyEnd &destination, const CopyEnd &source, const CopyShape &shape);

    // Takes the source's bytes now. Gives up the state lock meanwhile.
    void stage();

    Address destination() const { return destination_.bytes.address(); }
    Address source() const { return source_.bytes.address(); }
    std::uint64_t size() const { return shape_.width * shape_.height * shape_.depth; }
    std::uint64_t staged_size() const { return staged_.size(); }

    CUresult check(std::uint64_t queued) const override;
    bool is_brief() const override { return size() <= brief_bytes; }
    void run() const override;
    std::size_t weight() const override { return weight_with(staged_size()); }

    // A stream holds about 256 MiB of staged bytes at most.
    static std::size_t weight_with(std::uint64_t staged) { return 1 + staged / (256 * kibibyte); }

private:
    struct Rows {
        Rows(const CopyEnd &end, const CopyShape &shape, Operand::Use use);

        // Rows are numbered through all the slices.
        std::byte *at(std::uint64_t row, const CopyShape &shape) const;

        Operand bytes;
        std::uint64_t row_pitch;
        std::uint64_t slice_pitch;
    };

    Rows destination_;
    Rows source_;
    CopyShape shape_;
    std::vector<std::byte> staged_; // with no gaps between rows
};

enum class CopyCall { asynchronous, blocking };

// Queues a copy, and waits if the driver would.
CUresult queue_copy(const std::shared_ptr<Copy> &work, CUstream handle, CopyCall call);

} // namespace gpumem::sim

#include "support/marks.h"

#include <algorithm>
#include <bit>

namespace gpumem::testing {
namespace {

// As the kernel check_marks fills it.
struct Findings {
    std::uint64_t checks;
    std::uint64_t wrong_bytes;
    std::uint64_t first_tag;
    std::uint64_t first_offset;
};

std::uint64_t spacing_of(Marks marks) {
    constexpr std::uint64_t every_byte = 64;
    return marks.size <= 64 * KiB ? every_byte
                                  : std::min(std::bit_floor(marks.size / 32), 512 * KiB);
}

} // namespace

Marker::Marker(const Workspace &workspace)
    : write_(workspace.kernel("write_marks")), check_(workspace.kernel("check_marks")) {
    Context context = make_context();
    findings_ = make_buffer(context, Bytes(sizeof(Findings), 0), GPUMEM_MEMORY_PINNED);
}

gpumem_status_t Marker::write(gpumem_stream_t stream, Target target, Marks marks) const {
    return launch(write_, stream,
                  {target.buffer ? writes(target.buffer) : value(target.address), value(marks.size),
                   value(spacing_of(marks)), value(marks.tag)},
                  threads_for_data());
}

gpumem_status_t Marker::check(gpumem_stream_t stream, Target target, Marks marks,
                              std::uint64_t kept_bytes) {
    ++checks_queued_;
    // The findings are declared as read. As a write they would order all the checks, and so hide
    // the missing waits that the checks are there to find.
    return launch(check_, stream,
                  {target.buffer ? reads(target.buffer) : value(target.address), value(marks.size),
                   value(spacing_of(marks)), value(marks.tag), value(kept_bytes), reads(findings_)},
                  threads_for_data());
}

std::string Marker::damage() const {
    const Findings found = *static_cast<const Findings *>(address_of(findings_));
    if (found.wrong_bytes != 0) {
        return std::to_string(found.wrong_bytes) + " wrong bytes, the first at offset " +
               std::to_string(found.first_offset) + " of the block with tag " +
               std::to_string(found.first_tag);
    }
    if (found.checks == 0 || found.checks != checks_queued_) {
        return std::to_string(found.checks) + " of " + std::to_string(checks_queued_) +
               " checks ran";
    }
    return "";
}

} // namespace gpumem::testing

// Timed copies between the host and the device, which miss the CPU's cache and are all checked.
#pragma once

#include "harness.h"
#include "pattern.h"

#include <cstdlib>

namespace bench {

enum class Direction : bool { upload, download };
enum class HostKind : bool { ordinary, pinned };
enum class Copier : bool { gpumem, driver };

/// The memory at both ends. gpumem and the driver copy between the very same bytes.
struct Ends {
    /// Copies rotate through this much, which is many times any CPU's cache.
    static constexpr size_t lap_size = gibibyte;
    static constexpr size_t largest_shift = 16 * mebibyte;
    static constexpr size_t size = lap_size + largest_shift;

    explicit Ends(const Context &context);

    std::byte *host(HostKind kind) const {
        return kind == HostKind::ordinary ? ordinary.get() : pinned.get();
    }

    struct FreeOrdinary {
        void operator()(std::byte *memory) const { std::free(memory); }
    };

    std::unique_ptr<std::byte, FreeOrdinary> ordinary;
    RawPinned pinned = make_raw_pinned(size);
    Buffer device;
    CUdeviceptr device_address;
    DevicePattern device_pattern;
    RawStream stream = make_raw_stream();
};

/// Copies in one direction, each just after the last. They are checked a run at a time, before any
/// is overwritten. Each run reads the source at a new shift, so the destination never holds the
/// right bytes already, and needs no clearing, which would bring it into the cache.
class Traffic {
public:
    /// Fills the sources, so only the newest Traffic on `ends` can be used.
    Traffic(const Ends &ends, Direction direction);

    /// Each round is one copy, to completion.
    Round round(Copier copier, HostKind kind, size_t size);

    /// The seconds of a download of a whole lap into `host`, which is checked at once.
    double download_to(Copier copier, std::byte *host);

    /// Checks the copies since the last check.
    void check_run();

private:
    double next_copy(Copier copier, HostKind kind, size_t size);
    double timed_copy(Copier copier, std::byte *host, size_t device_offset, size_t size) const;

    const Ends &ends_;
    Direction direction_;
    HostKind run_kind_ = HostKind::ordinary;
    size_t run_begin_ = 0; // in the destination
    size_t run_end_ = 0;
    size_t shift_;
};

double gigabytes_per_second(size_t size, double seconds);

/// Adds the speed of both sides to the latest result.
void add_speeds(Harness &harness, size_t size, Times times);

} // namespace bench

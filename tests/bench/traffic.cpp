#include "traffic.h"

namespace bench {
namespace {

/// A whole page, so that every run has the same alignment.
constexpr size_t shift_step = 4096;

} // namespace

Ends::Ends(const Context &context)
    : ordinary(static_cast<std::byte *>(std::malloc(size))), device(make_buffer(context, size)),
      device_address(address_of(device)) {
    if (ordinary == nullptr) {
        throw std::bad_alloc();
    }
}

Traffic::Traffic(const Ends &ends, Direction direction)
    : ends_(ends), direction_(direction), shift_(shift_step) {
    // The destinations too: that touches their pages, and no run has a shift of 0.
    write_pattern(ends.ordinary.get(), Ends::size, 0);
    write_pattern(ends.pinned.get(), Ends::size, 0);
    ends.device_pattern.write(ends.device_address, Ends::size, 0);
}

Round Traffic::round(Copier copier, HostKind kind, size_t size) {
    return [this, copier, kind, size] { return next_copy(copier, kind, size); };
}

double Traffic::download_to(Copier copier, std::byte *host) {
    const double seconds = timed_copy(copier, host, shift_, Ends::lap_size);
    check_pattern(host, Ends::lap_size, shift_);
    return seconds;
}

void Traffic::check_run() {
    const size_t size = run_end_ - run_begin_;
    if (size == 0) {
        return;
    }
    if (direction_ == Direction::upload) {
        ends_.device_pattern.check(ends_.device_address + run_begin_, size, run_begin_ + shift_);
    } else {
        check_pattern(ends_.host(run_kind_) + run_begin_, size, run_begin_ + shift_);
    }
    run_begin_ = run_end_;
    shift_ = shift_ % Ends::largest_shift + shift_step;
}

double Traffic::next_copy(Copier copier, HostKind kind, size_t size) {
    if (kind != run_kind_) {
        check_run();
        run_kind_ = kind;
    }
    if (run_end_ + size > Ends::lap_size) {
        check_run();
        run_begin_ = 0;
        run_end_ = 0;
    }
    const size_t destination = run_end_;
    const size_t source = destination + shift_;
    run_end_ += size;
    return direction_ == Direction::upload
               ? timed_copy(copier, ends_.host(kind) + source, destination, size)
               : timed_copy(copier, ends_.host(kind) + destination, source, size);
}

double Traffic::timed_copy(Copier copier, std::byte *host, size_t device_offset,
                           size_t size) const {
    const bool up = direction_ == Direction::upload;
    if (copier == Copier::gpumem) {
        gpumem_buffer_t buffer = ends_.device.get();
        return seconds_of([&] {
            check(up ? gpumem_buffer_write(buffer, device_offset, host, size)
                     : gpumem_buffer_read(buffer, device_offset, host, size));
        });
    }
    const RawDriver &driver = raw();
    const CUdeviceptr address = ends_.device_address + device_offset;
    CUstream stream = ends_.stream.get();
    return seconds_of([&] {
        check(up ? driver.cuMemcpyHtoDAsync(address, host, size, stream)
                 : driver.cuMemcpyDtoHAsync(host, address, size, stream));
        check(driver.cuStreamSynchronize(stream));
    });
}

double gigabytes_per_second(size_t size, double seconds) {
    return static_cast<double>(size) / seconds / 1e9;
}

void add_speeds(Harness &harness, size_t size, Times times) {
    harness.add({"ours_gb_per_s", gigabytes_per_second(size, times.ours)});
    harness.add({"baseline_gb_per_s", gigabytes_per_second(size, times.baseline)});
}

} // namespace bench

// What the pool's choices cost: between many streams, and when it has to grow.
// No two sides share a pool, so neither finds memory that the other left behind.
#include "benchmarks.h"
#include "pattern.h"

#include <array>
#include <cmath>
#include <random>

namespace bench {
namespace {

void require_that(bool holds, const char *complaint) {
    if (!holds) {
        throw std::runtime_error(complaint);
    }
}

gpumem_pool_stats_t device_pool_stats(const Context &context) {
    gpumem_pool_stats_t stats{};
    stats.struct_size = sizeof stats;
    check(gpumem_context_get_stats(context.get(), GPUMEM_MEMORY_DEVICE, &stats));
    return stats;
}

/// Kernels of a chosen length, which count themselves as they end. The count is in a context of
/// its own and is passed by address, so it orders nothing and is in no pool that is measured.
class Jobs {
public:
    Jobs() { check(gpumem_buffer_write(finished_.get(), 0, &launched_, sizeof launched_)); }

    void launch(const Stream &stream, const Buffer &buffer, double seconds = 0) {
        const auto nanoseconds = static_cast<uint64_t>(seconds * 1e9);
        const std::array<gpumem_argument_t, 3> arguments{{
            buffer_argument(buffer.get(), GPUMEM_ACCESS_READ_WRITE),
            {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &nanoseconds, sizeof nanoseconds},
            {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &finished_address_, sizeof finished_address_},
        }};
        gpumem_launch_options_t options{};
        options.struct_size = sizeof options;
        options.stream = stream.get();
        check(gpumem_kernel_launch(kernel_.get(), &options, arguments.data(), arguments.size()));
        ++launched_;
    }

    /// This waits for none of the jobs, so it also shows that a round ran to completion.
    void check_all_finished() const {
        uint64_t finished = 0;
        check(gpumem_buffer_read(finished_.get(), 0, &finished, sizeof finished));
        require_that(finished == launched_, "a kernel that was launched has not run");
    }

private:
    Context context_ = make_context();
    Kernel kernel_ = load_kernel(context_, "hold_block");
    Buffer finished_ = make_buffer(context_, sizeof(uint64_t));
    CUdeviceptr finished_address_ = address_of(finished_);
    uint64_t launched_ = 0;
};

Buffer allocate_on(const Context &context, const Stream &stream, size_t size) {
    const gpumem_buffer_options_t options = options_for(stream);
    gpumem_buffer_t buffer = nullptr;
    check(gpumem_buffer_alloc(context.get(), size, &options, &buffer));
    return Buffer(buffer);
}

void free_without_waiting(Buffer &buffer) {
    check(gpumem_buffer_free_async(buffer.release()));
}

void finish_stream(const Stream &stream) {
    check(gpumem_stream_wait(stream.get(), GPUMEM_WAIT_FOREVER));
}

std::vector<Stream> make_streams(const Context &context, size_t count) {
    std::vector<Stream> streams(count);
    for (Stream &stream : streams) {
        stream = make_stream(context);
    }
    return streams;
}

/// The streams last for one round. A device has 8 hardware queues by default, and the two sides'
/// 12 streams would have to share some.
double overlap_round(Jobs &jobs, bool frees_at_once) {
    const Context context = make_context();
    const std::vector<Stream> streams = make_streams(context, 6);
    const auto pass = [&] {
        std::vector<Buffer> kept;
        for (const Stream &stream : streams) {
            Buffer buffer = allocate_on(context, stream, 256 * mebibyte);
            jobs.launch(stream, buffer, 0.020);
            if (frees_at_once) {
                free_without_waiting(buffer);
            } else {
                kept.push_back(std::move(buffer));
            }
        }
        for (Buffer &buffer : kept) {
            free_without_waiting(buffer);
        }
        for (const Stream &stream : streams) {
            finish_stream(stream);
        }
    };
    pass(); // warms the pool
    const double seconds = seconds_of(pass);
    jobs.check_all_finished();
    return seconds;
}

void overlap(Harness &harness, const char *name) {
    Jobs jobs;
    harness.compare(
        name, 7, [&] { return overlap_round(jobs, true); },
        [&] { return overlap_round(jobs, false); });
}

/// The pool is new, so the only freed memory in it is that of the long kernel.
Times urgent_round(Jobs &jobs) {
    const Context context = make_context();
    const Stream slow_stream = make_stream(context);
    const Stream urgent_stream = make_stream(context, INT32_MIN);
    Buffer large = allocate_on(context, slow_stream, 256 * mebibyte);
    Buffer small;
    Times times{};
    times.baseline = seconds_of([&] {
        jobs.launch(slow_stream, large, 0.300);
        free_without_waiting(large);
        times.ours = seconds_of([&] {
            small = allocate_on(context, urgent_stream, 64 * mebibyte);
            jobs.launch(urgent_stream, small);
            finish_stream(urgent_stream);
        });
        finish_stream(slow_stream);
    });
    jobs.check_all_finished();
    return times;
}

void urgent(Harness &harness, const char *name) {
    Jobs jobs;
    urgent_round(jobs);
    std::vector<double> urgent_times;
    std::vector<double> slow_times;
    for (int round = 0; round < 5; ++round) {
        const Times times = urgent_round(jobs);
        urgent_times.push_back(times.ours);
        slow_times.push_back(times.baseline);
    }
    harness.report(name, median(urgent_times), median(slow_times));
}

/// Replaces its buffers at random. Any count of streams gets the same slots and sizes.
class BufferServer {
public:
    BufferServer(Jobs &jobs, size_t stream_count)
        : jobs_(jobs), streams_(make_streams(context_, stream_count)) {
        for (Buffer &buffer : buffers_) {
            fill(buffer);
        }
        finish();
    }

    /// The mean seconds of an allocation. The frees and the launches are not timed.
    double round() {
        constexpr int steps = 5000;
        double seconds = 0;
        for (int step = 0; step < steps; ++step) {
            Buffer &buffer = buffers_[random_() % buffers_.size()];
            free_without_waiting(buffer);
            seconds += fill(buffer);
        }
        finish();
        return seconds / steps;
    }

    double reserved_over_live() const {
        const gpumem_pool_stats_t stats = device_pool_stats(context_);
        return static_cast<double>(stats.peak_reserved_bytes) /
               static_cast<double>(stats.peak_live_bytes);
    }

private:
    void finish() const {
        for (const Stream &stream : streams_) {
            finish_stream(stream);
        }
        jobs_.check_all_finished();
    }

    /// Returns the seconds of the allocation.
    double fill(Buffer &buffer) {
        const Stream &stream = streams_[random_() % streams_.size()];
        const auto size = static_cast<size_t>(std::exp2(size_exponent_(random_)));
        const double seconds = seconds_of([&] { buffer = allocate_on(context_, stream, size); });
        jobs_.launch(stream, buffer);
        return seconds;
    }

    Jobs &jobs_;
    Context context_ = make_context();
    std::vector<Stream> streams_;
    std::array<Buffer, 64> buffers_;
    std::mt19937_64 random_{1};
    std::uniform_real_distribution<double> size_exponent_{20, 29}; // 1 to 512 MiB
};

void server_streams(Harness &harness, const char *name) {
    Jobs jobs;
    BufferServer eight(jobs, 8);
    BufferServer one(jobs, 1);
    harness.compare(
        name, 9, [&] { return eight.round(); }, [&] { return one.round(); });
    harness.add({"reserved_over_live", eight.reserved_over_live()});
    harness.add({"baseline_reserved_over_live", one.reserved_over_live()});
}

/// Allocates and frees a pointer on each of its streams in turn.
class PointerTurns {
public:
    PointerTurns(size_t stream_count, uint32_t flags)
        : options_{sizeof options_, flags, nullptr, 0, nullptr}, streams_(stream_count) {
        for (RawStream &stream : streams_) {
            stream = make_raw_stream();
        }
    }
    PointerTurns(const PointerTurns &) = delete;
    PointerTurns &operator=(const PointerTurns &) = delete;
    ~PointerTurns() {
        for (const RawStream &stream : streams_) {
            gpumem_context_forget_stream(context_.get(), stream.get());
        }
    }

    /// Seconds for each allocation and its free.
    double round() const {
        constexpr size_t steps = 64'000;
        const double seconds = seconds_of([&] {
            for (size_t step = 0; step < steps; step += streams_.size()) {
                for (const RawStream &stream : streams_) {
                    void *address = nullptr;
                    check(gpumem_pointer_alloc_with_options(context_.get(), mebibyte, stream.get(),
                                                            &options_, &address));
                    check(gpumem_pointer_free_async(address));
                }
            }
        });
        for (const RawStream &stream : streams_) {
            check(raw().cuStreamSynchronize(stream.get()));
        }
        const gpumem_pool_stats_t stats = device_pool_stats(context_);
        require_that(stats.peak_reserved_bytes >= mebibyte && stats.live_blocks == 0,
                     "the pointers did not come from the pool and go back to it");
        return seconds / steps;
    }

private:
    Context context_ = make_context();
    gpumem_pointer_options_t options_;
    std::vector<RawStream> streams_;
};

template <uint32_t Flags>
void streams_64(Harness &harness, const char *name) {
    const PointerTurns many(64, Flags);
    const PointerTurns one(1, Flags);
    harness.compare(
        name, 9, [&] { return many.round(); }, [&] { return one.round(); });
}

constexpr size_t cold_size = 16 * gibibyte;

double cold_pool_round() {
    const Context context = make_context();
    const double seconds = seconds_of([&] {
        check(gpumem_buffer_free(make_buffer(context, cold_size).release()));
        check(gpumem_context_trim(context.get(), 0));
    });
    const gpumem_pool_stats_t stats = device_pool_stats(context);
    require_that(stats.peak_reserved_bytes >= cold_size && stats.reserved_bytes == 0,
                 "the pool did not take all the memory and give it back");
    return seconds;
}

double cold_driver_round() {
    return seconds_of([] {
        CUdeviceptr address = 0;
        check(raw().cuMemAlloc(&address, cold_size));
        check(raw().cuMemFree(address));
    });
}

void cold_16gib(Harness &harness, const char *name) {
    const Context current = make_context();
    harness.compare(name, 9, cold_pool_round, cold_driver_round);
}

void run_if_wanted(Harness &harness, const char *name, void (*benchmark)(Harness &, const char *)) {
    if (!harness.wants(name)) {
        return;
    }
    try {
        benchmark(harness, name);
    } catch (const OutOfDeviceMemory &shortage) {
        Harness::skip(name, shortage.what());
    }
}

} // namespace

void pool_policy(Harness &harness) {
    run_if_wanted(harness, "overlap", overlap);
    run_if_wanted(harness, "urgent", urgent);
    run_if_wanted(harness, "server_streams", server_streams);
    run_if_wanted(harness, "streams_64", streams_64<0>);
    run_if_wanted(harness, "streams_64_device_ordered", streams_64<GPUMEM_POINTER_DEVICE_ORDERED>);
    run_if_wanted(harness, "cold_16gib", cold_16gib);
}

} // namespace bench

// Upload, kernel and download on three streams, double-buffered: ordered by gpumem, or by hand.
#include "benchmarks.h"
#include "traffic.h"

#include <array>

namespace bench {
namespace {

constexpr int pipeline_rounds = 11;
constexpr size_t chunk_size = 8 * mebibyte;
constexpr size_t chunk_count = gibibyte / chunk_size;
constexpr size_t stream_size = chunk_size * chunk_count;

/// Both ends of every chunk, in pinned memory.
struct PinnedChunks {
    explicit PinnedChunks(const Context &context)
        : input(make_buffer(context, stream_size, GPUMEM_MEMORY_PINNED)),
          output(make_buffer(context, stream_size, GPUMEM_MEMORY_PINNED)),
          input_bytes(reinterpret_cast<std::byte *>(address_of(input))),
          output_bytes(reinterpret_cast<std::byte *>(address_of(output))) {
        write_pattern(input_bytes, stream_size, 0);
        write_pattern(output_bytes, stream_size, 0);
        for (size_t offset = 0; offset < stream_size; offset += chunk_size) {
            inputs.push_back(make_slice(input, offset, chunk_size));
            outputs.push_back(make_slice(output, offset, chunk_size));
        }
    }

    Buffer input;
    Buffer output;
    std::byte *input_bytes;
    std::byte *output_bytes;
    std::vector<Buffer> inputs;
    std::vector<Buffer> outputs;
};

/// One half of the double buffer. The addresses and the events are for the baseline.
struct Lane {
    Buffer input;
    Buffer output;
    CUdeviceptr input_address = address_of(input);
    CUdeviceptr output_address = address_of(output);
    RawEvent uploaded = make_raw_event();
    RawEvent computed = make_raw_event();
    RawEvent downloaded = make_raw_event();
};

using Lanes = std::array<Lane, 2>;

Lanes make_lanes(const Context &context, bool sliced) {
    const Buffer whole = make_buffer(context, sliced ? 4 * chunk_size : 0);
    const auto part = [&](size_t index) {
        return sliced ? make_slice(whole, index * chunk_size, chunk_size)
                      : make_buffer(context, chunk_size);
    };
    return {Lane{part(0), part(1)}, Lane{part(2), part(3)}};
}

/// What add_slowly takes after its two buffers.
struct KernelValues {
    uint64_t count = chunk_size / sizeof(uint64_t);
    uint64_t addend = 0;
    uint64_t nanoseconds = 0;
};

gpumem_argument_t value_argument(const uint64_t &value) {
    return {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &value, sizeof value};
}

class TrackedPipeline {
public:
    TrackedPipeline(const Context &context, const PinnedChunks &host, const Lanes &lanes)
        : host_(host), lanes_(lanes), kernel_(load_kernel(context, "add_slowly")),
          upload_(make_stream(context)), compute_(make_stream(context)),
          download_(make_stream(context)) {}

    void run(const KernelValues &values) const {
        const gpumem_launch_options_t options{sizeof options,
                                              0,
                                              {sweep_blocks, 1, 1},
                                              {sweep_threads, 1, 1},
                                              0,
                                              compute_.get(),
                                              {},
                                              0};
        for (size_t chunk = 0; chunk < chunk_count; ++chunk) {
            const Lane &lane = lanes_[chunk % lanes_.size()];
            const std::array arguments{buffer_argument(lane.input.get(), GPUMEM_ACCESS_READ),
                                       buffer_argument(lane.output.get(), GPUMEM_ACCESS_READ_WRITE),
                                       value_argument(values.count), value_argument(values.addend),
                                       value_argument(values.nanoseconds)};
            check(gpumem_buffer_copy_async(lane.input.get(), host_.inputs[chunk].get(),
                                           upload_.get()));
            check(
                gpumem_kernel_launch(kernel_.get(), &options, arguments.data(), arguments.size()));
            check(gpumem_buffer_copy_async(host_.outputs[chunk].get(), lane.output.get(),
                                           download_.get()));
        }
        check(gpumem_stream_wait(download_.get(), GPUMEM_WAIT_FOREVER));
    }

private:
    const PinnedChunks &host_;
    const Lanes &lanes_;
    Kernel kernel_;
    Stream upload_;
    Stream compute_;
    Stream download_;
};

class RawPipeline {
public:
    RawPipeline(const PinnedChunks &host, const Lanes &lanes) : host_(host), lanes_(lanes) {}

    void run(const KernelValues &values) const {
        for (size_t chunk = 0; chunk < chunk_count; ++chunk) {
            const Lane &lane = lanes_[chunk % lanes_.size()];
            wait(upload_, lane.computed);
            upload(chunk, lane, upload_);
            record(lane.uploaded, upload_);

            wait(compute_, lane.uploaded);
            wait(compute_, lane.downloaded);
            compute(values, lane, compute_);
            record(lane.computed, compute_);

            wait(download_, lane.computed);
            download(chunk, lane, download_);
            record(lane.downloaded, download_);
        }
        check(driver_.cuStreamSynchronize(download_.get()));
    }

    void run_serially(const KernelValues &values) const {
        for (size_t chunk = 0; chunk < chunk_count; ++chunk) {
            upload(chunk, lanes_[0], compute_);
            compute(values, lanes_[0], compute_);
            download(chunk, lanes_[0], compute_);
        }
        check(driver_.cuStreamSynchronize(compute_.get()));
    }

    double seconds_per_upload() const {
        std::vector<double> times(15);
        for (size_t chunk = 0; chunk < times.size(); ++chunk) {
            times[chunk] = seconds_of([&] {
                upload(chunk % chunk_count, lanes_[0], upload_);
                check(driver_.cuStreamSynchronize(upload_.get()));
            });
        }
        return median(times);
    }

private:
    void wait(const RawStream &stream, const RawEvent &event) const {
        check(driver_.cuStreamWaitEvent(stream.get(), event.get(), 0));
    }
    void record(const RawEvent &event, const RawStream &stream) const {
        check(driver_.cuEventRecord(event.get(), stream.get()));
    }
    void upload(size_t chunk, const Lane &lane, const RawStream &stream) const {
        check(driver_.cuMemcpyHtoDAsync(lane.input_address, host_.input_bytes + chunk * chunk_size,
                                        chunk_size, stream.get()));
    }
    void compute(KernelValues values, const Lane &lane, const RawStream &stream) const {
        CUdeviceptr input = lane.input_address;
        CUdeviceptr output = lane.output_address;
        std::array<void *, 5> parameters{&input, &output, &values.count, &values.addend,
                                         &values.nanoseconds};
        check(driver_.cuLaunchKernel(kernel_.function, sweep_blocks, 1, 1, sweep_threads, 1, 1, 0,
                                     stream.get(), parameters.data(), nullptr));
    }
    void download(size_t chunk, const Lane &lane, const RawStream &stream) const {
        check(driver_.cuMemcpyDtoHAsync(host_.output_bytes + chunk * chunk_size,
                                        lane.output_address, chunk_size, stream.get()));
    }

    const RawDriver &driver_ = raw();
    const PinnedChunks &host_;
    const Lanes &lanes_;
    RawKernel kernel_ = load_raw_kernel("add_slowly");
    RawStream upload_ = make_raw_stream();
    RawStream compute_ = make_raw_stream();
    RawStream download_ = make_raw_stream();
};

void pipeline(Harness &harness, const char *name, bool sliced) {
    const Context context = make_context();
    const PinnedChunks host(context);
    const Lanes lanes = make_lanes(context, sliced);
    const TrackedPipeline tracked(context, host, lanes);
    const RawPipeline by_hand(host, lanes);

    // With three stages of one length, overlap has the most to gain.
    const double kernel_seconds = by_hand.seconds_per_upload();
    KernelValues values;
    values.nanoseconds = static_cast<uint64_t>(kernel_seconds * 1e9);

    // Each round's kernel moves the pattern on further, so no round can pass on an earlier output.
    uint64_t position = 0;
    const auto checked_round = [&](const auto &run) {
        position += stream_size;
        values.addend = pattern_word(position);
        const double seconds = seconds_of(run);
        check_pattern(host.output_bytes, stream_size, position);
        return seconds;
    };
    const Times times = harness.compare(
        name, pipeline_rounds, [&] { return checked_round([&] { tracked.run(values); }); },
        [&] { return checked_round([&] { by_hand.run(values); }); });
    add_speeds(harness, stream_size, times);
    harness.add({"serial_seconds", checked_round([&] { by_hand.run_serially(values); })});
    harness.add({"kernel_seconds", kernel_seconds});
}

} // namespace

void pipelines(Harness &harness) {
    if (harness.wants("pipeline")) {
        pipeline(harness, "pipeline", false);
    }
    if (harness.wants("pipeline_slices")) {
        pipeline(harness, "pipeline_slices", true);
    }
}

} // namespace bench

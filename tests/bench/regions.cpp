// Pauses and resumes 8 GiB in 256 buffers, beside pinned copies of as many bytes.
#include "benchmarks.h"
#include "pattern.h"

#include <array>

namespace bench {
namespace {

constexpr size_t region_buffers = 256;
constexpr size_t region_buffer_bytes = 32 * mebibyte;
constexpr size_t region_bytes = region_buffers * region_buffer_bytes;

/// The times of one kind of call, and of its phases.
class PhaseTimes {
public:
    template <typename Call>
    double measure(gpumem_region_t region, Call &&call) {
        totals_.push_back(seconds_of([&] { check(call()); }));
        gpumem_region_info_t info{};
        info.struct_size = sizeof info;
        check(gpumem_region_get_info(region, &info));
        const std::array nanoseconds{info.prepare_ns, info.host_ns, info.pages_ns, info.copy_ns};
        for (size_t phase = 0; phase < phases_.size(); ++phase) {
            phases_[phase].push_back(static_cast<double>(nanoseconds[phase]) / 1e9);
        }
        return totals_.back();
    }

    double seconds() const { return median(totals_); }

    void report(Harness &harness, const std::string &name, double baseline) const {
        if (harness.wants(name)) {
            harness.report(name, seconds(), baseline);
            harness.add({"gigabytes_per_second", region_bytes / seconds() / 1e9});
            harness.add({"first_seconds", totals_.front()});
            add_phases(harness, "");
        }
    }

    void add_phases(Harness &harness, const std::string &prefix) const {
        const std::array names{"prepare_seconds", "host_seconds", "pages_seconds", "copy_seconds"};
        for (size_t phase = 0; phase < phases_.size(); ++phase) {
            harness.add({prefix + names[phase], median(phases_[phase])});
        }
    }

private:
    std::vector<double> totals_;
    std::array<std::vector<double>, 4> phases_;
};

/// The first and the last word of each buffer.
template <typename Visit>
void for_each_region_end(const std::vector<Buffer> &buffers, uint64_t round, Visit visit) {
    for (size_t index = 0; index < buffers.size(); ++index) {
        for (const size_t offset : {size_t{0}, region_buffer_bytes - sizeof(uint64_t)}) {
            visit(buffers[index].get(), offset,
                  pattern_word(index * region_buffer_bytes + offset) + round);
        }
    }
}

} // namespace

void regions(Harness &harness) {
    if (!harness.wants("pause_first") && !harness.wants("pause_again") &&
        !harness.wants("resume")) {
        return;
    }
    const Context context = make_context();
    gpumem_region_t region = nullptr;
    check(gpumem_context_get_region(context.get(), "weights", &region));
    const std::unique_ptr<gpumem_region, Free> owner(region);
    gpumem_buffer_options_t options = options_for(nullptr);
    options.region = region;
    std::vector<Buffer> buffers;
    for (size_t index = 0; index < region_buffers; ++index) {
        gpumem_buffer_t handle = nullptr;
        check(gpumem_buffer_alloc(context.get(), region_buffer_bytes, &options, &handle));
        buffers.emplace_back(handle);
    }

    uint64_t round = 0;
    const auto cycle = [&](PhaseTimes &pauses, PhaseTimes &resumes, uint32_t flags) {
        for_each_region_end(buffers, ++round,
                            [](gpumem_buffer_t buffer, size_t offset, uint64_t word) {
                                check(gpumem_buffer_write(buffer, offset, &word, sizeof word));
                            });
        const gpumem_resume_options_t keeping{sizeof keeping, flags};
        pauses.measure(region, [&] { return gpumem_region_pause(region, nullptr); });
        resumes.measure(region, [&] { return gpumem_region_resume(region, &keeping); });
        for_each_region_end(buffers, round,
                            [](gpumem_buffer_t buffer, size_t offset, uint64_t word) {
                                uint64_t found = 0;
                                check(gpumem_buffer_read(buffer, offset, &found, sizeof found));
                                if (found != word) {
                                    throw std::runtime_error("a resumed buffer has wrong bytes");
                                }
                            });
    };

    constexpr size_t pinned_bytes = 256 * mebibyte;
    const RawPinned pinned = make_raw_pinned(pinned_bytes);
    const Buffer other = make_buffer(make_context(), pinned_bytes);
    const CUdeviceptr address = address_of(other);
    const RawStream stream = make_raw_stream();
    const auto copy_all = [&](bool is_upload) {
        return seconds_of([&] {
            for (size_t done = 0; done < region_bytes; done += pinned_bytes) {
                check(is_upload ? raw().cuMemcpyHtoDAsync(address, pinned.get(), pinned_bytes,
                                                          stream.get())
                                : raw().cuMemcpyDtoHAsync(pinned.get(), address, pinned_bytes,
                                                          stream.get()));
            }
            check(raw().cuStreamSynchronize(stream.get()));
        });
    };

    // Each round starts and ends with no host memory.
    PhaseTimes first_pauses;
    PhaseTimes later_pauses;
    PhaseTimes resumes;
    PhaseTimes releasing_resumes;
    std::vector<double> downloads;
    std::vector<double> uploads;
    for (int rounds = 0; rounds < 3; ++rounds) {
        downloads.push_back(copy_all(false));
        uploads.push_back(copy_all(true));
        cycle(first_pauses, resumes, GPUMEM_RESUME_KEEP_HOST_MEMORY);
        cycle(later_pauses, resumes, GPUMEM_RESUME_KEEP_HOST_MEMORY);
        cycle(later_pauses, releasing_resumes, 0);
    }
    first_pauses.report(harness, "pause_first", median(downloads));
    later_pauses.report(harness, "pause_again", median(downloads));
    resumes.report(harness, "resume", median(uploads));
    if (harness.wants("resume")) {
        harness.add({"releasing_seconds", releasing_resumes.seconds()});
        releasing_resumes.add_phases(harness, "releasing_");
    }
}

} // namespace bench

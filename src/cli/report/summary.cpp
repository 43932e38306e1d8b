#include "cli/report/summary.h"

#include "cli/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

namespace gpumem::cli {
namespace {

// With the longest messages, this keeps a page under its limit.
constexpr size_t most_faults_shown = 4;

std::string name_power_of_two(size_t exponent) {
    constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    return std::to_string(1 << exponent % 10) + " " + units[exponent / 10];
}

// A class holds the sizes of one bit width.
std::string name_size_class(size_t width) {
    return width == 0 ? "0 B"
                      : name_power_of_two(width - 1) + " to under " + name_power_of_two(width);
}

class Summarizer {
public:
    explicit Summarizer(trace::Reader &reader) : reader_(reader) {
        stream_groups_[0] = summary_.streams.keep("default stream");
        for (size_t width = 0; width < size_groups_.size(); ++width) {
            size_groups_[width] = summary_.sizes.keep(name_size_class(width));
        }
    }

    Summary run() && {
        while (const trace::Record *record = reader_.next_record()) {
            summary_.last_place = reader_.is_versioned() ? record->time : summary_.last_place + 1;
            apply(*record);
        }
        summary_.recorded = reader_.is_versioned();
        return std::move(summary_);
    }

private:
    struct Groups {
        size_t label;
        size_t stream;
    };

    void apply(const trace::Record &record) {
        using Kind = trace::Record::Kind;
        switch (record.kind) {
        case Kind::block:
            if (record.event.operation == trace::Operation::allocate) {
                allocate(record);
            } else {
                free(record.event);
            }
            summary_.history.add(summary_.last_place, summary_.live.bytes, reserved_bytes_);
            break;
        case Kind::reserved:
            reserved_bytes_ = record.reserved_bytes;
            summary_.peak_reserved_bytes = std::max(summary_.peak_reserved_bytes, reserved_bytes_);
            summary_.history.add(summary_.last_place, summary_.live.bytes, reserved_bytes_);
            break;
        case Kind::stream:
            stream_groups_[record.stream] =
                summary_.streams.keep("stream " + std::to_string(record.stream) +
                                      (record.text.empty() ? "" : ": " + record.text));
            break;
        case Kind::fault:
            if (++summary_.fault_count <= most_faults_shown) {
                summary_.first_faults.push_back({record.time, summary_.live.bytes, record.text});
            }
            break;
        case Kind::exit:
            summary_.exited = true;
            break;
        }
    }

    void allocate(const trace::Record &record) {
        const uint64_t bytes = record.event.bytes;
        if (bytes > UINT64_MAX - summary_.live.bytes) {
            throw trace::Error(reader_.locate(record.line) + ": the live total overflows 64 bits");
        }
        blocks_.resize(reader_.slot_count());
        Groups &groups = blocks_[record.event.slot];
        groups = {summary_.labels.add(record.text, bytes), stream_groups_.at(record.stream)};
        check_live_labels(record.line);
        summary_.streams.add(groups.stream, bytes);
        summary_.sizes.add(size_groups_[std::bit_width(bytes)], bytes);
        summary_.live.bytes += bytes;
        ++summary_.live.blocks;
        ++summary_.allocations;

        if (summary_.live.bytes > summary_.peak.bytes) {
            summary_.peak = summary_.live;
            summary_.peak_place = summary_.last_place;
            summary_.labels.mark_peak();
            summary_.streams.mark_peak();
            summary_.sizes.mark_peak();
        }
    }

    // Here and not in the reader, since only a report keeps labels.
    void check_live_labels(uint64_t line) const {
        const Tally::Names names = summary_.labels.live_names();
        if (names.count > trace::most_live_labels) {
            throw trace::Error(reader_.locate(line) + ": too many distinct labels are live: over " +
                               std::to_string(trace::most_live_labels));
        }
        if (names.bytes > trace::most_label_bytes) {
            throw trace::Error(
                reader_.locate(line) + ": the distinct labels that are live are too " +
                "long in all: over " + std::to_string(trace::most_label_bytes) + " bytes");
        }
    }

    void free(const trace::Event &event) {
        const Groups &groups = blocks_[event.slot];
        summary_.labels.remove(groups.label, event.bytes);
        summary_.streams.remove(groups.stream, event.bytes);
        summary_.sizes.remove(size_groups_[std::bit_width(event.bytes)], event.bytes);
        summary_.live.bytes -= event.bytes;
        --summary_.live.blocks;
        ++summary_.frees;
    }

    trace::Reader &reader_;
    Summary summary_;
    uint64_t reserved_bytes_ = 0;
    std::vector<Groups> blocks_;                         // by slot
    std::unordered_map<uint64_t, size_t> stream_groups_; // by the stream's number
    std::array<size_t, 65> size_groups_{};               // by the size's bit width
};

} // namespace

Summary summarize(trace::Reader &reader) {
    return Summarizer(reader).run();
}

std::string describe_place(const Summary &summary, uint64_t place) {
    return summary.recorded ? format_duration(place) : "event " + format_count(place);
}

const char *explain_leaks(const Summary &summary) {
    if (summary.live.blocks == 0) {
        return "Every block was freed.";
    }
    if (!summary.recorded) {
        return "A plain trace does not say whether the program had ended, so these may not be "
               "leaks.";
    }
    if (!summary.exited) {
        return "The trace was cut short: the process crashed, was killed or is still running. "
               "These blocks were live where it stops, and may not be leaks.";
    }
    if (summary.fault_count != 0) {
        return "The process had a fault, and may have skipped its clean-up, so these may not be "
               "leaks.";
    }
    return "The process exited normally without freeing these blocks: they are leaks.";
}

} // namespace gpumem::cli

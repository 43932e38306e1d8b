// Text from the trace reaches the terminal only through escape_text.
#include "cli/report/text.h"

#include "cli/escape.h"
#include "cli/format.h"

#include <array>
#include <cstdio>

namespace gpumem::cli {
namespace {

// The name is last, so that the columns hold whatever its width.
std::string text_row(const std::string &size, const std::string &blocks, const std::string &share,
                     const std::string &name) {
    std::array<char, 96> columns{};
    std::snprintf(columns.data(), columns.size(), "  %12s %10s %7s  ", size.c_str(), blocks.c_str(),
                  share.c_str());
    return columns.data() + name + "\n";
}

// `noun` is what the groups are.
std::string text_table(const std::string &noun, const Ranking &ranking, uint64_t total_bytes) {
    std::string table = "\n" + text_row("size", "blocks", "share", noun);
    const auto add = [&](const std::string &name, const Amount &amount) {
        table += text_row(format_size(amount.bytes), format_count(amount.blocks),
                          format_share(amount.bytes, total_bytes), name);
    };
    for (const auto &[name, amount] : ranking.rows) {
        add(name.empty() ? "(no label)" : escape_text(name), amount);
    }
    if (ranking.other_groups != 0) {
        add("(" + count_of(ranking.other_groups, "other " + noun) + ")", ranking.others);
    }
    return table;
}

std::string text_figures(const Summary &summary, std::string_view trace_name) {
    const char *ending = summary.exited ? "exited normally" : "cut short";
    std::string text = "trace          " + escape_text(trace_name) + " (" +
                       (summary.recorded ? ending : "plain trace") + ")\n";
    text += "allocations    " + format_count(summary.allocations) + ", and " +
            count_of(summary.frees, "free") +
            (summary.recorded ? ", in " + format_duration(summary.last_place) : "") + "\n";
    text += "peak live      " + format_size(summary.peak.bytes) + " in " +
            count_of(summary.peak.blocks, "block") + ", at " +
            describe_place(summary, summary.peak_place) + "\n";
    if (summary.recorded) {
        text += "peak reserved  " + format_size(summary.peak_reserved_bytes) + "\n";
    }
    return text + "never freed    " + format_size(summary.live.bytes) + " in " +
           count_of(summary.live.blocks, "block") + "\n";
}

// Every line of a message is indented, so that none can pass for a line of the report.
std::string text_faults(const Summary &summary) {
    std::string text;
    for (const Summary::Fault &fault : summary.first_faults) {
        text += "\nFault at " + format_duration(fault.place) + ", with " +
                format_size(fault.live_bytes) + " live\n  ";
        for (const char character : escape_text(fault.message, Newlines::kept)) {
            text += character;
            text += character == '\n' ? "  " : "";
        }
        text += "\n";
    }
    if (const uint64_t more = summary.fault_count - summary.first_faults.size(); more != 0) {
        text += "\nThe trace has " + count_of(more, "later fault") + ".\n";
    }
    return text;
}

} // namespace

std::string render_text(const Summary &summary, std::string_view trace_name) {
    std::string text = text_figures(summary, trace_name) + text_faults(summary);
    if (const uint64_t peak = summary.peak.bytes; peak != 0) {
        text += "\nLive at the peak\n";
        if (summary.recorded) {
            text += text_table("label", summary.labels.rank_at_peak(), peak);
            text += text_table("stream", summary.streams.rank_at_peak(), peak);
        }
        text += text_table("block size", summary.sizes.rank_at_peak(), peak);
    }
    text += std::string("\nNever freed\n  ") + explain_leaks(summary) + "\n";
    if (summary.live.blocks != 0) {
        const Tally &tally = summary.recorded ? summary.labels : summary.sizes;
        text += text_table(summary.recorded ? "label" : "block size", tally.rank_now(),
                           summary.live.bytes);
    }
    return text;
}

} // namespace gpumem::cli

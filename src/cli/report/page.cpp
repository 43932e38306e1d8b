// Text from the trace reaches the page only through escape_html, and the script gets only numbers.
#include "cli/report/page.h"

#include "cli/escape.h"
#include "cli/format.h"

namespace gpumem::cli {
namespace {

constexpr std::string_view page_style =
#include "page.css.inc"
    ;
constexpr std::string_view chart_script =
#include "chart.js.inc"
    ;

constexpr std::string_view page_start = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
)";

std::string element(const std::string &tag, std::string_view content,
                    const std::string &attributes = "") {
    return "<" + tag + (attributes.empty() ? "" : " ") + attributes + ">" + std::string(content) +
           "</" + tag + ">";
}

std::string exact_size(const std::string &tag, uint64_t bytes) {
    return element(tag, format_size(bytes), "title='" + count_of(bytes, "byte") + "'");
}

std::string render_heading(const Summary &summary, const std::string &name) {
    std::string badges;
    if (summary.fault_count != 0) {
        badges += element("a", count_of(summary.fault_count, "fault"), "class=bad href=#faults");
    }
    if (!summary.recorded) {
        badges += element("span", "plain trace");
    } else if (summary.exited) {
        badges += element("span", "exited normally");
    } else {
        badges += element("span", "cut short", "class=bad");
    }
    return element("header",
                   element("h1", element("small", "gpumem report") + element("bdi", name)) +
                       element("div", badges, "class=badges"));
}

std::string render_figures(const Summary &summary) {
    std::string figures;
    const auto add = [&](const std::string &id, const char *name, const std::string &value,
                         const std::string &note) {
        figures +=
            element("div", element("span", name) + value + element("span", note), "id=" + id);
    };
    add("peak-live", "Peak live", exact_size("b", summary.peak.bytes),
        count_of(summary.peak.blocks, "block") + ", at " +
            describe_place(summary, summary.peak_place));
    if (summary.recorded) {
        add("peak-reserved", "Peak reserved", exact_size("b", summary.peak_reserved_bytes),
            summary.peak.bytes == 0
                ? "nothing was live"
                : format_share(summary.peak_reserved_bytes, summary.peak.bytes) + " of peak live");
    }
    add("never-freed", "Never freed", exact_size("b", summary.live.bytes),
        count_of(summary.live.blocks, "block"));
    add("allocations", "Allocations", element("b", format_count(summary.allocations)),
        count_of(summary.frees, "free") +
            (summary.recorded ? ", in " + format_duration(summary.last_place) : ""));
    return element("div", figures, "class=figures");
}

std::string render_chart(const Summary &summary) {
    const std::string legend =
        element("span", "live", "class='key live'") +
        (summary.recorded ? "<span class='key reserved'>reserved</span>" : "");
    return element("section",
                   element("header", element("h2", summary.recorded ? "Device memory over time"
                                                                    : "Memory by event") +
                                         legend +
                                         "<span class=hint>Drag to zoom</span>"
                                         "<button id=reset hidden>Show all</button>") +
                       "<div id=chart><svg role=img aria-label='Memory along the trace'></svg>"
                       "<div id=tip hidden></div></div>"
                       "<noscript>The chart needs JavaScript.</noscript>");
}

std::string render_faults(const Summary &summary) {
    std::string faults;
    for (const Summary::Fault &fault : summary.first_faults) {
        faults += element("h2", "Fault at " + format_duration(fault.place) + ", with " +
                                    format_size(fault.live_bytes) + " live");
        // A parser drops the newline that follows <pre>, so it must not be the message's.
        faults += element("pre", "\n" + escape_html(fault.message, Newlines::kept));
    }
    if (const uint64_t more = summary.fault_count - summary.first_faults.size(); more != 0) {
        faults += element("p", "The trace has " + count_of(more, "later fault") + ".");
    }
    return faults.empty() ? "" : element("section", faults, "id=faults");
}

std::string render_row(const std::string &name, const Amount &amount, uint64_t total_bytes) {
    const std::string share = format_share(amount.bytes, total_bytes);
    return element("tr", element("td", name) + exact_size("td", amount.bytes) +
                             element("td", format_count(amount.blocks)) +
                             element("td", share, "style='--share:" + share + "'")) +
           "\n";
}

// `noun` is what the groups are.
std::string render_table(const std::string &id, const std::string &noun, const Ranking &ranking,
                         uint64_t total_bytes) {
    std::string rows;
    for (const auto &[name, amount] : ranking.rows) {
        rows +=
            render_row(name.empty() ? element("i", "no label") : element("bdi", escape_html(name)),
                       amount, total_bytes);
    }
    std::string foot;
    if (ranking.other_groups != 0) {
        foot = render_row(element("i", count_of(ranking.other_groups, "other " + noun)),
                          ranking.others, total_bytes);
    }
    const std::string head =
        element("th", "By " + noun) + "<th>Size</th><th>Blocks</th><th>Share</th>";
    return element("div",
                   element("table",
                           element("thead", element("tr", head)) + element("tbody", rows) +
                               element("tfoot", foot),
                           "id=" + id),
                   "class=rows");
}

std::string render_peak(const Summary &summary) {
    const uint64_t total = summary.peak.bytes;
    std::string content;
    if (summary.recorded) {
        content += render_table("peak-labels", "label", summary.labels.rank_at_peak(), total);
        content += render_table("peak-streams", "stream", summary.streams.rank_at_peak(), total);
    }
    content += render_table("peak-sizes", "block size", summary.sizes.rank_at_peak(), total);
    return element("section", element("h2", "Live at the peak") +
                                  (total == 0 ? element("p", "No memory was live.") : content));
}

std::string render_leaks(const Summary &summary) {
    std::string content = element("h2", "Never freed") + element("p", explain_leaks(summary));
    if (summary.live.blocks != 0) {
        const Tally &tally = summary.recorded ? summary.labels : summary.sizes;
        content += render_table("leaks", summary.recorded ? "label" : "block size",
                                tally.rank_now(), summary.live.bytes);
    }
    return element("section", content);
}

void append_item(std::string &list, const std::string &item) {
    list += (list.empty() ? "" : ",") + item;
}

std::string render_chart_data(const Summary &summary) {
    std::string intervals;
    for (const History::Interval &interval : summary.history.intervals()) {
        std::string numbers;
        for (const uint64_t number :
             {interval.first_place, interval.last_place, interval.lowest_live,
              interval.highest_live, interval.last_live, interval.highest_reserved,
              interval.last_reserved}) {
            append_item(numbers, std::to_string(number));
        }
        append_item(intervals, "[" + numbers + "]");
    }
    std::string faults;
    for (const Summary::Fault &fault : summary.first_faults) {
        append_item(faults, std::to_string(fault.place));
    }
    const std::string json = std::string(R"({"recorded":)") +
                             (summary.recorded ? "true" : "false") + R"(,"end":)" +
                             std::to_string(summary.last_place) + R"(,"peakPlace":)" +
                             std::to_string(summary.peak_place) + R"(,"peakBytes":)" +
                             std::to_string(summary.peak.bytes) + R"(,"faults":[)" + faults +
                             R"(],"intervals":[)" + intervals + "]}";
    return element("script", json, "id=history type=application/json");
}

} // namespace

std::string render_page(const Summary &summary, std::string_view trace_name) {
    const std::string name = escape_html(trace_name);
    std::string page(page_start);
    for (const std::string &part : {
             element("title", name + " - gpumem report"),
             element("style", page_style),
             render_heading(summary, name),
             render_figures(summary),
             render_chart(summary),
             render_faults(summary),
             element("div", render_peak(summary) + render_leaks(summary), "class=columns"),
             render_chart_data(summary),
             element("script", chart_script),
         }) {
        page += part + "\n";
    }
    return page + "</html>\n";
}

} // namespace gpumem::cli

// The input is a trace, which goes through the reader and the report.
#include "cli/escape.h"
#include "cli/report/page.h"
#include "fuzz/target.h"

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>
#include <map>
#include <optional>

namespace gpumem::fuzz {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

struct Reading {
    std::vector<trace::Record> records;
    std::string refusal; // less the file's name
    bool has_warning = false;

    std::string meaning() const {
        std::string all = refusal + (has_warning ? "!" : "");
        for (const trace::Record &record : records) {
            for (const uint64_t number :
                 {uint64_t{static_cast<uint8_t>(record.kind)}, record.line, record.time,
                  record.event.id, record.event.bytes, record.reserved_bytes, record.stream}) {
                all += std::to_string(number) + " ";
            }
            all += record.text + "\n";
        }
        return all;
    }
};

Reading read_trace(std::string_view bytes) {
    const Descriptor file = file_holding(bytes);
    trace::Reader reader(path_of(file));
    Reading reading;
    try {
        while (const trace::Record *record = reader.next_record()) {
            reading.records.push_back(*record);
        }
    } catch (const trace::Error &error) {
        reading.refusal = error.what();
        reading.refusal.erase(reading.refusal.find(path_of(file)), path_of(file).size());
    }
    reading.has_warning = !reader.warning().empty();
    return reading;
}

std::string with_line_ends(std::string_view text, std::string_view ending) {
    std::string changed;
    for (size_t place = 0; place < text.size(); ++place) {
        place += text.substr(place).starts_with("\r\n") ? 1 : 0;
        changed += text[place] == '\n' || text[place] == '\r' ? ending : text.substr(place, 1);
    }
    return changed;
}

void check_refusal(const Reading &reading, std::string_view input, bool is_gzip) {
    const std::string &message = reading.refusal;
    EXPECT(message.size() < 400);
    EXPECT(std::all_of(message.begin(), message.end(),
                       [](char byte) { return byte >= ' ' && byte <= '~'; }));
    if (is_gzip && message.starts_with("cannot read ")) {
        EXPECT(contains(message, "gzip"));
        return;
    }
    EXPECT(message.starts_with(": line "));
    const uint64_t line = std::stoull(message.substr(7));
    EXPECT(line > (reading.records.empty() ? 0 : reading.records.back().line));
    const std::string text = with_line_ends(input, "\n");
    EXPECT(is_gzip ||
           line <= 1 + static_cast<uint64_t>(std::count(text.begin(), text.end(), '\n')));
}

struct LiveAllocation {
    std::string label;
    trace::Event event;
};
using LiveAllocations = std::map<uint64_t, LiveAllocation>;

void check_ranking(const cli::Ranking &ranking, const LiveAllocations &blocks, bool is_by_label) {
    std::map<std::string, cli::Amount> by_label;
    cli::Amount left;
    for (const auto &[id, block] : blocks) {
        for (cli::Amount *amount : {&by_label[block.label], &left}) {
            amount->bytes += block.event.bytes;
            ++amount->blocks;
        }
    }
    uint64_t previous = UINT64_MAX;
    for (const auto &[name, amount] : ranking.rows) {
        EXPECT(amount.bytes <= std::exchange(previous, amount.bytes));
        EXPECT(!is_by_label ||
               (amount.bytes == by_label[name].bytes && amount.blocks == by_label[name].blocks));
        left = {left.bytes - amount.bytes, left.blocks - amount.blocks};
    }
    EXPECT(left.bytes == ranking.others.bytes && left.blocks == ranking.others.blocks);
}

// The plain way to a report's figures: copy every live block at each new peak.
struct LiveModel {
    LiveAllocations live;
    LiveAllocations at_peak;
    uint64_t live_bytes = 0;
    uint64_t peak_bytes = 0;
    bool overflows = false;

    void enter(const trace::Record &record) {
        const trace::Event &event = record.event;
        if (event.operation == trace::Operation::free) {
            const trace::Event allocation = live.at(event.id).event;
            EXPECT(event.slot == allocation.slot && event.bytes == allocation.bytes);
            live.erase(event.id);
            live_bytes -= event.bytes;
            return;
        }
        for (const auto &[id, block] : live) {
            EXPECT(id != event.id && block.event.slot != event.slot);
        }
        live[event.id] = {record.text, event};
        overflows |= __builtin_add_overflow(live_bytes, event.bytes, &live_bytes);
        if (live_bytes > peak_bytes) {
            peak_bytes = live_bytes;
            at_peak = live;
        }
    }
};

void check_stays_text(const std::string &text) {
    const std::string escaped = cli::escape_html(text);
    EXPECT(escaped.size() <= 5 * text.size());
    EXPECT(escaped.find_first_of("<>\"'") == std::string::npos);
    EXPECT(std::count(escaped.begin(), escaped.end(), '&') ==
           std::count_if(text.begin(), text.end(), [](char byte) {
               return contains("<>&\"'", {&byte, 1});
           }));
    EXPECT(contains(text, "&") == contains(escaped, "&#38;"));
    // The C library is the judge of UTF-8.
    static const bool has_locale = std::setlocale(LC_CTYPE, "C.UTF-8") != nullptr;
    std::wstring wide(escaped.size(), L' ');
    EXPECT(has_locale && escaped.find('\0') == std::string::npos);
    const size_t length = std::mbstowcs(wide.data(), escaped.c_str(), wide.size());
    EXPECT(length <= wide.size());
    wide.resize(length);
    for (const wchar_t code : wide) {
        EXPECT(code >= ' ' && (code < 0x7F || code > 0x9F) && code != 0x202E && code <= 0x10FFFF);
    }
}

// Whatever a text holds, the page has it only in its escaped form.
void check_page(const cli::Summary &summary, std::string_view name) {
    const std::string page = cli::render_page(summary, name);
    EXPECT(page.size() < 5'000'000);
    EXPECT(contains(page, "<bdi>" + cli::escape_html(name) + "</bdi>"));
    for (const cli::Tally *tally : {&summary.labels, &summary.streams}) {
        for (const cli::Ranking::Row &row : tally->rank_at_peak().rows) {
            EXPECT(!summary.recorded || row.name.empty() ||
                   contains(page, "<td><bdi>" + cli::escape_html(row.name) + "</bdi></td>"));
        }
    }
    for (const cli::Summary::Fault &fault : summary.first_faults) {
        const std::string message = cli::escape_html(fault.message, cli::Newlines::kept);
        EXPECT(!contains(message, "<") && contains(page, "<pre>\n" + message + "</pre>"));
    }
}

void check_report(std::string_view input, const Reading &reading) {
    LiveModel reserved_bytes;
    uint64_t time = 0;
    for (const trace::Record &record : reading.records) {
        EXPECT(record.time >= std::exchange(time, record.time));
        check_stays_text(record.text);
        if (record.kind == trace::Record::Kind::block) {
            reserved_bytes.enter(record);
        }
    }
    const Descriptor file = file_holding(input);
    trace::Reader reader(path_of(file));
    std::optional<cli::Summary> summary;
    try {
        summary = cli::summarize(reader);
    } catch (const trace::Error &error) {
        EXPECT(reserved_bytes.overflows && contains(error.what(), ": line "));
        return;
    }
    EXPECT(!reserved_bytes.overflows);
    EXPECT(summary->peak.bytes == reserved_bytes.peak_bytes &&
           summary->live.bytes == reserved_bytes.live_bytes);
    for (const cli::Tally *tally : {&summary->labels, &summary->streams, &summary->sizes}) {
        check_ranking(tally->rank_at_peak(), reserved_bytes.at_peak, tally == &summary->labels);
        check_ranking(tally->rank_now(), reserved_bytes.live, tally == &summary->labels);
    }
    uint64_t highest = 0;
    for (const cli::History::Interval &interval : summary->history.intervals()) {
        highest = std::max(highest, interval.highest_live);
    }
    EXPECT(highest == reserved_bytes.peak_bytes);
    check_page(*summary, input.substr(0, 40));
}

} // namespace

bool check_trace_input(std::string_view input) {
    const Reading reading = read_trace(input);
    const bool is_accepted = reading.refusal.empty();
    const bool is_gzip = input.starts_with("\x1F\x8B");
    if (!is_gzip) {
        const std::string meaning = reading.meaning();
        for (const std::string_view ending : {"\n", "\r\n", "\r"}) {
            EXPECT(read_trace(with_line_ends(input, ending)).meaning() == meaning);
        }
        if (is_accepted && !input.starts_with(byte_order_mark)) {
            EXPECT(read_trace(std::string(byte_order_mark).append(input)).meaning() == meaning);
        }
    } else if (is_accepted) {
        EXPECT(!read_trace(std::string(input) + "a 1 1\n").refusal.empty());
        EXPECT(!read_trace(input.substr(0, input.size() - 1)).refusal.empty());
    }
    if (is_accepted) {
        check_report(input, reading);
    } else {
        check_refusal(reading, input, is_gzip);
    }
    return is_accepted;
}

} // namespace gpumem::fuzz

#include "order/fault_attribution.h"

#include "base/diagnostics.h"
#include "device/buffer_registry.h"
#include "order/timeline.h"

#include <set>

namespace gpumem {
namespace {

// They keep a message within what a trace records of it.
constexpr size_t longest_list = size_t{16} << 10;
constexpr size_t longest_summary = size_t{4} << 10;
constexpr size_t most_listed_bytes = size_t{40} << 10;

/// What does not fit is told by name alone, so that a rare kernel is not lost among the rest.
std::string list_of(const OperationLog::Unfinished &work) {
    std::string list = text("\n  ", work.stream, ":");
    auto line = work.lines.begin();
    for (; line != work.lines.end() && list.size() < longest_list; ++line) {
        list += text("\n    ", line->description);
    }
    if (line == work.lines.end()) {
        return list;
    }
    std::string summary = text("\n    and ", work.lines.end() - line, " more");
    std::set<std::string_view> names;
    for (; line != work.lines.end(); ++line) {
        if (names.insert(line->name).second) {
            const std::string item = text(names.size() == 1 ? ": " : ", ", line->name);
            if (summary.size() + item.size() > longest_summary) {
                return list + summary + ", ...";
            }
            summary += item;
        }
    }
    return list + summary;
}

} // namespace

void FaultAttribution::add(Timeline &timeline) {
    std::list<Timeline *> added{&timeline};
    const std::lock_guard lock(lock_);
    places_.emplace(&timeline, added.begin());
    timelines_.splice(timelines_.end(), added);
}

void FaultAttribution::remove(Timeline &timeline) noexcept {
    const std::lock_guard lock(lock_);
    if (const auto place = places_.extract(&timeline)) {
        timelines_.erase(place.mapped());
    }
}

MarkSet FaultAttribution::tails() {
    MarkSet tails;
    const std::lock_guard lock(lock_);
    for (Timeline *timeline : timelines_) {
        if (const Mark tail = timeline->tail();
            !tail.is_known_done() && !timeline->has_no_events()) {
            tails.add(tail);
        }
    }
    return tails;
}

std::string FaultAttribution::describe() {
    std::string lists;
    size_t unlisted_streams = 0;
    bool is_exact = diagnostics.debug;
    {
        const std::lock_guard lock(lock_);
        for (Timeline *timeline : timelines_) {
            const bool knows_progress = timeline->read_progress();
            const auto work =
                timeline->log().unfinished(timeline->known_done(), knows_progress ? 1 : SIZE_MAX);
            if (work.lines.empty()) {
                continue;
            }
            is_exact = is_exact && knows_progress;
            if (lists.size() >= most_listed_bytes) {
                ++unlisted_streams;
            } else if (knows_progress) {
                lists += text("\n  ", work.stream, ": ", work.lines[0].description);
            } else {
                lists += list_of(work);
            }
        }
    }
    if (unlisted_streams != 0) {
        lists += text("\n  and work on ", unlisted_streams, " more of the streams");
    }

    std::string message;
    if (lists.empty()) {
        message = ".\nAll the work that was queued through gpumem had finished, so other code's is "
                  "at fault";
    } else if (!is_exact) {
        message = text(
            ".\nOf the work queued through gpumem, this was not known to have finished:", lists,
            diagnostics.debug
                ? ""
                : "\nRun with GPUMEM_DEBUG=1 or GPUMEM_DEBUG=serial to narrow it down");
    } else {
        message = text(diagnostics.serial
                           ? ".\nThe operation that faulted, unless other code's did:"
                           : ".\nThe suspects, which are each stream's first unfinished operation:",
                       lists);
    }
    if (const std::string freed = buffer_registry::describe_latest_frees(); !freed.empty()) {
        message += text("\nThe buffers freed last, in case it is a use after free: ", freed);
    }
    return message;
}

} // namespace gpumem

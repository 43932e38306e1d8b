#include "order/mark.h"

#include "base/error.h"
#include "order/timeline.h"

namespace gpumem {

bool Mark::is_known_done() const noexcept {
    return timeline->is_known_done(sequence);
}

bool Mark::has_ended() const noexcept {
    try {
        return timeline->query(sequence);
    } catch (...) {
        return Error::current().ends_all_work();
    }
}

void Mark::wait(const Deadline &deadline) const {
    if (deadline.is_never()) {
        timeline->synchronize(sequence);
    } else {
        deadline.poll_until([this] { return timeline->query(sequence); });
    }
}

void MarkSet::add(Mark mark) {
    for (Mark &held : marks_) {
        if (held.timeline == mark.timeline) {
            held.sequence = std::max(held.sequence, mark.sequence);
            return;
        }
    }
    marks_.push_back(mark);
}

void MarkSet::add(const MarkSet &marks) {
    for (const Mark mark : marks) {
        add(mark);
    }
}

void MarkSet::clear() noexcept {
    marks_.erase_if([](Mark) { return true; });
}

bool MarkSet::covers(Mark mark) const noexcept {
    return std::any_of(begin(), end(), [mark](Mark held) {
        return held.timeline == mark.timeline && held.sequence >= mark.sequence;
    });
}

void MarkSet::drop_known_done() noexcept {
    marks_.erase_if([](Mark mark) { return mark.is_known_done(); });
}

bool MarkSet::have_ended() const noexcept {
    return std::all_of(begin(), end(), [](Mark mark) { return mark.has_ended(); });
}

void MarkSet::wait(const Deadline &deadline) const {
    for (const Mark mark : marks_) {
        mark.wait(deadline);
    }
}

void MarkSet::wait_until_ended() const {
    for (const Mark mark : marks_) {
        try {
            mark.wait(Deadline::never());
        } catch (const Error &error) {
            if (!error.ends_all_work()) {
                throw;
            }
        }
    }
}

} // namespace gpumem

#include "pointer/ordered_free.h"

#include "pointer/pointers.h"

namespace gpumem {

void OrderedFree::follow(const Note &note) {
    if (std::ranges::find(unmarked_, note.work, &Note::work) != unmarked_.end()) {
        return;
    }
    if (note.user != &owner_) {
        other_contexts_.push_back(note.user->context());
    }
    unmarked_.push_back(note);
}

const char *OrderedFree::keep_label(const char *label) {
    return label_.assign(label).c_str();
}

bool OrderedFree::find_work(MarkSet &out) {
    if (!mark_streams()) {
        if (!std::exchange(is_behind_capture_, true)) {
            ++owner_.frees_behind_captures();
        }
        return false;
    }
    if (!marks_.empty() && pass_to_next_user(marks_)) {
        marks_.clear();
    }
    if ((is_behind_capture_ || !marks_.empty() || !marks_elsewhere_.empty()) && !token_) {
        token_ = owner_.late_free_token();
    }
    if (std::exchange(is_behind_capture_, false)) {
        --owner_.frees_behind_captures();
    }
    out.add(marks_);
    out.add(marks_elsewhere_);
    return true;
}

/// False if a capture keeps some for later.
bool OrderedFree::mark_streams() {
    for (size_t index = unmarked_.size(); index-- != 0;) {
        const Note &note = unmarked_[index];
        // If it is forgotten after this question, its last mark comes after the free, and will do.
        UntrackedWork &work = note.outlasts_forgetting && note.work->is_forgotten()
                                  ? *note.user->device_work()
                                  : *note.work;
        if (note.user->try_marking(work, note.user == &owner_ ? marks_ : marks_elsewhere_)) {
            unmarked_.erase(unmarked_.begin() + static_cast<ptrdiff_t>(index));
        }
    }
    return unmarked_.empty();
}

} // namespace gpumem

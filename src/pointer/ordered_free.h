// The free of a raw pointer that must follow the work on some streams.
#pragma once

#include "order/deferred_release.h"
#include "stream/untracked_work.h"

#include <string>
#include <vector>

namespace gpumem {

class Pointers;

/// A stream that is being captured cannot be marked, and this task then keeps the block until it
/// can. It also keeps the block while another context's stream is at work on it: a mark from there
/// would bring that device's faults to this pool, and would say nothing once that context had
/// ended.
class OrderedFree : public DeferredRelease {
public:
    explicit OrderedFree(Pointers &owner) noexcept : owner_(owner) {}

    struct Note {
        std::shared_ptr<UntrackedWork> work;
        Pointers *user; // of the context that knows the stream
        /// Whether the stream may go on using the memory after it has been forgotten.
        bool outlasts_forgetting = false;
    };
    /// Takes no lock. The caller keeps the note's context alive during the call.
    void follow(const Note &note);

    /// A copy that lasts as long as this does.
    const char *keep_label(const char *label);

    /// While other processes hold the pointer, its free waits here and has not yet begun.
    struct Holders {
        Holders() = default;
        Holders(const Holders &) = delete;
        Holders &operator=(const Holders &) = delete;
        ~Holders();

        std::unique_ptr<OrderedFree> free;
    };
    std::weak_ptr<Holders> holders;
    std::shared_ptr<Holders> own_hold; // if set, until the pointer is freed

private:
    bool find_work(MarkSet &out) final;
    bool mark_streams();

    /// Makes the memory's next user wait for `marks`. False if the free itself has to.
    virtual bool pass_to_next_user(const MarkSet &marks) = 0;

    Pointers &owner_;
    std::string label_;
    std::shared_ptr<void> token_;
    bool is_behind_capture_ = false;
    std::vector<std::shared_ptr<void>> other_contexts_; // these go after their notes
    std::vector<Note> unmarked_;
    MarkSet marks_;
    MarkSet marks_elsewhere_;
};

} // namespace gpumem

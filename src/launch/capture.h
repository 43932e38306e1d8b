// What a stream's operations use while it is being captured.
#pragma once

#include "base/lock_order.h"
#include "launch/loaded_code.h"
#include "launch/temporaries.h"
#include "memory/buffer.h"

#include <set>

namespace gpumem {

/// Keeps all that it hears of alive, so that no memory of the graph's is recycled or moved.
class Capture final : public Recorder {
public:
    void note(std::span<const Use> uses) override;

    /// Its variables can be asked for later still, so each replay looks them up.
    void note_code(LoadedCode &code);

    /// Gives a view of `buffer`, whose memory may serve another temporary once the view and its
    /// slices are freed.
    Ref<Buffer> add_temporary(const Ref<Buffer> &buffer);

    /// Memory for a new buffer. A capture is one sequence, so whatever is captured later also runs
    /// later. Empty if no freed temporary suits.
    Ref<Buffer> reuse_temporary(const Request &request);

    struct Contents {
        std::vector<AnyRef> owners;
        std::vector<Use> uses;
        std::set<LoadedCode *> code;  // each is among the owners
        std::set<std::string> labels; // of the uses
    };
    Contents take_contents();

private:
    struct Before {
        bool operator()(const Use &left, const Use &right) const noexcept;
    };

    Mutex<LockRank::within_submission> mutex_;
    std::set<Use, Before> uses_;
    std::set<LoadedCode *> code_;
    std::set<std::string> labels_;
    std::map<const SlotHeader *, AnyRef> owners_;
    Temporaries temporaries_; // each is among the owners
};

} // namespace gpumem

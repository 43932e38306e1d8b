// The step numbers and host values of a state's marks, in a file in memory that the keeper holds.
//
// The host runs ahead of the GPU, so each mark has an entry of its own. It is written before its
// mark is queued, and stays until a later mark is known to have run. So whichever mark ran last,
// its entry is there.
#pragma once

#include "order/mark.h"
#include "share/descriptors.h"

#include <list>
#include <optional>
#include <string>

namespace gpumem::keep {

struct Entry {
    static constexpr uint64_t most_host_bytes = 16 * mebibyte;

    uint64_t step = 0;
    std::string host_values;

    /// Throws OUT_OF_RANGE.
    static void check_size(uint64_t host_bytes);
};

/// What the GPU writes. It names an entry, and says whether an update has begun since.
struct MarkWord {
    static constexpr uint32_t updating_bit = 1;

    uint32_t bits = 0;

    bool is_updating() const noexcept { return (bits & updating_bit) != 0; }
    MarkWord updating() const noexcept { return {bits | updating_bit}; }
};

/// It has no lock.
class Journal {
public:
    /// An empty one.
    Journal();
    explicit Journal(share::PrivateDescriptor file) noexcept : file_(std::move(file)) {}

    int file() const noexcept { return file_.get(); }

    /// Takes up a recovered journal at the entry that `word` names. Nothing if there is none.
    std::optional<Entry> resume_at(MarkWord word);

    /// Gives the word that names the new entry. It may reuse the room of older ones.
    MarkWord add(uint64_t step, std::string_view host_values);
    /// The word of the newest entry is written by the time of `mark`.
    void note_queued(Mark mark) noexcept { places_.back().written_by = mark; }

private:
    struct Place {
        Range range;
        std::optional<Mark> written_by;
    };

    void drop_passed() noexcept;
    uint64_t find_room(uint64_t size) const noexcept;

    share::PrivateDescriptor file_;
    std::list<Place> places_; // that the GPU's word may name, now or later; the oldest first
};

} // namespace gpumem::keep

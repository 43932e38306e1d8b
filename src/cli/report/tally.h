// What each group of blocks holds now, and what it held at the last peak.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace gpumem::cli {

struct Amount {
    uint64_t bytes = 0;
    uint64_t blocks = 0;
};

// The groups that hold most, largest first, and the sum of the others that hold any block.
struct Ranking {
    struct Row {
        std::string name;
        Amount amount;
    };
    std::vector<Row> rows;
    uint64_t other_groups = 0;
    Amount others;
};

// Every change and every peak takes constant time: a group saves its amount only when it first
// changes after a peak. Groups that are empty both now and at the peak are dropped in sweeps, so a
// program that labels each request anew costs no more than what it has live.
class Tally {
public:
    // Counts a block, and gives its group's number, which holds until the block is removed.
    size_t add(std::string_view name, uint64_t bytes);

    // The number of the group with this name, which holds for good.
    size_t keep(std::string_view name);
    void add(size_t group, uint64_t bytes);

    void remove(size_t group, uint64_t bytes);
    void mark_peak() { ++peaks_; }

    // Of the groups that hold a block now, but for the one with no name.
    struct Names {
        uint64_t count = 0;
        uint64_t bytes = 0;
    };
    Names live_names() const { return live_names_; }

    Ranking rank_at_peak() const { return rank(true); }
    Ranking rank_now() const { return rank(false); }

private:
    // With the longest labels, this keeps a page under its limit.
    static constexpr size_t most_rows = 100;
    static constexpr size_t no_group = SIZE_MAX;

    struct Group {
        std::string name;
        size_t hash = 0;
        Amount now;
        Amount saved;
        uint64_t saved_peak = 0; // the count of peaks at its last change
        bool kept = false;
    };
    struct Place {
        size_t hash = 0;
        size_t group = no_group;
    };

    Place &find(size_t hash, std::string_view name);
    size_t find_or_make(std::string_view name);
    void sweep();
    const Amount &amount_at_peak(const Group &group) const;
    Amount &change(size_t group);
    Ranking rank(bool at_peak) const;

    std::deque<Group> groups_;
    std::vector<size_t> idle_groups_;
    // Open addressing, at most half full. Among a million labels, each node that a chained table
    // visits is a cache miss.
    std::vector<Place> places_ = std::vector<Place>(256);
    uint64_t peaks_ = 0;
    Names live_names_;
};

} // namespace gpumem::cli

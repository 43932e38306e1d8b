#include "cli/report/tally.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace gpumem::cli {

size_t Tally::add(std::string_view name, uint64_t bytes) {
    const size_t group = find_or_make(name);
    add(group, bytes);
    return group;
}

size_t Tally::keep(std::string_view name) {
    const size_t group = find_or_make(name);
    groups_[group].kept = true;
    return group;
}

void Tally::add(size_t group, uint64_t bytes) {
    Amount &amount = change(group);
    amount.bytes += bytes;
    if (const std::string &name = groups_[group].name; amount.blocks++ == 0 && !name.empty()) {
        ++live_names_.count;
        live_names_.bytes += name.size();
    }
}

void Tally::remove(size_t group, uint64_t bytes) {
    Amount &amount = change(group);
    amount.bytes -= bytes;
    if (const std::string &name = groups_[group].name; --amount.blocks == 0 && !name.empty()) {
        --live_names_.count;
        live_names_.bytes -= name.size();
    }
}

// The name's place, or the empty one where it would go.
Tally::Place &Tally::find(size_t hash, std::string_view name) {
    for (size_t index = hash;; ++index) {
        Place &place = places_[index & (places_.size() - 1)];
        if (place.group == no_group || (place.hash == hash && groups_[place.group].name == name)) {
            return place;
        }
    }
}

size_t Tally::find_or_make(std::string_view name) {
    if (2 * (groups_.size() - idle_groups_.size()) >= places_.size()) {
        sweep();
    }
    const size_t hash = std::hash<std::string_view>()(name);
    Place &place = find(hash, name);
    if (place.group == no_group) {
        if (idle_groups_.empty()) {
            idle_groups_.push_back(groups_.size());
            groups_.emplace_back();
        }
        place = {hash, idle_groups_.back()};
        idle_groups_.pop_back();
        groups_[place.group].name = name;
        groups_[place.group].hash = hash;
    }
    return place.group;
}

// Leaves the table at most a third full, so the sweeps take constant time for each new group.
void Tally::sweep() {
    const auto is_needed = [&](const Group &group) {
        return group.kept || group.now.blocks != 0 || amount_at_peak(group).blocks != 0;
    };
    const auto needed = static_cast<size_t>(std::ranges::count_if(groups_, is_needed));
    places_.assign(std::max(places_.size(), std::bit_ceil(3 * needed)), Place{});
    idle_groups_.clear();
    for (size_t number = 0; number < groups_.size(); ++number) {
        if (const Group &group = groups_[number]; is_needed(group)) {
            find(group.hash, group.name) = {group.hash, number};
        } else {
            idle_groups_.push_back(number);
        }
    }
}

const Amount &Tally::amount_at_peak(const Group &group) const {
    return group.saved_peak == peaks_ ? group.saved : group.now;
}

Amount &Tally::change(size_t group) {
    Group &changed = groups_[group];
    if (changed.saved_peak != peaks_) {
        changed.saved_peak = peaks_;
        changed.saved = changed.now;
    }
    return changed.now;
}

Ranking Tally::rank(bool at_peak) const {
    struct Holder {
        Amount amount;
        const std::string *name;
    };
    std::vector<Holder> holders;
    for (const Group &group : groups_) {
        const Amount amount = at_peak ? amount_at_peak(group) : group.now;
        if (amount.blocks != 0) {
            holders.push_back({amount, &group.name});
        }
    }
    const auto shown = static_cast<ptrdiff_t>(std::min(holders.size(), most_rows));
    std::partial_sort(holders.begin(), holders.begin() + shown, holders.end(),
                      [](const Holder &one, const Holder &other) {
                          return std::tie(other.amount.bytes, *one.name) <
                                 std::tie(one.amount.bytes, *other.name);
                      });
    Ranking ranking;
    for (const Holder &holder : holders) {
        if (ranking.rows.size() < most_rows) {
            ranking.rows.push_back({*holder.name, holder.amount});
        } else {
            ++ranking.other_groups;
            ranking.others.bytes += holder.amount.bytes;
            ranking.others.blocks += holder.amount.blocks;
        }
    }
    return ranking;
}

} // namespace gpumem::cli

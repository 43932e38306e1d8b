// Things that wait for points in streams' work, sorted so that few of them need to be asked about.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>

namespace gpumem {

/// The positions of one line are reached in order. Line 0 stands for none.
struct PlaceInLine {
    uint64_t line = 0;
    uint64_t position = 0;

    auto operator<=>(const PlaceInLine &) const = default;
};

/// While the head of a line must wait, so must all behind it. Items with one place keep their
/// order.
template <typename Item>
class WaitingLines {
public:
    bool empty() const noexcept { return items_.empty(); }
    bool has_line(uint64_t line) const noexcept {
        const auto head = items_.lower_bound({line, 0});
        return head != items_.end() && head->first.line == line;
    }

    /// If this throws, `item` is as it was.
    void add(PlaceInLine place, Item &item) {
        items_.emplace(place, Item{})->second = std::move(item);
    }

    /// Calls `serve(item)` on the heads of the lines. It returns the place that the item still
    /// waits at, or nothing once the item is dealt with. This stops after `most_waiting` heads that
    /// have stayed where they were, and the next call goes on with the next line.
    template <typename Serve>
    void serve_heads(size_t most_waiting, Serve &&serve) {
        const uint64_t first = next_line_;
        serve_lines(first, UINT64_MAX, most_waiting, serve);
        serve_lines(0, first, most_waiting, serve);
    }

    /// Takes the head of each line in turn. There must be one.
    Item take_next_head() noexcept {
        const auto next = items_.lower_bound({next_line_, 0});
        auto head = items_.extract(next != items_.end() ? next : items_.begin());
        next_line_ = head.key().line + 1;
        return std::move(head.mapped());
    }

    template <typename Visitor>
    void for_each(Visitor &&visit) const {
        for (const auto &entry : items_) {
            visit(entry.second);
        }
    }

private:
    template <typename Serve>
    void serve_lines(uint64_t line, uint64_t end, size_t &most_waiting, Serve &serve) {
        while (most_waiting != 0) {
            const auto head = items_.lower_bound({line, 0});
            if (head == items_.end() || head->first.line >= end) {
                return;
            }
            line = head->first.line;
            const std::optional<PlaceInLine> place = serve(head->second);
            if (!place) {
                items_.erase(head);
            } else if (*place != head->first) {
                auto moved = items_.extract(head);
                moved.key() = *place;
                items_.insert(std::move(moved));
            } else {
                next_line_ = ++line;
                --most_waiting;
            }
        }
    }

    std::multimap<PlaceInLine, Item> items_;
    uint64_t next_line_ = 0;
};

} // namespace gpumem

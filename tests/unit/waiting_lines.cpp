#include "base/waiting_lines.h"

#include "support/catch.h"

#include <vector>

using namespace gpumem;

namespace {

/// Items that know their place, in lines that have each come to some position.
struct Queues {
    struct Item {
        int name = 0;
        PlaceInLine place;
    };

    void add(int name, PlaceInLine place) {
        Item item{name, place};
        lines.add(place, item);
    }

    /// The names of the items that were asked about.
    std::vector<int> serve(size_t most_waiting = SIZE_MAX) {
        std::vector<int> asked;
        lines.serve_heads(most_waiting, [&](const Item &item) {
            asked.push_back(item.name);
            return item.place.position <= reached[item.place.line] ? std::nullopt
                                                                   : std::optional(item.place);
        });
        return asked;
    }

    WaitingLines<Item> lines;
    std::map<uint64_t, uint64_t> reached;
};

} // namespace

TEST_CASE("only the head of a line that waits is asked about") {
    Queues queues;
    for (int name = 1000; name != 0; --name) {
        queues.add(name, {7, static_cast<uint64_t>(name)});
    }
    CHECK(queues.serve() == std::vector{1});
    queues.reached[7] = 2;
    CHECK(queues.serve() == std::vector{1, 2, 3});
    CHECK((queues.lines.has_line(7) && !queues.lines.has_line(6) && !queues.lines.has_line(8)));
    queues.reached[7] = 1000;
    CHECK(queues.serve().size() == 998);
    CHECK(queues.lines.empty());
}

TEST_CASE("items with one place are served in the order in which they came") {
    Queues queues;
    for (const int name : {3, 1, 2}) {
        queues.add(name, {1, 5});
    }
    queues.reached[1] = 5;
    CHECK(queues.serve() == std::vector{3, 1, 2});
}

TEST_CASE("a bounded round goes on where the last one stopped, so every line has its turn") {
    Queues queues;
    for (int name = 1; name <= 5; ++name) {
        queues.add(name, {static_cast<uint64_t>(name), 1});
    }
    CHECK(queues.serve(0).empty());
    CHECK(queues.serve(2) == std::vector{1, 2});
    queues.reached[3] = 1; // An item that is dealt with does not count towards the bound.
    CHECK(queues.serve(2) == std::vector{3, 4, 5});
    CHECK(queues.serve(3) == std::vector{1, 2, 4});
    CHECK(queues.serve() == std::vector{5, 1, 2, 4});
}

TEST_CASE("an item that now waits for another line moves there, and lets the next one through") {
    Queues queues;
    Queues::Item moving{1, {9, 4}};
    queues.lines.add({2, 1}, moving);
    queues.add(2, {2, 2});
    queues.add(3, {9, 3});
    queues.reached[2] = 2;
    CHECK(queues.serve() == std::vector{1, 2, 3});
    CHECK_FALSE(queues.lines.has_line(2));
    queues.reached[9] = 4;
    CHECK(queues.serve() == std::vector{3, 1});
}

TEST_CASE("heads are taken from each line in turn") {
    Queues queues;
    queues.add(11, {1, 1});
    queues.add(12, {1, 2});
    queues.add(13, {1, 3});
    queues.add(21, {2, 8});
    std::vector<int> taken;
    while (!queues.lines.empty()) {
        taken.push_back(queues.lines.take_next_head().name);
    }
    CHECK(taken == std::vector{11, 21, 12, 13});
}

#include "order/pending_work.h"

#include "order/timeline.h"
#include "support/catch.h"

#include <bitset>
#include <random>

using namespace gpumem;

namespace {

MarkSet conflicts_of(const PendingWork &work, Range range, Access access) {
    MarkSet marks;
    work.collect(range, access, marks);
    return marks;
}

} // namespace

TEST_CASE("a reader waits for the writer, and a writer for every reader") {
    std::array<Timeline, 3> streams;
    const Mark writer{streams.data(), 1};
    const Mark first_reader{&streams[1], 1};
    const Mark second_reader{&streams[2], 1};
    PendingWork work;
    work.declare({0, 100}, Access::write, writer);
    work.declare({0, 100}, Access::read, first_reader);
    work.declare({0, 100}, Access::read, second_reader);

    const MarkSet for_reader = conflicts_of(work, {10, 20}, Access::read);
    CHECK((for_reader.covers(writer) && !for_reader.covers(first_reader)));
    const MarkSet for_writer = conflicts_of(work, {10, 20}, Access::write);
    CHECK((for_writer.covers(first_reader) && for_writer.covers(second_reader)));
    CHECK(conflicts_of(work, {100, 200}, Access::write).empty());
}

TEST_CASE("work moves with exactly the bytes that change hands") {
    Timeline stream;
    PendingWork freed;
    freed.declare({0, 300}, Access::write, {&stream, 1});
    PendingWork recipient;
    freed.move_to(recipient, {100, 200});
    CHECK_FALSE(recipient.is_known_done({199, 200}));
    CHECK((recipient.is_known_done({0, 100}) && recipient.is_known_done({200, 300})));
    CHECK(freed.is_known_done({100, 200}));
    CHECK_FALSE((freed.is_known_done({99, 100}) || freed.is_known_done({200, 201})));

    CHECK(recipient.move_all_to(freed));
    CHECK_FALSE(freed.is_known_done({150, 151}));
    stream.note_done(1);
    CHECK(freed.is_known_done({0, 300}));
}

TEST_CASE("every operation follows all the earlier ones that it conflicts with, and no others") {
    constexpr size_t count = 400;
    struct Operation {
        Range range;
        Access access;
        Mark mark;
        std::bitset<count> follows;
    };
    const auto conflict = [](const Operation &first, const Operation &second) {
        return first.range.overlaps(second.range) &&
               (first.access == Access::write || second.access == Access::write);
    };

    std::mt19937_64 random(GENERATE(1U, 2U, 3U, 4U));
    std::array<Timeline, 6> streams;
    PendingWork work;
    std::vector<Operation> operations;
    for (size_t index = 0; index < count; ++index) {
        const uint64_t begin = random() % 4 == 0 ? 0 : random() % 64;
        Operation next{{begin, begin + (begin == 0 ? 80 : 1 + random() % 16)},
                       random() % 2 == 0 ? Access::read : Access::write,
                       {&streams.at(random() % streams.size()), index + 1},
                       {}};
        MarkSet waits;
        work.claim(next.range, next.access, next.mark, waits);

        bool sound = true;
        for (size_t earlier = index; earlier-- > 0;) {
            const Operation &other = operations[earlier];
            const bool awaited = std::find(waits.begin(), waits.end(), other.mark) != waits.end();
            if (awaited || other.mark.timeline == next.mark.timeline) {
                next.follows |= other.follows;
                next.follows.set(earlier);
            }
            sound = sound && (conflict(other, next) ? next.follows[earlier] : !awaited);
        }
        REQUIRE(sound);
        operations.push_back(next);
    }
}

TEST_CASE("the largest done part of a range lies between the work that is not known to be done") {
    std::array<Timeline, 2> streams;
    PendingWork work;
    CHECK(work.largest_done_part({0, 1000}) == Range{0, 1000});
    work.declare({100, 200}, Access::write, {streams.data(), 1});
    work.declare({500, 900}, Access::read, {&streams[1], 1});
    work.declare({600, 700}, Access::read, {streams.data(), 2});
    CHECK(work.largest_done_part({0, 1000}) == Range{200, 500});
    CHECK(work.largest_done_part({0, 250}) == Range{0, 100});
    CHECK(work.largest_done_part({450, 2000}) == Range{900, 2000});
    CHECK(work.largest_done_part({150, 550}) == Range{200, 500});
    CHECK(work.largest_done_part({120, 180}).empty());

    streams[0].note_done(1);
    CHECK(work.largest_done_part({0, 1000}) == Range{0, 500});
    streams[1].note_done(1);
    CHECK(work.largest_done_part({400, 1000}) == Range{700, 1000});
    streams[0].note_done(2);
    CHECK(work.largest_done_part({0, 1000}) == Range{0, 1000});
}

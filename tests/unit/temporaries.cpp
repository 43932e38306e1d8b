// The search for a capture's freed temporaries.
#include "launch/temporaries.h"

#include "support/catch.h"

#include <vector>

namespace gpumem {
namespace {

struct ManyTemporaries {
    static constexpr uint64_t size = 4096;

    explicit ManyTemporaries(size_t count) : owners(count) {
        for (const SlotHeader &owner : owners) {
            const uint64_t address = (tokens.size() + 1) * size;
            tokens.push_back(temporaries.add(&owner, {address, address + size}).token);
        }
    }

    /// The owner of the temporary that is reused, which is then freed again. Null if there is none.
    const SlotHeader *reuse(uint64_t wanted = size, uint64_t alignment = 256) {
        const auto lease = temporaries.reuse(wanted, alignment, [this](const SlotHeader *) {
            ++questions;
            return !are_held_elsewhere;
        });
        return lease ? lease->owner : nullptr;
    }

    Temporaries temporaries;
    std::vector<SlotHeader> owners;
    std::vector<std::shared_ptr<void>> tokens;
    size_t questions = 0;
    bool are_held_elsewhere = false;
};

} // namespace

TEST_CASE("the search for a freed temporary looks at no live one") {
    ManyTemporaries many(10'000);
    CHECK(many.reuse() == nullptr);
    CHECK(many.questions == 0);

    many.tokens[7'000].reset();
    CHECK(many.reuse() == &many.owners[7'000]);
    CHECK(many.questions == 1);
}

TEST_CASE("a freed temporary serves only a request that its size and address suit") {
    ManyTemporaries many(7);
    many.tokens.clear();
    CHECK(many.reuse(ManyTemporaries::size + 1) == nullptr);
    CHECK(many.reuse(1, 8 * ManyTemporaries::size) == nullptr);
    CHECK(many.reuse(1, 4 * ManyTemporaries::size) == &many.owners[3]);
    CHECK(many.questions == 1);
}

TEST_CASE("freed temporaries that something else holds cost little, and serve once it lets go") {
    ManyTemporaries many(10'000);
    many.are_held_elsewhere = true;
    many.tokens.clear();
    CHECK(many.reuse() == nullptr);

    many.questions = 0;
    CHECK(many.reuse() == nullptr);
    CHECK(many.questions <= 4);

    many.are_held_elsewhere = false;
    CHECK(many.reuse() != nullptr);
}

} // namespace gpumem

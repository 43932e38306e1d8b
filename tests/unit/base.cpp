#include "base/handle_table.h"
#include "base/settings.h"
#include "base/small_vector.h"
#include "support/catch.h"

#include <set>

using namespace gpumem;

namespace {

struct ShortLived {
    static constexpr HandleType handle_type = HandleType::event;
};

} // namespace

template <>
inline constexpr uint32_t gpumem::last_generation<ShortLived> = 3;

TEST_CASE("a slot whose generations run out retires, so no handle ever comes back") {
    using Table = HandleTable<ShortLived>;
    std::set<uint64_t> seen;
    for (int round = 0; round < 40; ++round) {
        const Handle handle = Table::open(make_ref<ShortLived>());
        CHECK(handle.generation() <= 3);
        CHECK(seen.insert(handle.bits).second);
        Table::close(handle);
    }
    for (const uint64_t stale : seen) {
        CHECK_THROWS_AS(Table::find({stale}), Error);
    }
}

TEST_CASE("sizes are read exactly") {
    CHECK(parse_size("18446744073709551615", 0) == UINT64_MAX);
    CHECK(parse_size(" 1.5 GiB\r\n", 0) == 1'610'612'736);
    CHECK(parse_size(".5k", 0) == 512);
    CHECK(parse_size("12.5%", UINT64_MAX) == UINT64_MAX / 8);
    for (const char *wrong : {"18446744073709551616", "16777216TiB", "1,5G", "1e9", ".", "0.5"}) {
        CHECK_THROWS_AS(parse_size(wrong, 100), Error);
    }
}

TEST_CASE("a small vector keeps its elements when it outgrows its inline room") {
    const auto counted = std::make_shared<int>();
    {
        SmallVector<std::shared_ptr<int>, 2> vector;
        for (int count = 0; count < 9; ++count) {
            vector.push_back(count % 3 == 0 ? nullptr : counted);
        }
        vector.erase_if([](const auto &element) { return !element; });
        CHECK(SmallVector(vector) == vector);
        CHECK(vector.size() == 6);
        CHECK(counted.use_count() == 7);
    }
    CHECK(counted.use_count() == 1);
}

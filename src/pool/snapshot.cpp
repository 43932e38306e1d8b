#include "pool/snapshot.h"

#include "pool/pool.h"

namespace gpumem {
namespace {

constexpr size_t labels_shown = 5;

template <typename Visitor>
void for_each_live(ArenaSet &arenas, Visitor &&visit) {
    arenas.for_each([&](Arena &arena) {
        const std::lock_guard guard(arena.lock());
        for (const Block &entry : arena.statistics_entries()) {
            if (entry.counts_as != 0) {
                visit(entry);
            }
        }
        for (const BlockHeap &heap : arena.inner_heaps()) {
            heap.for_each_used(visit);
        }
        for (const SizeClass size_class : size_classes) {
            arena.heap(size_class).for_each_used([&](const Block &block) {
                if (block.label != nullptr) { // or else it is hidden, or freed and held back
                    visit(block);
                }
            });
        }
    });
}

template <typename Visitor>
void for_each_live(Pool &pool, Visitor &&visit) {
    pool.for_each_part([&](Pool &part) {
        if (!part.arenas().is_paused()) {
            for_each_live(part.arenas(), visit);
        }
    });
}

template <typename Source>
std::vector<LiveBlock> list_live(Source &source) {
    std::vector<LiveBlock> blocks;
    for_each_live(source, [&](const Block &block) {
        blocks.push_back({block.address, block.requested, block.label});
    });
    std::sort(blocks.begin(), blocks.end(), [](const LiveBlock &left, const LiveBlock &right) {
        return left.address < right.address;
    });
    return blocks;
}

} // namespace

std::vector<LiveBlock> snapshot(ArenaSet &arenas) {
    return list_live(arenas);
}

std::vector<LiveBlock> snapshot(Pool &pool) {
    return list_live(pool);
}

std::string describe_largest(Pool &pool) {
    struct Total {
        uint64_t bytes = 0;
        uint64_t blocks = 0;
    };
    std::map<std::string, Total, std::less<>> totals;
    for_each_live(pool, [&](const Block &block) {
        auto known = totals.find(block.label);
        Total &total = known != totals.end() ? known->second : totals[block.label];
        total.bytes += block.requested;
        ++total.blocks;
    });

    std::string description;
    for (size_t shown = 0; shown < labels_shown && !totals.empty(); ++shown) {
        const auto largest = totals.extract(
            std::max_element(totals.begin(), totals.end(), [](const auto &left, const auto &right) {
                return left.second.bytes < right.second.bytes;
            }));
        const Total &total = largest.mapped();
        description += text(shown == 0 ? "; largest live: " : ", ",
                            largest.key().empty() ? "unlabelled" : text("\"", largest.key(), "\""),
                            " ", Bytes{total.bytes}, " in ", total.blocks,
                            total.blocks == 1 ? " block" : " blocks");
    }
    return description;
}

} // namespace gpumem

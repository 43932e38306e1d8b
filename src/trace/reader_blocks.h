// A trace's live blocks by id.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace gpumem::trace {

struct LiveBlock {
    uint64_t id = 0;
    size_t slot = 0;
    uint64_t bytes = 0;
    uint64_t line = 0; // of its allocation; 0 marks an empty place
};

// Open addressing, at most half full. With a million blocks live, std::unordered_map's cache misses
// take several times as long as the rest of the reading.
class LiveBlocks {
public:
    size_t size() const { return count_; }

    // Null if the id is not live. Valid until the next change.
    const LiveBlock *find(uint64_t id) const {
        const LiveBlock &block = places_[place_of(id)];
        return block.line != 0 ? &block : nullptr;
    }

    // Its id must not be live.
    void insert(const LiveBlock &block) {
        if (2 * ++count_ > places_.size()) {
            grow();
        }
        places_[place_of(block.id)] = block;
    }

    // The id must be live. Blocks that had to pass its place move up, so no search stops short.
    void erase(uint64_t id) {
        size_t gap = place_of(id);
        for (size_t place = wrap(gap + 1); places_[place].line != 0; place = wrap(place + 1)) {
            if (wrap(place - home_of(places_[place].id)) >= wrap(place - gap)) {
                places_[gap] = places_[place];
                gap = place;
            }
        }
        places_[gap] = {};
        --count_;
    }

private:
    size_t wrap(size_t place) const { return place & (places_.size() - 1); }

    // Two rounds, since ids are often addresses at one stride, which a single product can bunch.
    size_t home_of(uint64_t id) const {
        for (int round = 0; round < 2; ++round) {
            id *= 0x9E37'79B9'7F4A'7C15;
            id ^= id >> 32;
        }
        return wrap(id);
    }

    // The id's place, or the empty one where it would go.
    size_t place_of(uint64_t id) const {
        size_t place = home_of(id);
        while (places_[place].line != 0 && places_[place].id != id) {
            place = wrap(place + 1);
        }
        return place;
    }

    void grow() {
        std::vector<LiveBlock> larger(2 * places_.size());
        for (const LiveBlock &block : std::exchange(places_, std::move(larger))) {
            if (block.line != 0) {
                places_[place_of(block.id)] = block;
            }
        }
    }

    std::vector<LiveBlock> places_ = std::vector<LiveBlock>(16);
    size_t count_ = 0;
};

} // namespace gpumem::trace

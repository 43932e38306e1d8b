// A hash table by address that many threads can use at once.
#pragma once

#include "base/spin_lock.h"

#include <array>
#include <bit>
#include <cstdint>
#include <mutex>
#include <vector>

namespace gpumem {

/// Spreads an address over the high bits of the result.
constexpr uint64_t scatter(uint64_t address) noexcept {
    return address * 0x9E37'79B9'7F4A'7C15;
}

/// Open addressing, in shards with a lock each. 0 is not an address.
template <typename Value>
class AddressTable {
public:
    /// The address must not be there yet. If this throws, `value` has not been moved from.
    template <typename Given>
    void insert(uint64_t address, Given &&value) {
        Shard &shard = shard_of(address);
        const std::lock_guard lock(shard.lock);
        // Kept sparse, so that a search nearly always ends at its first place.
        if (4 * shard.count >= shard.entries.size()) [[unlikely]] {
            shard.grow();
        }
        Entry &entry = shard.entries[shard.find(address)];
        entry.address = address;
        entry.value = std::forward<Given>(value);
        ++shard.count;
    }

    /// Runs `visit(value)` under the shard's lock, if the address is there.
    template <typename Visitor>
    void visit(uint64_t address, Visitor &&visit) {
        Shard &shard = shard_of(address);
        const std::lock_guard lock(shard.lock);
        if (Entry *entry = shard.entry_of(address)) {
            visit(entry->value);
        }
    }

    /// Needs no memory.
    bool take(uint64_t address, Value &out) noexcept {
        Shard &shard = shard_of(address);
        const std::lock_guard lock(shard.lock);
        Entry *entry = shard.entry_of(address);
        if (entry == nullptr) {
            return false;
        }
        out = std::move(entry->value);
        shard.erase(static_cast<size_t>(entry - shard.entries.data()));
        return true;
    }

private:
    static constexpr int shard_bits = 5;

    /// So aligned that none straddles two cache lines.
    struct alignas(std::bit_ceil(sizeof(uint64_t) + sizeof(Value))) Entry {
        uint64_t address = 0;
        Value value;
    };

    struct alignas(64) Shard {
        SpinLock<LockRank::leaf> lock;
        int shift = 64; // from a hash to a place
        size_t count = 0;
        std::vector<Entry> entries;

        size_t home_of(uint64_t address) const noexcept {
            return (scatter(address) << shard_bits) >> shift;
        }
        size_t wrap(size_t place) const noexcept { return place & (SIZE_MAX >> shift); }

        /// The address's place, or the empty one where it would go.
        size_t find(uint64_t address) const noexcept {
            size_t place = home_of(address);
            while (entries[place].address != address && entries[place].address != 0) {
                place = wrap(place + 1);
            }
            return place;
        }

        Entry *entry_of(uint64_t address) noexcept {
            Entry *entry = count == 0 ? nullptr : &entries[find(address)];
            return entry != nullptr && entry->address != 0 ? entry : nullptr;
        }

        /// Moves up the entries that had to pass the gap, so that no search stops short.
        void erase(size_t gap) noexcept {
            for (size_t place = wrap(gap + 1); entries[place].address != 0;
                 place = wrap(place + 1)) {
                if (wrap(place - home_of(entries[place].address)) >= wrap(place - gap)) {
                    entries[gap] = std::move(entries[place]);
                    gap = place;
                }
            }
            entries[gap].address = 0;
            --count;
        }

        [[gnu::noinline]] void grow() {
            const int smaller_shift = entries.empty() ? 60 : shift - 1;
            std::vector<Entry> old((SIZE_MAX >> smaller_shift) + 1);
            old.swap(entries);
            shift = smaller_shift;
            for (Entry &entry : old) {
                if (entry.address != 0) {
                    entries[find(entry.address)] = std::move(entry);
                }
            }
        }
    };

    Shard &shard_of(uint64_t address) noexcept {
        return shards_[scatter(address) >> (64 - shard_bits)];
    }

    std::array<Shard, size_t{1} << shard_bits> shards_;
};

} // namespace gpumem

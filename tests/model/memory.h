// The sequential model: plain bytes, changed in the order of the calls. It knows no streams.
#pragma once

#include "support/objects.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace gpumem::testing::model {

// A context, and what its statistics must say.
struct Account {
    gpumem_context_t context = nullptr;
    bool uses_slabs = false;
    bool may_run_out = false; // its limit is lowered now and then
    std::array<std::atomic<std::uint64_t>, 3> least_live_bytes{};
    std::array<std::atomic<std::uint64_t>, 3> most_live_bytes{};
};

// One allocation. As in gpumem, it lives while a handle or a graph refers to it. Threads may share
// one if they change only disjoint parts.
struct Storage {
    // Memory with no account is not a pool's.
    Storage(std::shared_ptr<Account> owner, std::uint32_t memory_kind, std::size_t size);
    Storage(const Storage &) = delete;
    Storage &operator=(const Storage &) = delete;
    ~Storage() { count_as(0, 0); }

    void resize(std::size_t size);
    // For memory whose share of the live bytes the header gives only as bounds.
    void count_as(std::uint64_t least, std::uint64_t most);

    std::shared_ptr<Account> account;
    std::uint32_t kind;
    std::size_t alignment = 256;
    std::size_t max_size = 0;
    bool is_temporary = false;
    Bytes bytes;
    Bytes defined; // 1 or 0 for each byte

private:
    std::uint64_t least_counted_ = 0;
    std::uint64_t most_counted_ = 0;
};

struct Span {
    Span part(std::size_t start, std::size_t length) const {
        return {storage, offset + start, length};
    }
    std::uint8_t *bytes() const { return storage->bytes.data() + offset; }
    std::uint8_t *defined() const { return storage->defined.data() + offset; }
    bool overlaps(const Span &other) const;

    void forget() const;
    void store(const std::uint8_t *source) const;
    void copy_from(const Span &source) const;
    void fill(std::uint64_t pattern, std::size_t pattern_size) const;
    void add_to_words(std::uint32_t amount) const;

    // Describes the first defined byte that differs, or gives "". Undefined bytes take the values
    // seen, since they too must stay as they are until they are written.
    std::string compare(const std::uint8_t *actual) const;

    std::shared_ptr<Storage> storage;
    std::size_t offset = 0;
    std::size_t size = 0;
};

Span new_span(std::shared_ptr<Account> account, std::uint32_t kind, std::size_t size);

} // namespace gpumem::testing::model

// Finds a freed temporary for a new one, at a cost that the live ones do not add to.
#pragma once

#include "base/range.h"
#include "base/ref.h"

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

namespace gpumem {

/// The temporaries of one capture. The caller keeps their owners alive, and makes one call at a
/// time.
class Temporaries {
public:
    /// The use of a temporary, which counts as freed once the last copy of `token` is dropped. Any
    /// thread may drop it, also after the capture, and that allocates nothing.
    struct Lease {
        const SlotHeader *owner;
        std::shared_ptr<void> token;
    };

    /// Says whether nothing else holds the owner. Another graph may, though the token has gone.
    using IsUnused = std::function<bool(const SlotHeader *)>;

    Temporaries();

    Lease add(const SlotHeader *owner, Range range);

    /// The smallest freed temporary that suits, if any does.
    std::optional<Lease> reuse(uint64_t size, uint64_t alignment, const IsUnused &is_unused);

private:
    /// By size, and then by the alignment that the address happens to have.
    using Index = std::multimap<std::pair<uint64_t, uint64_t>, const SlotHeader *>;
    using Node = Index::node_type;

    class Freed;
    class Token;

    Lease lease(Node node);
    void recheck_some_held(const IsUnused &is_unused);

    std::shared_ptr<Freed> freed_;
    std::deque<Node> held_; // freed, but in other use when last asked about
};

} // namespace gpumem

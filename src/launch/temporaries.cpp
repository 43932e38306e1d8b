#include "launch/temporaries.h"

#include "base/lock_order.h"

#include <algorithm>
#include <bit>

namespace gpumem {

class Temporaries::Freed {
public:
    void put(Node node) noexcept {
        const std::lock_guard lock(mutex_);
        index_.insert(std::move(node));
    }

    /// Empty if none suits.
    Node take(uint64_t size, uint64_t alignment) noexcept {
        // A much larger one is better kept for a request of its own size.
        const uint64_t largest = std::max(2 * size, mebibyte);
        const std::lock_guard lock(mutex_);
        for (auto at = index_.lower_bound({size, alignment});
             at != index_.end() && at->first.first <= largest;
             at = index_.lower_bound({at->first.first, alignment})) {
            if (at->first.second >= alignment) {
                return index_.extract(at);
            }
        }
        return {};
    }

private:
    Mutex<LockRank::leaf> mutex_;
    Index index_;
};

class Temporaries::Token {
public:
    Token(std::shared_ptr<Freed> freed, Node node) noexcept
        : freed_(std::move(freed)), node_(std::move(node)) {}
    Token(const Token &) = delete;
    Token &operator=(const Token &) = delete;
    ~Token() { freed_->put(std::move(node_)); }

private:
    std::shared_ptr<Freed> freed_;
    Node node_;
};

Temporaries::Temporaries() : freed_(std::make_shared<Freed>()) {}

Temporaries::Lease Temporaries::add(const SlotHeader *owner, Range range) {
    const uint64_t alignment = uint64_t{1} << std::countr_zero(range.begin);
    Index single{{{range.size(), alignment}, owner}};
    return lease(single.extract(single.begin()));
}

std::optional<Temporaries::Lease> Temporaries::reuse(uint64_t size, uint64_t alignment,
                                                     const IsUnused &is_unused) {
    recheck_some_held(is_unused);
    while (Node node = freed_->take(size, alignment)) {
        if (is_unused(node.mapped())) {
            return lease(std::move(node));
        }
        held_.push_back(std::move(node));
    }
    return std::nullopt;
}

Temporaries::Lease Temporaries::lease(Node node) {
    const SlotHeader *owner = node.mapped();
    return {owner, std::make_shared<Token>(freed_, std::move(node))};
}

/// Nothing tells when those become unused, so each request asks about a few of them in turn.
void Temporaries::recheck_some_held(const IsUnused &is_unused) {
    constexpr size_t most_rechecked = 4;
    for (size_t left = std::min(held_.size(), most_rechecked); left != 0; --left) {
        if (is_unused(held_.front().mapped())) {
            freed_->put(std::move(held_.front()));
        } else {
            held_.push_back(std::move(held_.front()));
        }
        held_.pop_front();
    }
}

} // namespace gpumem

// Tells one reader which objects have changed, with no lock and no memory.
#pragma once

#include <atomic>
#include <utility>

namespace gpumem {

/// An object is on the list at most once. Its own lock must be held to post or to unmark its link,
/// and the reader's lock to call `take`.
template <typename T>
class PostedList {
public:
    class Link {
    public:
        explicit Link(T &owner) noexcept : owner_(owner) {}

        bool is_posted() const noexcept { return is_posted_.load(std::memory_order_relaxed); }
        /// For the reader, once it has taken the object. The next change posts it again.
        void unmark() noexcept { is_posted_.store(false, std::memory_order_relaxed); }

    private:
        friend PostedList;
        T &owner_;
        Link *next_ = nullptr;
        std::atomic<bool> is_posted_{false};
    };

    void post(Link &link) noexcept {
        if (!link.is_posted()) [[unlikely]] {
            push(link);
        }
    }

    /// Null if nothing is posted.
    T *take() noexcept {
        if (taken_ == nullptr && newest_.load(std::memory_order_relaxed) != nullptr) {
            taken_ = newest_.exchange(nullptr, std::memory_order_acquire);
        }
        return taken_ == nullptr ? nullptr : &std::exchange(taken_, taken_->next_)->owner_;
    }

private:
    [[gnu::noinline]] void push(Link &link) noexcept {
        link.is_posted_.store(true, std::memory_order_relaxed);
        link.next_ = newest_.load(std::memory_order_relaxed);
        while (!newest_.compare_exchange_weak(link.next_, &link, std::memory_order_release,
                                              std::memory_order_relaxed)) {
        }
    }

    std::atomic<Link *> newest_{nullptr};
    Link *taken_ = nullptr;
};

} // namespace gpumem

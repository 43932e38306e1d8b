// Lets a thread wait for the things that had begun when it asked, and for no later ones.
#pragma once

#include "base/deadline.h"
#include "base/lock_order.h"
#include "base/process.h"

#include <memory>

namespace gpumem {

class Tokens {
public:
    /// Held until the thing has ended. Needs no memory.
    std::shared_ptr<void> take() noexcept {
        const std::lock_guard lock(mutex_);
        return current_;
    }

    /// Waits for the tokens that have been taken so far.
    void wait(const Deadline &deadline) {
        std::unique_lock lock(mutex_);
        if (current_.use_count() == 1) {
            return;
        }
        const std::weak_ptr<Token> awaited = current_;
        current_->later = std::make_shared<Token>();
        current_ = std::shared_ptr(current_->later);
        lock.unlock();
        deadline.poll_until([&] { return awaited.expired() || !process::is_running(); });
    }

private:
    struct Token {
        std::shared_ptr<Token> later; // so that tokens expire in order
    };

    Mutex<LockRank::leaf> mutex_;
    std::shared_ptr<Token> current_ = std::make_shared<Token>();
};

} // namespace gpumem

#include "share/turns.h"

#include "base/immortal.h"
#include "share/link.h"

#include <poll.h>

namespace gpumem::share {
namespace {

class Turns {
public:
    Turns(std::shared_ptr<Device> device, PrivateDescriptor socket, bool has_turn)
        : device_(std::move(device)), link_(std::move(socket)),
          turn_(has_turn ? Turn::here : Turn::there) {
        link_.join();
    }

    void require_turn() {
        const std::lock_guard lock(mutex_);
        require_turn_locked();
    }

    /// Passes the turn now if there is no work, and otherwise in a later `settle`.
    void hand_over_after(const MarkSet &work) {
        const std::lock_guard lock(mutex_);
        require_turn_locked();
        if (!work.empty()) {
            work_.clear();
            work_.add(work);
            turn_ = Turn::leaving;
        } else if (link_.pass_turn()) {
            turn_ = Turn::there;
        } else {
            fail_as_gone();
        }
    }

    void settle() {
        const std::lock_guard lock(mutex_);
        if (turn_ != Turn::leaving || !work_.have_ended()) {
            return;
        }
        turn_ = Turn::there;
        work_.drop_known_done();
        try {
            // Work that a fault has ended leaves wrong bytes.
            if (work_.empty() && !device_->is_dead()) {
                link_.pass_turn();
                return;
            }
        } catch (...) {
            defer_error(Error::current());
        }
        has_left_ = true;
        link_.leave();
    }

    void take_over(const Deadline &deadline) {
        for (;;) {
            std::unique_lock lock(mutex_);
            device_->require_alive();
            const Link::State state = link_.listen();
            if (turn_ == Turn::here || (turn_ == Turn::there && link_.take_turn())) {
                turn_ = Turn::here;
                return;
            }
            if (state == Link::State::ended || link_.has_heard_a_leave() || has_left_) {
                fail_as_gone();
            }
            lock.unlock();
            if (!pause_for(link_.socket(), POLLIN, deadline)) {
                fail(GPUMEM_ERROR_TIMEOUT, "timed out: the other process still has the turn");
            }
            if (state == Link::State::closing) {
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
            }
        }
    }

    /// The buffer's work has ended.
    void finish() noexcept {
        deferring_errors([this] { settle(); });
        const std::lock_guard lock(mutex_);
        link_.leave();
    }

private:
    enum class Turn : uint8_t { here, leaving, there };

    void require_turn_locked() {
        device_->require_alive();
        if (turn_ != Turn::here) {
            fail(
                GPUMEM_ERROR_INVALID_STATE,
                "this process does not have the buffer's turn: call gpumem_buffer_take_over first");
        }
        if (link_.listen() != Link::State::open || link_.has_heard_a_leave()) {
            fail_as_gone();
        }
    }

    [[noreturn]] static void fail_as_gone() {
        fail(GPUMEM_ERROR_DISCONNECTED,
             "the other process has ended, has faulted, or has freed its side of the buffer. The "
             "memory stays valid");
    }

    std::shared_ptr<Device> device_;
    Mutex<LockRank::resources> mutex_;
    Link link_;
    Turn turn_;
    MarkSet work_; // while the turn is leaving
    bool has_left_ = false;
};

/// The partner hears of the free only once this side's work has ended.
class Pairing final : public Backing {
public:
    Pairing(Ref<Buffer> bytes, std::shared_ptr<Turns> turns) noexcept
        : bytes_(std::move(bytes)), turns_(std::move(turns)) {}
    ~Pairing() override { turns_->finish(); }

    const std::shared_ptr<Turns> &turns() const noexcept { return turns_; }

    Worker *begin_release(PendingWork & /*work*/) noexcept override {
        bool is_idle = false;
        deferring_errors([&] {
            is_idle = bytes_->all_work().conflicts().empty();
            token_ = is_idle ? nullptr : bytes_->context_memory().unmapping_token();
        });
        return is_idle ? nullptr : &Worker::releases();
    }

private:
    bool find_work(MarkSet &out) override {
        bytes_->all_work().collect_conflicts(out);
        return true;
    }

    std::shared_ptr<void> token_; // goes after the memory has
    Ref<Buffer> bytes_;
    std::shared_ptr<Turns> turns_;
};

struct HandOver final : DeferredRelease {
    bool find_work(MarkSet &out) override {
        out.add(work);
        return true;
    }
    void run() override {
        if (const std::shared_ptr<Turns> paired = turns.lock()) {
            paired->settle();
        }
    }

    std::weak_ptr<Turns> turns;
    MarkSet work;
};

/// The other two threads can be held up for long, by the user's code or by a context's end.
Worker &turns_worker() noexcept {
    static Immortal<Worker> worker("gpumem-turns");
    return *worker;
}

const std::shared_ptr<Turns> &turns_of(const Buffer &buffer) {
    const auto *pairing = dynamic_cast<const Pairing *>(buffer.backing());
    if (pairing == nullptr) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, buffer.describe(),
             " is not paired: only the two handles that gpumem_buffer_send_paired leads to take "
             "turns, and their slices do not");
    }
    return pairing->turns();
}

} // namespace

Ref<Buffer> make_paired(const Ref<Buffer> &buffer, PrivateDescriptor socket, bool has_turn) {
    auto turns = std::make_shared<Turns>(buffer->context_memory().shared_device(),
                                         std::move(socket), has_turn);
    Ref<Buffer> paired = Buffer::view(buffer, buffer->range(), true);
    paired->set_backing(
        std::make_unique<Pairing>(Buffer::view(buffer, buffer->range(), true), std::move(turns)));
    return paired;
}

void hand_over(const Buffer &paired) {
    Turns &turns = *turns_of(paired);
    turns.require_turn();
    paired.wait(Deadline::interruptible());
    turns.hand_over_after({});
}

void hand_over_async(const Buffer &paired) {
    const std::shared_ptr<Turns> &turns = turns_of(paired);
    auto task = std::make_unique<HandOver>();
    task->turns = turns;
    paired.all_work().collect_conflicts(task->work);
    turns_worker().start();
    turns->hand_over_after(task->work);
    if (!task->work.empty()) {
        turns_worker().post(std::move(task));
    }
}

void take_over(const Buffer &paired, uint64_t timeout_ns) {
    turns_of(paired)->take_over(Deadline::interruptible(timeout_ns));
}

} // namespace gpumem::share

// Operations on regions. Each thread has its own, whose memory lasts one operation.
#include "model/operations.h"

#include <list>
#include <thread>

namespace gpumem::testing::model {
namespace {

class RegionVisit {
public:
    explicit RegionVisit(Actor &visitor)
        : actor(visitor), account_(actor.one_of(actor.stage.accounts)) {
        if (account_->uses_slabs) {
            throw NothingToDo();
        }
        const std::string name = "thread " + std::to_string(actor.index);
        MUST(gpumem_context_get_region, account_->context, name.c_str(), region_.out());
    }

    void step() {
        switch (actor.below(8)) {
        case 0:
        case 1:
            return add_buffer();
        case 2:
            return add_pointer();
        case 3:
            return drop_one();
        case 4:
            return is_paused_ ? resume() : pause();
        default:
            return exchange_bytes();
        }
    }

    void finish() {
        if (!is_paused_) {
            pause();
        }
        while (is_paused_) {
            resume();
            if (is_paused_) {
                drop_one(); // With nothing left, it fits under any limit.
                std::this_thread::yield();
            }
        }
        for (const Member &member : members_) {
            actor.read_and_compare({member.buffer, 0, member.span, nullptr});
        }
        FREE(region, region_.release());
    }

private:
    struct Member {
        Owned<void *, gpumem_pointer_free_async> pointer;
        BriefBuffer buffer;
        Span span;
    };

    // Whether an allocation succeeded, which it must not while the region is paused.
    bool is_allocated(gpumem_status_t status) {
        if (is_paused_) {
            actor.require_status(status, GPUMEM_ERROR_INVALID_STATE);
        }
        return !is_paused_ && actor.is_granted(status, *account_);
    }

    void add_buffer() {
        auto options = options_for(GPUMEM_MEMORY_DEVICE, actor.pick_stream_of(*account_));
        options.region = region_;
        const std::size_t size = actor.size_up_to(actor.one_in(8) ? 3 * MiB : 16 * KiB);
        Member member;
        if (is_allocated(ATTEMPT(gpumem_buffer_alloc, account_->context, size, &options,
                                 member.buffer.out()))) {
            member.span = new_span(account_, GPUMEM_MEMORY_DEVICE, size);
            members_.push_back(std::move(member));
        }
    }

    // The model reaches its bytes through a borrowed buffer, once its stream is ready for them.
    void add_pointer() {
        const std::size_t size = actor.size_up_to(16 * KiB);
        const Lane lane = actor.pick_raw_lane();
        const gpumem_pointer_options_t options{sizeof options, 0, nullptr, 0, region_};
        Owned<gpumem_private_pool_t, gpumem_private_pool_free_async> pool;
        if (actor.one_in(2)) {
            MUST(gpumem_private_pool_create_in, region_, pool.out());
        }
        Member member;
        if (is_allocated(
                pool != nullptr
                    ? ATTEMPT(gpumem_private_pool_alloc, pool, size, lane.raw, member.pointer.out())
                    : ATTEMPT(gpumem_pointer_alloc_with_options, account_->context, size, lane.raw,
                              &options, member.pointer.out()))) {
            member.span = new_span(account_, GPUMEM_MEMORY_DEVICE, size);
            MUST(gpumem_stream_wait, lane.handle, GPUMEM_WAIT_FOREVER);
            MUST(gpumem_buffer_borrow, account_->context, member.pointer, size, nullptr,
                 member.buffer.out());
            members_.push_back(std::move(member));
        }
    }

    std::list<Member>::iterator pick_member() {
        return std::next(members_.begin(), static_cast<long>(actor.below(members_.size())));
    }

    void drop_one() {
        if (!members_.empty()) {
            const auto member = pick_member();
            if (member->pointer != nullptr) {
                MUST(gpumem_buffer_wait, member->buffer, GPUMEM_WAIT_FOREVER);
            }
            FREE(buffer, member->buffer.release());
            members_.erase(member);
        }
    }

    // The work is still queued when the next pause comes.
    void exchange_bytes() {
        if (members_.empty()) {
            return;
        }
        const Member &member = *pick_member();
        const std::size_t size = 1 + actor.below(std::min(member.span.size, KiB));
        const std::size_t offset = actor.up_to(member.span.size - size);
        const Bytes bytes = actor.random_bytes(size);
        if (!is_paused_ && actor.one_in(3)) {
            actor.read_and_compare(
                {member.buffer, offset, member.span.part(offset, size), nullptr});
            return;
        }
        actor.require_status(ATTEMPT(gpumem_buffer_write_async, member.buffer, offset, bytes.data(),
                                     size, actor.pick_stream()),
                             is_paused_ ? GPUMEM_ERROR_INVALID_STATE : GPUMEM_SUCCESS);
        if (!is_paused_) {
            member.span.part(offset, size).store(bytes.data());
        }
    }

    bool is_refused_for_a_capture(gpumem_status_t status) const {
        return status == GPUMEM_ERROR_INVALID_STATE && actor.stage.thread_count > 1;
    }

    void pause() {
        const gpumem_pause_options_t options{
            sizeof options, actor.one_in(4) ? std::uint32_t{GPUMEM_PAUSE_DISCARD} : 0};
        const gpumem_status_t status = ATTEMPT(gpumem_region_pause, region_, &options);
        if (!is_refused_for_a_capture(status)) {
            actor.require_status(status, GPUMEM_SUCCESS);
            is_paused_ = true;
            for (const Member &member : members_) {
                if (options.flags != 0) {
                    member.span.forget();
                }
            }
        }
        check_figures();
    }

    void resume() {
        const gpumem_resume_options_t options{
            sizeof options, actor.one_in(2) ? std::uint32_t{GPUMEM_RESUME_KEEP_HOST_MEMORY} : 0};
        const gpumem_status_t status = ATTEMPT(gpumem_region_resume, region_, &options);
        is_paused_ = is_refused_for_a_capture(status) || !actor.is_granted(status, *account_);
        check_figures();
    }

    void check_figures() {
        std::uint64_t bytes = 0;
        for (const Member &member : members_) {
            const std::uint64_t counted = is_paused_ ? 0 : member.span.size;
            member.span.storage->count_as(counted, counted);
            bytes += member.span.size;
        }
        auto info = sized<gpumem_region_info_t>();
        MUST_ALWAYS(gpumem_region_get_info, region_, &info);
        actor.require(((info.flags & GPUMEM_REGION_PAUSED) != 0) == is_paused_,
                      "a pause or a resume happens whole or not at all");
        actor.require(info.live_bytes == bytes && info.live_blocks == members_.size(),
                      "a region's live blocks are the model's");
        actor.require(is_paused_ ? info.reserved_bytes == 0 : info.reserved_bytes >= bytes,
                      "a region holds device memory only while it runs");
        if (actor.stage.thread_count == 1) {
            check_account(actor, *account_);
        }
    }

    Actor &actor; // by this name for the macros
    std::shared_ptr<Account> account_;
    Owned<gpumem_region_t, gpumem_region_free_async> region_;
    std::list<Member> members_;
    bool is_paused_ = false;
};

void visit_region(Actor &actor) {
    RegionVisit visit(actor);
    for (std::size_t steps = actor.below(32); steps != 0; --steps) {
        visit.step();
    }
    visit.finish();
}

} // namespace

Operations region_operations() {
    return {{"use, pause and resume a region", 10, visit_region}};
}

} // namespace gpumem::testing::model

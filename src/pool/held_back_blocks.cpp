#include "pool/held_back_blocks.h"

namespace gpumem {

void HeldBackBlocks::add(Arena &arena, Block *blocks) {
    try {
        while (blocks != nullptr) {
            Allocation held{&arena, blocks};
            Block *next = blocks->next_in_list;
            MarkSet work;
            collect_work(held, work);
            if (work.empty()) {
                bytes_ += blocks->size;
                free(held);
            } else {
                lines_.add(work.begin()->place_in_line(), held);
                bytes_ += blocks->size;
            }
            blocks = next;
        }
    } catch (...) {
        const std::lock_guard guard(arena.lock());
        while (blocks != nullptr) {
            arena.hold_back(std::exchange(blocks, blocks->next_in_list));
        }
        throw;
    }
}

void HeldBackBlocks::free_ended(size_t most_busy) {
    lines_.serve_heads(most_busy, [this](Allocation held) -> std::optional<PlaceInLine> {
        MarkSet work;
        collect_work(held, work);
        if (const Mark *running = work.first_running()) {
            return running->place_in_line();
        }
        free(held);
        return std::nullopt;
    });
}

void HeldBackBlocks::free_busy(uint64_t bytes) {
    for (const uint64_t kept = bytes_ - std::min(bytes_, bytes); bytes_ > kept;) {
        free(lines_.take_next_head());
    }
}

void HeldBackBlocks::collect_work(MarkSet &out) const {
    lines_.for_each([&](Allocation held) { collect_work(held, out); });
}

void HeldBackBlocks::collect_work(Allocation held, MarkSet &out) {
    const std::lock_guard guard(held.arena->lock());
    held.arena->pending().collect(held.block->range(), Access::write, out);
}

void HeldBackBlocks::free(Allocation held) noexcept {
    bytes_ -= held.block->size;
    const std::lock_guard guard(held.arena->lock());
    held.arena->put_back(held.block);
}

} // namespace gpumem

#include "pool/paused_pages.h"

namespace gpumem {
namespace {

/// The link takes about a millisecond for this, which is the most that it idles at either end.
constexpr uint64_t longest_run = 64 * mebibyte;

} // namespace

PausedPages::PausedPages(Pool &part) : part_(part) {
    part.trim_part(0);
    const std::lock_guard lock(part.mutex_);
    for (PageStore &store : part.supplier_.pages()->stores()) {
        store.keep_only_homes();
    }
    part.keeps_idle_pages_ = true;
}

PausedPages::~PausedPages() {
    const std::lock_guard lock(part_.mutex_);
    part_.reserved_bytes_.note_released(unused_room_);
    part_.keeps_idle_pages_ = false;
}

std::vector<PausedPages::Run> PausedPages::list(bool present) {
    std::vector<Run> runs;
    const std::lock_guard lock(part_.mutex_);
    for (PageStore &store : part_.supplier_.pages()->stores()) {
        store.map().for_each_mapping([&](uint64_t address, PageMap::PageId) {
            if (store.is_present(address) != present) {
                return;
            }
            if (runs.empty() || runs.back().store != &store || runs.back().range.end != address ||
                runs.back().range.size() >= longest_run) {
                runs.push_back({{address, address}, &store});
            }
            runs.back().range.end += store.map().page_size();
        });
    }
    std::ranges::sort(runs, {}, [](const Run &run) { return run.range.begin; });
    return runs;
}

void PausedPages::remove(Run run) noexcept {
    const std::lock_guard lock(part_.mutex_);
    const uint64_t before = run.store->present_bytes();
    run.store->remove_from_driver(run.range);
    part_.reserved_bytes_.note_released(before - run.store->present_bytes());
}

bool PausedPages::take_room(uint64_t bytes) {
    const std::lock_guard lock(part_.mutex_);
    if (bytes > part_.reserved_bytes_.room_below(part_.limit()) ||
        (part_.supplier_.pages()->knows_free_bytes() &&
         bytes > part_.device_.memory_info().free_bytes)) {
        return false;
    }
    part_.reserved_bytes_.note_reserved(bytes);
    unused_room_ += bytes;
    return true;
}

bool PausedPages::restore(Run run) {
    const std::lock_guard lock(part_.mutex_);
    const uint64_t before = run.store->present_bytes();
    const auto count = [&] { unused_room_ -= run.store->present_bytes() - before; };
    try {
        const bool is_whole = run.store->restore_in_driver(run.range);
        count();
        return is_whole;
    } catch (...) {
        count();
        throw;
    }
}

uint64_t PausedPages::present_bytes(Pool &part) {
    uint64_t bytes = 0;
    const std::lock_guard lock(part.mutex_);
    for (const PageStore &store : part.supplier_.pages()->stores()) {
        bytes += store.present_bytes();
    }
    return bytes;
}

bool PausedPages::relieve(Pool &part, uint64_t bytes, int step) {
    const uint64_t limit = part.limit();
    const uint64_t reserved = part.reserved_bytes();
    const uint64_t free_bytes = part.device_.memory_info().free_bytes;
    if (bytes > limit) {
        return false;
    }
    if (step == 0) { // Only what is missing goes, so that the other parts keep their caches.
        const uint64_t missing = bytes - std::min(bytes, free_bytes);
        part.whole_.trim(std::min(limit - bytes, reserved - std::min(reserved, missing)));
    } else if (step == 1) {
        part.relief_.release_retired();
        part.whole_.trim(0);
        if (bytes <= part.reserved_bytes_.room_below(limit)) {
            part.relief_.release_elsewhere(part.whole_);
        }
    } else if (step == 2 && part.relief_.ask_user(MemoryKind::device, bytes)) {
        part.relief_.release_retired();
        part.whole_.trim(0);
    } else {
        return false;
    }
    return true;
}

void PausedPages::fail_for_memory(Pool &part, uint64_t bytes) {
    part.fail_for_memory({bytes, BlockHeap::granule, ""});
}

} // namespace gpumem

#include "memory/collectors.h"

#include "base/error.h"
#include "base/immortal.h"
#include "base/lock_order.h"

#include <algorithm>
#include <mutex>

namespace gpumem {
namespace {

struct Collectors {
    Mutex<LockRank::leaf> mutex;
    std::vector<PressureCallback> added;
};

Collectors &process_collectors() noexcept {
    static Immortal<Collectors> collectors;
    return *collectors;
}

} // namespace

void add_collector(PressureCallback collector) {
    Collectors &collectors = process_collectors();
    const std::lock_guard lock(collectors.mutex);
    if (std::ranges::find(collectors.added, collector) == collectors.added.end()) {
        collectors.added.push_back(collector);
    }
}

void remove_collector(PressureCallback collector) {
    Collectors &collectors = process_collectors();
    const std::lock_guard lock(collectors.mutex);
    if (std::erase(collectors.added, collector) == 0) {
        fail(GPUMEM_ERROR_NOT_FOUND, "no collector with this function and `user_data` is there");
    }
}

std::vector<PressureCallback> list_collectors() {
    Collectors &collectors = process_collectors();
    const std::lock_guard lock(collectors.mutex);
    return collectors.added;
}

} // namespace gpumem

#include "region/regions.h"

#include <cstring>

namespace gpumem {
namespace {

constexpr size_t longest_region_name = 255;
constexpr size_t most_regions = 1024;

} // namespace

Region &Regions::find_or_make(const char *name) {
    const std::string_view wanted(name, strnlen(name, longest_region_name + 1));
    if (wanted.empty()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a region's name must not be empty");
    }
    if (wanted.size() > longest_region_name) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "a region's name has at most ", longest_region_name,
             " bytes");
    }
    const std::lock_guard lock(mutex_);
    if (const auto known = by_name_.find(wanted); known != by_name_.end()) {
        return known->second;
    }
    context_memory_.device().require_alive();
    if (by_name_.size() == most_regions) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "a context has at most ", most_regions,
             " regions, and each lasts as long as it does: use a name again");
    }
    return by_name_.try_emplace(name, context_memory_, name).first->second;
}

Region *Regions::at(uint64_t address) {
    Pool *part = context_memory_.pool(MemoryKind::device).region_part_at(address);
    if (part == nullptr) {
        return nullptr;
    }
    const std::lock_guard lock(mutex_);
    return &by_name_.at(part->region()->name());
}

} // namespace gpumem

// A context's pools: limits, trims, statistics and peers.
#include "api/structs.h"
#include "pool/snapshot.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_context_trim(gpumem_context_t context, uint64_t keep_bytes) {
    return call_releasing([&] { find(context)->context().trim(keep_bytes); });
}

gpumem_status_t gpumem_context_get_stats(gpumem_context_t context, uint32_t kind,
                                         gpumem_pool_stats_t *out) {
    return produce_struct(out, [&] {
        return find(context)->context_memory().pool(memory_kind_from(kind)).statistics();
    });
}

gpumem_status_t gpumem_context_reset_peaks(gpumem_context_t context) {
    return call([&] {
        const auto handle = find(context);
        for (Pool &pool : handle->context_memory().pools()) {
            pool.reset_peaks();
        }
    });
}

gpumem_status_t gpumem_context_snapshot(gpumem_context_t context, uint32_t kind,
                                        gpumem_block_callback_t visit, void *user_data) {
    return call([&] {
        require(visit, "visit");
        const auto handle = find(context);
        for (const LiveBlock &block :
             snapshot(handle->context_memory().pool(memory_kind_from(kind)))) {
            const gpumem_block_info_t info{sizeof info, kind, to_pointer(block.address), block.size,
                                           block.label.c_str()};
            visit(user_data, &info);
        }
    });
}

gpumem_status_t gpumem_context_list_reserved(gpumem_context_t context, gpumem_range_t *ranges,
                                             size_t capacity, size_t *out_count) {
    if (out_count != nullptr) {
        *out_count = 0;
    }
    return call([&] {
        require(out_count, "out_count");
        require_bytes(ranges, capacity, "ranges");
        const std::vector<Range> found =
            find(context)->context_memory().pool(MemoryKind::device).reserved_ranges();
        for (size_t index = 0; index < std::min(capacity, found.size()); ++index) {
            ranges[index] = {found[index].begin, found[index].size()};
        }
        *out_count = found.size();
    });
}

gpumem_status_t gpumem_context_count_outside_memory(gpumem_context_t context,
                                                    int64_t change_bytes) {
    return call([&] {
        const auto handle = find(context);
        Pool &pool = handle->context_memory().pool(MemoryKind::device);
        const auto bits = static_cast<uint64_t>(change_bytes);
        change_bytes >= 0 ? pool.add_outside(bits) : pool.remove_outside(0 - bits);
    });
}

gpumem_status_t gpumem_context_set_limit(gpumem_context_t context, uint64_t limit_bytes) {
    return call(
        [&] { find(context)->context_memory().pool(MemoryKind::device).set_limit(limit_bytes); });
}

gpumem_status_t gpumem_context_set_pressure_callback(gpumem_context_t context,
                                                     gpumem_pressure_callback_t callback,
                                                     void *user_data) {
    return call(
        [&] { find(context)->context_memory().set_pressure_callback(callback, user_data); });
}

gpumem_status_t gpumem_collector_add(gpumem_pressure_callback_t collector, void *user_data) {
    return call([&] { add_collector({require(collector, "collector"), user_data}); });
}

gpumem_status_t gpumem_collector_remove(gpumem_pressure_callback_t collector, void *user_data) {
    return call([&] { remove_collector({require(collector, "collector"), user_data}); });
}

gpumem_status_t gpumem_context_enable_peer(gpumem_context_t context, int32_t device) {
    return call([&] { find(context)->context_memory().enable_peer(device); });
}

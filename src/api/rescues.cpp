// Reading memory after a fault.
#include "api/structs.h"
#include "rescue/server.h"
#include "transfer/part.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

constexpr uint64_t usual_rescue_timeout_ns = 60'000'000'000;

rescue::Item checked_item(const gpumem_rescue_item_t &given) {
    if (given.buffer != nullptr && given.address != nullptr) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "set `buffer` or `address`, not both");
    }
    if (given.destination != nullptr && given.path != nullptr) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "set `destination` or `path`, not both");
    }
    rescue::Item item;
    item.path = given.path;
    if (given.path == nullptr) {
        item.destination = require_bytes(given.destination, given.size, "destination");
    }
    if (given.buffer != nullptr) {
        item.buffer = find(given.buffer);
        item.range = Part(*item.buffer, given.offset, given.size).range;
    } else if (const uint64_t address =
                   to_address(require_bytes(given.address, given.size, "address"));
               __builtin_add_overflow(address, given.offset, &item.range.begin) ||
               __builtin_add_overflow(item.range.begin, given.size, &item.range.end)) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, given.size, " bytes at offset ", given.offset, " from ",
             Hex{address}, " overflow an address");
    }
    return item;
}

void rescue_items(std::span<gpumem_rescue_item_t> given, uint64_t timeout_ns) {
    std::vector<rescue::Item> items(given.size());
    for (size_t index = 0; index < given.size(); ++index) {
        try {
            items[index] = checked_item(given[index]);
        } catch (const Error &error) {
            items[index].error = error;
        }
    }
    Context::rescue(items, timeout_ns != 0 ? timeout_ns : usual_rescue_timeout_ns);
    for (size_t index = 0; index < given.size(); ++index) {
        given[index].status = items[index].error.status();
        given[index].state = items[index].state;
    }
    const auto failed =
        std::find_if(items.begin(), items.end(), std::mem_fn(&rescue::Item::has_failed));
    if (failed != items.end()) {
        throw failed->error.prefixed(
            items.size() == 1 ? "" : text("item ", failed - items.begin(), ": "));
    }
}

/// `complete(item)` may throw.
template <typename Complete>
gpumem_status_t rescue_one(gpumem_rescue_item_t item, uint32_t *out_state, Complete &&complete) {
    const gpumem_status_t status = call([&] {
        complete(item);
        rescue_items({&item, 1}, 0);
    });
    if (out_state != nullptr) {
        *out_state = item.state;
    }
    return status;
}

} // namespace

gpumem_status_t gpumem_rescue_batch(gpumem_rescue_item_t *items, size_t count,
                                    const gpumem_rescue_options_t *options) {
    const std::span given(items, items != nullptr ? count : 0);
    for (gpumem_rescue_item_t &item : given) {
        item.status = GPUMEM_SUCCESS;
        item.state = GPUMEM_RESCUED_NOTHING;
    }
    const gpumem_status_t status = call([&] {
        require_bytes(items, count, "items");
        rescue_items(given, read_options(options, 0).timeout_ns);
    });
    for (gpumem_rescue_item_t &item : given) {
        if (item.state == GPUMEM_RESCUED_NOTHING && item.status == GPUMEM_SUCCESS) {
            item.status = status; // The whole call failed.
        }
    }
    return status;
}

gpumem_status_t gpumem_buffer_rescue(gpumem_buffer_t buffer, size_t offset, void *destination,
                                     size_t size, uint32_t *out_state) {
    return rescue_one({buffer, nullptr, offset, size, destination, nullptr, 0, 0}, out_state,
                      [&](const gpumem_rescue_item_t &) { find(buffer); });
}

gpumem_status_t gpumem_buffer_rescue_to_file(gpumem_buffer_t buffer, const char *path,
                                             uint32_t *out_state) {
    return rescue_one({buffer, nullptr, 0, 0, nullptr, path, 0, 0}, out_state,
                      [&](gpumem_rescue_item_t &item) {
                          require(path, "path");
                          item.size = find(buffer)->size();
                      });
}

gpumem_status_t gpumem_pointer_rescue(const void *address, void *destination, size_t size) {
    gpumem_rescue_item_t item{nullptr, address, 0, size, destination, nullptr, 0, 0};
    return gpumem_rescue_batch(&item, 1, nullptr);
}

gpumem_status_t gpumem_context_check_rescue(gpumem_context_t context) {
    return call([&] { rescue::require_available(find(context)->context_memory()); });
}

gpumem_status_t gpumem_rescue_serve(int32_t socket) {
    return call([&] { rescue::serve(socket); });
}

// Memory that outlives its process.
#include "keep/keeping.h"

#include "api/structs.h"
#include "keep/keeper.h"
#include "share/manifest.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

constexpr uint64_t usual_recover_timeout_ns = 60'000'000'000;

std::string_view checked_bytes(const void *bytes, size_t size, const char *name) {
    return {static_cast<const char *>(require_bytes(bytes, size, name)), size};
}

std::string_view checked_metadata(const void *metadata, size_t size) {
    if (size > share::Manifest::longest_metadata) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "the metadata has ", size, " bytes, and the limit is ",
             share::Manifest::longest_metadata);
    }
    return checked_bytes(metadata, size, "metadata");
}

keep::Item checked_state_item(const gpumem_state_item_t &given) {
    keep::Item item{{},
                    to_address(given.address),
                    {given.offset, 0},
                    given.label,
                    checked_metadata(given.metadata, given.metadata_size)};
    if (given.buffer != nullptr) {
        if (given.address != nullptr || given.offset != 0 || given.size != 0) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "with `buffer` set, `address`, `offset` and `size` "
                                                "must be 0. Keep a slice instead");
        }
        item.buffer = find(given.buffer);
        return item;
    }
    require_bytes(given.address, given.size, "address");
    if (uint64_t end = 0; __builtin_add_overflow(given.offset, given.size, &item.part.end) ||
                          __builtin_add_overflow(item.address, item.part.end, &end)) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, given.size, " bytes at offset ", given.offset, " from ",
             Hex{item.address}, " overflow an address");
    }
    return item;
}

std::vector<keep::Item> checked_state_items(const gpumem_state_item_t *given, size_t count) {
    if (count >= share::Manifest::most_buffers) { // The mark is one more.
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "the state has ", count, " items, and the limit is ",
             share::Manifest::most_buffers - 1);
    }
    std::vector<keep::Item> items;
    items.reserve(count);
    for (const gpumem_state_item_t &each : std::span(require_bytes(given, count, "items"), count)) {
        try {
            items.push_back(checked_state_item(each));
        } catch (const Error &error) {
            throw error.prefixed(count == 1 ? "" : text("item ", items.size(), ": "));
        }
    }
    return items;
}

Ref<keep::State> recover_with(gpumem_context_t context, const char *name,
                              const gpumem_recover_options_t *options) {
    const auto given = read_options(options, GPUMEM_RECOVER_TIMEOUT_IS_SET);
    const bool is_set = given.timeout_ns != 0 || given.flags != 0;
    const auto handle = find(context);
    return keep::recover_state(handle, handle->context_memory(), name,
                               is_set ? given.timeout_ns : usual_recover_timeout_ns);
}

} // namespace

gpumem_status_t gpumem_state_keep(gpumem_context_t context, const char *name,
                                  const gpumem_state_item_t *items, size_t count,
                                  const gpumem_state_options_t *options, gpumem_state_t *out) {
    return produce(out, [&] {
        const auto given = read_options(options, 0);
        keep::Entry::check_size(given.host_values_size);
        const std::string_view host_values =
            checked_bytes(given.host_values, given.host_values_size, "host_values");
        const auto handle = find(context);
        return open<gpumem_state_t>(keep::keep_state(handle, handle->context_memory(), name,
                                                     checked_state_items(items, count),
                                                     {given.step, std::string(host_values)}));
    });
}

gpumem_status_t gpumem_state_recover(gpumem_context_t context, const char *name,
                                     const gpumem_recover_options_t *options, gpumem_state_t *out) {
    return produce(out, [&] {
        Ref<keep::State> state = recover_with(context, name, options);
        return state ? open<gpumem_state_t>(std::move(state)) : nullptr;
    });
}

gpumem_status_t gpumem_state_get_info(gpumem_state_t state, gpumem_state_info_t *out) {
    return produce_struct(out, [&] {
        const auto object = find(state);
        const keep::Entry &entry = object->entry();
        return gpumem_state_info_t{sizeof(gpumem_state_info_t),
                                   object->is_kept() ? uint32_t{GPUMEM_STATE_IS_KEPT} : 0,
                                   entry.step,
                                   entry.host_values.data(),
                                   entry.host_values.size(),
                                   object->buffer_count()};
    });
}

gpumem_status_t gpumem_state_get_buffer(gpumem_state_t state, size_t index, gpumem_buffer_t *out) {
    return produce(out, [&] { return open<gpumem_buffer_t>(find(state)->buffer(index)); });
}

gpumem_status_t gpumem_state_begin_update(gpumem_state_t state,
                                          const gpumem_update_options_t *options,
                                          gpumem_stream_t stream) {
    return call([&] {
        const auto given = read_options(options, GPUMEM_UPDATE_ALL_STREAMS);
        const auto object = find(state);
        object->begin_update((given.flags & GPUMEM_UPDATE_ALL_STREAMS) != 0,
                             *ChosenStream(stream, object->context_memory().streams()));
    });
}

gpumem_status_t gpumem_state_end_update(gpumem_state_t state, uint64_t step,
                                        const void *host_values, size_t host_values_size,
                                        gpumem_stream_t stream) {
    return call([&] {
        const auto object = find(state);
        object->end_update(step, checked_bytes(host_values, host_values_size, "host_values"),
                           *ChosenStream(stream, object->context_memory().streams()));
    });
}

gpumem_status_t gpumem_state_free(gpumem_state_t state) {
    return free_blocking(state);
}

gpumem_status_t gpumem_state_free_async(gpumem_state_t state) {
    return free_async(state);
}

gpumem_status_t gpumem_state_discard(const char *name) {
    return call([&] { keep::discard(name); });
}

gpumem_status_t gpumem_buffer_keep(gpumem_buffer_t buffer, const char *name,
                                   const gpumem_keep_options_t *options, int32_t *out_is_kept) {
    int32_t unwanted = 0;
    return produce(out_is_kept != nullptr ? out_is_kept : &unwanted, [&] {
        const auto given = read_options(options, 0);
        const std::string_view metadata = checked_metadata(given.metadata, given.metadata_size);
        return keep::keep_buffer(find(buffer), name, metadata) ? 1 : 0;
    });
}

gpumem_status_t gpumem_buffer_recover(gpumem_context_t context, const char *name,
                                      const gpumem_recover_options_t *options,
                                      gpumem_buffer_t *out) {
    return produce(out, [&] {
        const Ref<keep::State> state = recover_with(context, name, options);
        if (state && state->buffer_count() != 1) {
            fail(GPUMEM_ERROR_SIZE_MISMATCH, "\"", name, "\" has ", state->buffer_count(),
                 " buffers, and this call takes 1. Recover it as a state instead");
        }
        return state ? open<gpumem_buffer_t>(state->buffer(0)) : nullptr;
    });
}

gpumem_status_t gpumem_keeper_list(gpumem_kept_callback_t visit, void *user_data) {
    return call([&] {
        require(visit, "visit");
        keep::list_kept([&](const gpumem_kept_info_t &kept) { visit(user_data, &kept); });
    });
}

gpumem_status_t gpumem_keeper_serve(int32_t listener, int32_t stop) {
    return call([&] { keep::serve(listener, stop); });
}

// Raw addresses and foreign memory.
#include "api/structs.h"
#include "launch/arguments.h"
#include "memory/detached.h"
#include "memory/foreign.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

/// Runs `step(stream, uses)` for outside work on a buffer, and returns the buffer's address.
template <typename Step>
void *outside_use(gpumem_buffer_t buffer, gpumem_stream_t stream, uint32_t access, Step step) {
    const auto object = find(buffer);
    const ChosenStream chosen(stream, object->context_memory().streams());
    object->require_reachable_from(chosen.get()->device());
    const std::array uses{object->use(access_from(access))};
    object->expose();
    (chosen.get()->*step)(uses);
    return to_pointer(object->address());
}

gpumem_buffer_t wrap(gpumem_context_t context, void *address, size_t size,
                     const gpumem_foreign_options_t *options, Ownership ownership,
                     gpumem_callback_t release, void *user_data) {
    const auto given = read_options(options, GPUMEM_BUFFER_READ_ONLY);
    const auto owner = find(context);
    const auto stream = given.producer_stream ? find(given.producer_stream) : Ref<StreamHandle>();
    const auto event = given.producer_event ? find(given.producer_event) : Ref<Event>();
    const ForeignRequest request{to_address(require_bytes(address, size, "address")),
                                 size,
                                 given.flags != 0,
                                 given.label,
                                 stream ? &stream->stream() : nullptr,
                                 event ? &*event : nullptr,
                                 ownership,
                                 release,
                                 user_data};
    return open<gpumem_buffer_t>(wrap_foreign(owner, owner->context_memory(), request));
}

} // namespace

gpumem_status_t gpumem_buffer_get_address(gpumem_buffer_t buffer, void **out) {
    return produce(out, [&] {
        const auto object = find(buffer);
        object->wait(Deadline::interruptible());
        object->expose();
        return to_pointer(object->address());
    });
}

gpumem_status_t gpumem_buffer_get_host_address(gpumem_buffer_t buffer, void **out) {
    return produce(out, [&] {
        const auto object = find(buffer);
        Context::wait_for_host_access(*object);
        object->expose();
        return to_pointer(object->address());
    });
}

gpumem_status_t gpumem_buffer_begin_use(gpumem_buffer_t buffer, uint32_t access,
                                        gpumem_stream_t stream, void **out) {
    return produce(out, [&] { return outside_use(buffer, stream, access, &Stream::prepare); });
}

gpumem_status_t gpumem_buffer_end_use(gpumem_buffer_t buffer, uint32_t access,
                                      gpumem_stream_t stream) {
    return call([&] { outside_use(buffer, stream, access, &Stream::declare); });
}

gpumem_status_t gpumem_buffer_detach(gpumem_buffer_t buffer, void **out) {
    return produce(out, [&] { return to_pointer(detach_buffer({to_address(buffer)})); });
}

gpumem_status_t gpumem_buffer_attach(void *address, size_t size, gpumem_buffer_t *out) {
    return produce(out,
                   [&] { return open<gpumem_buffer_t>(attach_buffer(to_address(address), size)); });
}

gpumem_status_t gpumem_buffer_borrow(gpumem_context_t context, void *address, size_t size,
                                     const gpumem_foreign_options_t *options,
                                     gpumem_buffer_t *out) {
    return produce(out, [&] {
        return wrap(context, address, size, options, Ownership::borrowed, nullptr, nullptr);
    });
}

gpumem_status_t gpumem_buffer_adopt(gpumem_context_t context, void *address, size_t size,
                                    const gpumem_foreign_options_t *options,
                                    gpumem_callback_t release, void *user_data,
                                    gpumem_buffer_t *out) {
    return produce(out, [&] {
        return wrap(context, address, size, options, Ownership::adopted,
                    require(release, "release"), user_data);
    });
}

gpumem_status_t gpumem_buffer_register(gpumem_context_t context, void *address, size_t size,
                                       const gpumem_foreign_options_t *options,
                                       gpumem_callback_t release, void *user_data,
                                       gpumem_buffer_t *out) {
    return produce(out, [&] {
        return wrap(context, address, size, options, Ownership::registered, release, user_data);
    });
}

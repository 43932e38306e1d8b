// Memory that passes between processes.
#include "api/structs.h"
#include "share/send.h"
#include "share/turns.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

template <typename Options>
uint64_t timeout_in(const Options &options) noexcept {
    const bool is_set =
        options.timeout_ns != 0 || (options.flags & GPUMEM_SHARE_TIMEOUT_IS_SET) != 0;
    return is_set ? options.timeout_ns : GPUMEM_WAIT_FOREVER;
}

share::SendOptions checked_send_options(const gpumem_send_options_t *options) {
    const auto given = read_options(options, GPUMEM_SHARE_TIMEOUT_IS_SET | GPUMEM_SHARE_READ_ONLY);
    const void *metadata = require_bytes(given.metadata, given.metadata_size, "metadata");
    return {(given.flags & GPUMEM_SHARE_READ_ONLY) != 0,
            timeout_in(given),
            {static_cast<const char *>(metadata), given.metadata_size}};
}

share::ReceiveOptions checked_receive_options(const gpumem_receive_options_t *options,
                                              const ContextHandle &context) {
    const auto given =
        read_options(options, GPUMEM_SHARE_TIMEOUT_IS_SET | GPUMEM_SHARE_DEVICE_ORDERED);
    const bool is_device_ordered = (given.flags & GPUMEM_SHARE_DEVICE_ORDERED) != 0;
    return {timeout_in(given), is_device_ordered ? &context.context().pointers() : nullptr};
}

} // namespace

gpumem_status_t gpumem_buffer_send(gpumem_buffer_t buffer, int32_t socket,
                                   const gpumem_send_options_t *options) {
    return call([&] { share::send_buffer(find(buffer), socket, checked_send_options(options)); });
}

gpumem_status_t gpumem_pointer_send(void *address, int32_t socket,
                                    const gpumem_send_options_t *options, void *raw_stream) {
    return call([&] {
        share::send_pointer(to_address(address), socket, checked_send_options(options),
                            static_cast<CUstream>(raw_stream));
    });
}

gpumem_status_t gpumem_buffer_receive(gpumem_context_t context, int32_t socket,
                                      const gpumem_receive_options_t *options,
                                      gpumem_buffer_t *out) {
    return produce(out, [&] {
        const auto handle = find(context);
        return open<gpumem_buffer_t>(share::receive_buffer(
            handle, handle->context_memory(), socket, checked_receive_options(options, *handle)));
    });
}

gpumem_status_t gpumem_pointer_offer(void *address, void *raw_stream, void *ticket,
                                     size_t ticket_size) {
    return call([&] {
        require(ticket, "ticket");
        if (ticket_size != sizeof(share::Ticket)) {
            fail(GPUMEM_ERROR_SIZE_MISMATCH, "a ticket has ", sizeof(share::Ticket),
                 " bytes, and `ticket_size` is ", ticket_size);
        }
        const share::Ticket made =
            share::offer_pointer(to_address(address), static_cast<CUstream>(raw_stream));
        std::ranges::copy(share::bytes_of(made), static_cast<std::byte *>(ticket));
    });
}

gpumem_status_t gpumem_buffer_fetch(gpumem_context_t context, const void *ticket,
                                    size_t ticket_size, const gpumem_receive_options_t *options,
                                    gpumem_buffer_t *out) {
    return produce(out, [&] {
        const auto handle = find(context);
        const void *bytes = require_bytes(ticket, ticket_size, "ticket");
        return open<gpumem_buffer_t>(share::fetch_buffer(
            handle, handle->context_memory(),
            share::Ticket::decode({static_cast<const std::byte *>(bytes), ticket_size}),
            checked_receive_options(options, *handle)));
    });
}

gpumem_status_t gpumem_buffer_get_metadata(gpumem_buffer_t buffer, void *destination,
                                           size_t capacity, size_t *out_size) {
    if (out_size != nullptr) {
        *out_size = 0;
    }
    return call([&] {
        require(out_size, "out_size");
        require_bytes(destination, capacity, "destination");
        const auto object = find(buffer);
        const std::string_view metadata = share::metadata_of(*object);
        metadata.copy(static_cast<char *>(destination), capacity);
        *out_size = metadata.size();
    });
}

gpumem_status_t gpumem_buffer_send_paired(gpumem_buffer_t buffer, int32_t socket,
                                          const gpumem_send_options_t *options,
                                          gpumem_buffer_t *out) {
    return produce(out, [&] {
        return open<gpumem_buffer_t>(
            share::send_paired(find(buffer), socket, checked_send_options(options)));
    });
}

gpumem_status_t gpumem_buffer_hand_over(gpumem_buffer_t buffer) {
    return call([&] { share::hand_over(*find(buffer)); });
}

gpumem_status_t gpumem_buffer_hand_over_async(gpumem_buffer_t buffer) {
    return call([&] { share::hand_over_async(*find(buffer)); });
}

gpumem_status_t gpumem_buffer_take_over(gpumem_buffer_t buffer, uint64_t timeout_ns) {
    return call([&] { share::take_over(*find(buffer), timeout_ns); });
}

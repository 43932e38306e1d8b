// Sending and receiving, with this one process at both ends.
#include "sweep/steps.h"

#include <sys/socket.h>
#include <unistd.h>

namespace gpumem::sweep {
namespace {

// A refused message is gone, so a second try sends again.
gpumem_status_t pass(gpumem_context_t context, const std::function<gpumem_status_t(int)> &send,
                     gpumem_buffer_t *out) {
    std::array<int, 2> ends{};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    gpumem_status_t status = send(ends[0]);
    if (status == GPUMEM_SUCCESS) {
        status = gpumem_buffer_receive(context, ends[1], nullptr, out);
    } else {
        char byte = 0;
        CHECK(recv(ends[1], &byte, 1, MSG_DONTWAIT) < 0);
    }
    close(ends[0]);
    close(ends[1]);
    // A pool whose trial of shareable pages was refused does without them.
    if (status == GPUMEM_ERROR_UNSUPPORTED && plan().has_struck) {
        finish();
    }
    return status;
}

void send_and_send_on() {
    gpumem_context_t context = make_context();
    gpumem_buffer_t buffer = make_words(context, 1);
    fill_words(buffer, 2, make_stream(context));
    const gpumem_send_options_t options{.struct_size = sizeof options,
                                        .metadata = "metadata that needs host memory",
                                        .metadata_size = 31};
    const auto send = [&](int socket) { return gpumem_buffer_send(buffer, socket, &options); };
    gpumem_buffer_t received = nullptr;
    for (int hop = 0; hop < 2; ++hop) {
        MUST(pass(context, send, &received));
        FREE(gpumem_buffer_free_async(std::exchange(buffer, received)));
    }
    std::size_t size = 0;
    MUST(gpumem_buffer_get_metadata(received, nullptr, 0, &size));
    CHECK(size == 31);
    make_words(context, 3);
    check_words(received, 2);
    finish();
}

void send_a_pointer() {
    gpumem_context_t context = make_context();
    void *address = nullptr;
    MUST(gpumem_pointer_alloc(context, few_bytes, nullptr, &address));
    other(cuda().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(address), 4, few_words,
                                  CU_STREAM_LEGACY));
    const auto send = [&](int socket) {
        return gpumem_pointer_send(address, socket, nullptr, nullptr);
    };
    gpumem_buffer_t received = nullptr;
    MUST(pass(context, send, &received));
    FREE(gpumem_pointer_free_async(address));
    check_words(received, 4);
    finish();
}

void fetch_with_a_ticket() {
    gpumem_context_t context = make_context();
    void *address = nullptr;
    MUST(gpumem_pointer_alloc(context, few_bytes, nullptr, &address));
    other(cuda().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(address), 4, few_words,
                                  CU_STREAM_LEGACY));
    std::array<char, GPUMEM_TICKET_SIZE> ticket{};
    const auto offer = [&] {
        const gpumem_status_t status =
            gpumem_pointer_offer(address, nullptr, ticket.data(), ticket.size());
        if (status == GPUMEM_ERROR_UNSUPPORTED && plan().has_struck) { // as in `pass`
            finish();
        }
        return status;
    };
    MUST(offer());
    const gpumem_receive_options_t options{sizeof options, GPUMEM_SHARE_DEVICE_ORDERED, 0};
    gpumem_buffer_t fetched = nullptr;
    for (const auto free : {gpumem_buffer_free, gpumem_buffer_free_async}) {
        MUST(gpumem_buffer_fetch(context, ticket.data(), ticket.size(), &options, &fetched));
        check_words(fetched, 4);
        FREE(free(fetched));
    }
    FREE(gpumem_pointer_free_async(address));
    finish();
}

void take_turns_on_own_pages() {
    gpumem_context_t context = make_context();
    const gpumem_buffer_options_t options{.struct_size = sizeof options,
                                          .flags = GPUMEM_BUFFER_OWN_PAGES};
    gpumem_buffer_t buffer = nullptr;
    // This too needs pages, which a failure may have cost the pool.
    const gpumem_status_t status = gpumem_buffer_alloc(context, few_bytes, &options, &buffer);
    if (!gave(status, GPUMEM_SUCCESS, "gpumem_buffer_alloc")) {
        ONCE(gpumem_buffer_alloc(context, few_bytes, &options, &buffer));
    }
    gpumem_buffer_t here = nullptr;
    gpumem_buffer_t there = nullptr;
    const auto send = [&](int socket) {
        return gpumem_buffer_send_paired(buffer, socket, nullptr, &here);
    };
    MUST(pass(context, send, &there));
    check_words(there, 0);
    fill_words(there, 5);
    MUST(gpumem_buffer_hand_over_async(there));
    // A turn that cannot be passed ends the pair, and never leaves the other side waiting.
    ONCE(gpumem_buffer_take_over(here, 15'000'000'000));
    check_words(here, 5);
    fill_words(here, 6);
    MUST(gpumem_buffer_hand_over(here));
    MUST(gpumem_buffer_take_over(there, 0));
    check_words(there, 6);
    finish();
}

} // namespace

Subjects share_subjects() {
    return {
        {"shares", "send-and-send-on", send_and_send_on},
        {"shares", "send-a-pointer", send_a_pointer},
        {"shares", "fetch-with-a-ticket", fetch_with_a_ticket},
        {"shares", "take-turns-on-own-pages", take_turns_on_own_pages},
    };
}

} // namespace gpumem::sweep

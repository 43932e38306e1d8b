// The other process in the tests of sharing: share_partner KERNELS.
#include "share_partner.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <gpumem.h>
#include <poll.h>
#include <string_view>
#include <unistd.h>
#include <vector>

namespace {

using namespace gpumem::testing::sharing;

void linger() {
    pollfd watched{partners_socket, POLLRDHUP, 0};
    poll(&watched, 1, 60'000);
    _exit(0);
}

template <typename Type>
gpumem_argument_t value(const Type &object) {
    return {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &object, sizeof(Type)};
}

class Partner {
public:
    gpumem_status_t start(const char *kernels) {
        gpumem_status_t status = gpumem_context_create(nullptr, &context_);
        status = status != 0 ? status : gpumem_module_load_file(context_, kernels, &module_);
        for (const char *name : {"spin", "set_words", "increment_words", "write_to_address"}) {
            status = status != 0 ? status : launch(name, {}, false);
        }
        return status;
    }

    gpumem_status_t carry_out(Command command, std::uint32_t &out) {
        gpumem_send_options_t options{sizeof options, command.argument, 0, nullptr, 0};
        const gpumem_argument_t buffer{GPUMEM_ARGUMENT_BUFFER, 0, buffer_, nullptr, 0};
        void *address = &out;
        switch (command.order) {
        case Order::allocate:
            return gpumem_buffer_alloc(context_, command.argument, nullptr, &buffer_);
        case Order::receive:
            return gpumem_buffer_receive(context_, partners_socket, nullptr, &buffer_);
        case Order::send:
            return gpumem_buffer_send(buffer_, partners_socket, &options);
        case Order::send_paired:
            return gpumem_buffer_send_paired(buffer_, partners_socket, &options, &buffer_);
        case Order::free:
            return gpumem_buffer_free(buffer_);
        case Order::set_words:
            return launch_late("set_words", {buffer, value(word_count()), value(command.argument)});
        case Order::increment_words:
            return launch_late("increment_words", {buffer, value(word_count())});
        case Order::read_word:
            return read_word(out);
        case Order::write_through_address:
            gpumem_buffer_get_address(buffer_, &address);
            launch("write_to_address", {value(address)});
            return gpumem_context_wait(context_, GPUMEM_WAIT_FOREVER);
        case Order::fault:
            return launch_late(
                "write_to_address",
                {value(std::uint64_t{16}), {GPUMEM_ARGUMENT_INDIRECT, 0, buffer_, nullptr, 0}});
        case Order::hand_over_async:
            return gpumem_buffer_hand_over_async(buffer_);
        case Order::take_over:
            return gpumem_buffer_take_over(buffer_, GPUMEM_WAIT_FOREVER);
        case Order::offer:
            return offer(command.argument);
        case Order::fetch:
            return fetch();
        case Order::fork:
            if (fork() == 0) {
                linger();
            }
            return GPUMEM_SUCCESS;
        case Order::exec:
            execl("/proc/self/exe", "share_partner", "--linger", nullptr);
        }
        return GPUMEM_ERROR_INTERNAL;
    }

private:
    using Ticket = std::array<char, GPUMEM_TICKET_SIZE>;

    gpumem_status_t offer(std::uint32_t word) {
        constexpr std::size_t size = 3 << 20;
        void *address = nullptr;
        Ticket ticket{};
        gpumem_pointer_alloc(context_, size, nullptr, &address);
        gpumem_buffer_borrow(context_, address, size, nullptr, &buffer_);
        gpumem_buffer_fill(buffer_, 0, size, &word, sizeof word);
        const gpumem_status_t status =
            gpumem_pointer_offer(address, nullptr, ticket.data(), ticket.size());
        return write(partners_socket, &ticket, sizeof ticket) > 0 ? status : GPUMEM_ERROR_IO;
    }

    gpumem_status_t fetch() {
        Ticket ticket{};
        return read(partners_socket, &ticket, sizeof ticket) > 0
                   ? gpumem_buffer_fetch(context_, &ticket, sizeof ticket, nullptr, &buffer_)
                   : GPUMEM_ERROR_IO;
    }

    gpumem_status_t launch(const char *name, const std::vector<gpumem_argument_t> &arguments,
                           bool runs = true) {
        gpumem_kernel_t kernel = nullptr;
        gpumem_status_t status = gpumem_module_get_kernel(module_, name, &kernel);
        gpumem_launch_options_t options{};
        options.struct_size = sizeof options;
        options.block[0] = std::string_view(name).ends_with("words") ? 64 : 1;
        if (status == GPUMEM_SUCCESS && runs) {
            status = gpumem_kernel_launch(kernel, &options, arguments.data(), arguments.size());
        }
        gpumem_kernel_free_async(kernel);
        return status;
    }

    gpumem_status_t launch_late(const char *name, const std::vector<gpumem_argument_t> &arguments) {
        const gpumem_status_t status = launch("spin", {value(std::uint64_t{20'000'000})});
        return status != GPUMEM_SUCCESS ? status : launch(name, arguments);
    }

    std::uint32_t word_count() const {
        gpumem_buffer_info_t info{};
        info.struct_size = sizeof info;
        gpumem_buffer_get_info(buffer_, &info);
        return info.size / 4;
    }

    gpumem_status_t read_word(std::uint32_t &out) const {
        std::vector<std::uint32_t> words(word_count());
        const gpumem_status_t status =
            gpumem_buffer_read(buffer_, 0, words.data(), 4 * words.size());
        const bool is_uniform =
            !words.empty() && std::ranges::count(words, words[0]) == std::ssize(words);
        out = is_uniform ? words[0] : mixed_words;
        return status;
    }

    gpumem_context_t context_ = nullptr;
    gpumem_module_t module_ = nullptr;
    gpumem_buffer_t buffer_ = nullptr;
};

} // namespace

int main(int count, char **words) {
    if (count == 2 && std::string_view(words[1]) == "--linger") {
        const Reply reply{};
        if (write(partners_socket, &reply, sizeof reply) == sizeof reply) {
            linger();
        }
        return 1;
    }
    Partner partner;
    if (count != 2 || partner.start(words[1]) != GPUMEM_SUCCESS) {
        std::fprintf(stderr, "the partner cannot start: %s\n", gpumem_last_error_message());
        return 1;
    }
    for (Command command{}; read(partners_socket, &command, sizeof command) == sizeof command;) {
        Reply reply{};
        reply.status = partner.carry_out(command, reply.value);
        if (write(partners_socket, &reply, sizeof reply) != sizeof reply) {
            break;
        }
    }
    return 0;
}

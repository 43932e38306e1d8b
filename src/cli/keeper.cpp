#include "cli/keeper.h"

#include "cli/failure.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>

namespace gpumem::cli {
namespace {

void require_keeper_step(bool has_worked) {
    if (!has_worked) {
        throw RunError("cannot start the keeper: " + system_error_text());
    }
}

std::string random_address() {
    uint64_t number = 0;
    require_keeper_step(getrandom(&number, sizeof number, 0) == sizeof number);
    return "@gpumem-keeper-" + std::to_string(number);
}

// An abstract socket leaves no file behind, however this process ends.
Descriptor listen_at(const std::string &name) {
    sockaddr_un address{AF_UNIX, {}};
    name.copy(address.sun_path + 1, name.size() - 1, 1);
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
    Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    require_keeper_step(
        listener && bind(listener.get(), reinterpret_cast<const sockaddr *>(&address), size) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0);
    return listener;
}

} // namespace

Keeper::Keeper() : address_(random_address()) {
    std::array<int, 2> ends{};
    require_keeper_step(pipe2(ends.data(), O_CLOEXEC) == 0);
    Descriptor stopped(ends[0]);
    stop_ = Descriptor(ends[1]);
    thread_ = std::thread([listener = listen_at(address_), stopped = std::move(stopped)] {
        if (const gpumem_status_t status = gpumem_keeper_serve(listener.get(), stopped.get())) {
            warn("nothing is kept any more: " + describe_last_error(status));
        }
    });
}

Keeper::~Keeper() {
    stop_ = {};
    thread_.join();
}

} // namespace gpumem::cli

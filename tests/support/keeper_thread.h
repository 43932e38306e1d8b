// A keeper inside the test's own process. It needs no test framework.
#pragma once

#include "gpumem.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>

namespace gpumem::testing {

// It sets GPUMEM_KEEPER, so make it while no other thread reads the environment.
class KeeperThread {
public:
    KeeperThread() : listener_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) {
        // With no name given, the system picks a free one.
        address_.sun_family = AF_UNIX;
        if (bind(listener_, address(), sizeof address_.sun_family) != 0 ||
            getsockname(listener_, address(), &size_) != 0 || listen(listener_, 64) != 0 ||
            socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stop_.data()) != 0) {
            throw std::runtime_error("cannot make the keeper's sockets");
        }
        const std::string name(address_.sun_path + 1, size_ - offsetof(sockaddr_un, sun_path) - 1);
        setenv("GPUMEM_KEEPER", ("@" + name).c_str(), 1);
        thread_ = std::thread([this] {
            status_ = gpumem_keeper_serve(listener_, stop_[0]);
            close(listener_);
        });
    }
    KeeperThread(const KeeperThread &) = delete;
    KeeperThread &operator=(const KeeperThread &) = delete;
    ~KeeperThread() {
        stop();
        unsetenv("GPUMEM_KEEPER");
    }

    // GPUMEM_KEEPER then names a keeper that has ended.
    gpumem_status_t stop() {
        if (thread_.joinable()) {
            close(stop_[1]);
            thread_.join();
            close(stop_[0]);
        }
        return status_;
    }

    // A new connection, which the caller closes.
    int connect() {
        const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        if (::connect(connection, address(), size_) != 0) {
            throw std::runtime_error("cannot connect to the keeper");
        }
        return connection;
    }

private:
    sockaddr *address() { return reinterpret_cast<sockaddr *>(&address_); }

    int listener_;
    sockaddr_un address_{};
    socklen_t size_ = sizeof address_;
    std::array<int, 2> stop_{};
    gpumem_status_t status_ = GPUMEM_SUCCESS;
    std::thread thread_;
};

} // namespace gpumem::testing

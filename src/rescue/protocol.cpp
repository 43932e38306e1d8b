#include "rescue/protocol.h"

#include "base/error.h"
#include "base/whole_file.h"

#include <chrono>
#include <cstring>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpumem::rescue {
namespace {

struct Envelope {
    Envelope(const void *bytes, size_t size) : contents{to_pointer(to_address(bytes)), size} {
        header.msg_iov = &contents;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = control.size();
    }
    Envelope(const Envelope &) = delete;
    Envelope &operator=(const Envelope &) = delete;
    ~Envelope() = default;

    iovec contents;
    msghdr header{};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(most_pages * sizeof(int))> control{};
};

bool becomes_readable(int socket, uint64_t timeout_ns) {
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
        const uint64_t spent =
            std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
        const uint64_t left_ms = (timeout_ns - std::min(spent, timeout_ns)) / 1'000'000;
        pollfd watched{socket, POLLIN, 0};
        const int ready = poll(&watched, 1, static_cast<int>(std::min<uint64_t>(left_ms, 60'000)));
        if (ready < 0 && errno != EINTR) {
            fail(GPUMEM_ERROR_IO, "cannot watch the rescue's socket: ", system_error_text());
        }
        if (ready > 0 || left_ms == 0) {
            return ready > 0;
        }
    }
}

} // namespace

bool send_message(int socket, std::span<const std::byte> message,
                  std::span<const Descriptor> files) {
    Envelope envelope(message.data(), message.size());
    cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
    for (size_t index = 0; index < files.size(); ++index) {
        const int number = files[index].get();
        std::memcpy(CMSG_DATA(rights) + index * sizeof number, &number, sizeof number);
    }
    envelope.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size() * sizeof(int));

    if (sendmsg(socket, &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0) {
        return true;
    }
    if (errno != EPIPE && errno != ECONNRESET) {
        fail(GPUMEM_ERROR_IO, "cannot write to the rescue's socket: ", system_error_text());
    }
    return false;
}

std::optional<Received> receive_message(int socket, std::span<std::byte> message,
                                        uint64_t timeout_ns) {
    Received received{};
    received.files.reserve(most_pages);
    if (!becomes_readable(socket, timeout_ns)) {
        return std::nullopt;
    }
    Envelope envelope(message.data(), message.size());
    const ssize_t size =
        recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT | MSG_TRUNC);
    if (size < 0 && errno != ECONNRESET) {
        fail(GPUMEM_ERROR_IO, "cannot read the rescue's socket: ", system_error_text());
    }
    received.size = std::max<ssize_t>(size, 0);
    const cmsghdr *rights = size < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.header);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
            int number = -1;
            std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
            received.files.emplace_back(number);
        }
    }
    return received;
}

void check_answer(Answer answer, size_t size, const std::string &tool) {
    if (size != sizeof answer) {
        fail(GPUMEM_ERROR_HELPER_FAILED, tool, " does not answer as the rescue's helper should");
    }
    answer.message.back() = '\0';
    if (answer.status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
        fail(answer.status,
             "the device has no room for the rescue's helper, which needs about 530 MiB. "
             "Free some buffers and try again, or keep room with GPUMEM_RESCUE_HEADROOM=1GiB (",
             answer.message.data(), ")");
    }
    if (answer.status != GPUMEM_SUCCESS) {
        // Its statuses are about another process, and a fatal one would mislead this one.
        fail(answer.status == GPUMEM_ERROR_VERSION_MISMATCH ? answer.status
                                                            : GPUMEM_ERROR_HELPER_FAILED,
             "the rescue's helper ", tool, " failed: ", answer.message.data());
    }
}

bool hangs_up(int socket, int timeout_ms) noexcept {
    pollfd watched{socket, POLLRDHUP, 0};
    int ready = 0;
    do {
        ready = poll(&watched, 1, timeout_ms);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

Descriptor SharedArea::create() {
    Descriptor file(memfd_create("gpumem-rescue", MFD_CLOEXEC));
    if (!file || !may_write_file_of(area_bytes) || ftruncate(file.get(), area_bytes) != 0) {
        fail(GPUMEM_ERROR_IO, "cannot make the rescue's shared memory: ", system_error_text());
    }
    return file;
}

SharedArea::SharedArea(const Descriptor &file) {
    struct stat facts {};
    if (fstat(file.get(), &facts) != 0 || facts.st_size != area_bytes) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the rescue's shared memory does not have ", area_bytes,
             " bytes");
    }
    void *mapped = mmap(nullptr, area_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped == MAP_FAILED) {
        fail(GPUMEM_ERROR_OUT_OF_HOST_MEMORY,
             "cannot map the rescue's shared memory: ", system_error_text());
    }
    bytes_ = static_cast<char *>(mapped);
}

SharedArea::~SharedArea() {
    munmap(bytes_, area_bytes);
}

} // namespace gpumem::rescue

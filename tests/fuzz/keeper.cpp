// A question to the keeper. The input is "FILES " and then the message. Each letter of FILES is a
// descriptor: l for a link, p for a parcel, e for an empty socket, and any other for a file.
#include "keep/keeper.h"

#include "fuzz/conversation.h"
#include "keep/protocol.h"

#include <cstring>
#include <sys/un.h>
#include <thread>
#include <vector>

namespace gpumem::fuzz {
namespace {

Descriptor descriptor_for(char letter) {
    if (letter != 'l' && letter != 'p' && letter != 'e') {
        return file_holding("");
    }
    SocketPair ends;
    if (letter == 'p') {
        const Descriptor page = file_holding("");
        share::ParcelWriter parcel;
        parcel.add_borrowed(page.get());
        share::Manifest manifest;
        manifest.page_sizes = {2 * mebibyte};
        manifest.buffers.resize(1);
        parcel.send(ends.library.get(), manifest, Deadline(0));
    }
    return std::move(ends.helper);
}

// What docs/keeping.md asks of a question.
gpumem_status_t status_for(std::string_view message, std::string_view files) {
    keep::Question question;
    if (message.size() < 12 || !message.starts_with("gpukeep") || message[7] != 0) {
        return GPUMEM_ERROR_INVALID_MESSAGE;
    }
    message.copy(reinterpret_cast<char *>(&question), sizeof question);
    if (question.greeting.version != 1) {
        return GPUMEM_ERROR_VERSION_MISMATCH;
    }
    const auto is_socket = [](char letter) { return contains("lpe", {&letter, 1}); };
    const size_t name_size = strnlen(question.name.data(), question.name.size());
    bool is_good =
        message.size() == 296 && name_size <= 255 && (name_size > 0 || question.kind == 5);
    if (question.kind == 1) {
        is_good = is_good && (files.size() == 2 || (files.size() == 3 && !is_socket(files[2]))) &&
                  is_socket(files[0]) && files[1] == 'p';
    } else if (question.kind == 2) {
        is_good = is_good && files.size() == 1 && is_socket(files[0]);
    } else {
        is_good = is_good && question.kind >= 3 && question.kind <= 5 && files.empty();
    }
    return is_good ? GPUMEM_SUCCESS : GPUMEM_ERROR_INVALID_MESSAGE;
}

bool ask_keeper(std::string_view letters, std::string_view message) {
    const Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    const Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    sockaddr_un place{AF_UNIX, {}};
    auto *address = reinterpret_cast<sockaddr *>(&place);
    socklen_t size = sizeof place;
    EXPECT(bind(listener.get(), address, sizeof place.sun_family) == 0 &&
           getsockname(listener.get(), address, &size) == 0 && listen(listener.get(), 1) == 0 &&
           connect(connection.get(), address, size) == 0);
    std::vector<Descriptor> files;
    for (const char letter : letters) {
        files.push_back(descriptor_for(letter));
    }
    EXPECT(share::send_message(connection.get(), std::as_bytes(std::span(message)),
                               share::numbers_of(files)));

    SocketPair stop;
    std::thread keeper([&] { keep::serve(listener.get(), stop.helper.get()); });
    keep::Answer answer;
    const auto received =
        share::receive_message(connection.get(), share::room_in(answer), 2, Deadline::never());
    stop.library = {};
    keeper.join();
    EXPECT(received && received->size == sizeof answer && received->files.empty());
    EXPECT(answer.status == status_for(message, letters));
    EXPECT(keep::text_in(answer.text).empty() == (answer.status == GPUMEM_SUCCESS));
    return answer.status == GPUMEM_SUCCESS;
}

} // namespace

bool check_keeper_input(std::string_view input) {
    const size_t end = std::min(input.find(' '), input.size());
    const int open_before = count_open_descriptors();
    const bool is_accepted = ask_keeper(input.substr(0, std::min<size_t>(end, 8)),
                                        input.substr(std::min(end + 1, input.size()), 4096));
    EXPECT(count_open_descriptors() == open_before);
    return is_accepted;
}

} // namespace gpumem::fuzz

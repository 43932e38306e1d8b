// An answer from the rescue's helper. The input is "SIZE FILES STATUS TEXT": the message is the
// status and the text, repeated or cut to SIZE bytes, and comes with that many descriptors.
#include "base/error.h"
#include "fuzz/conversation.h"
#include "rescue/protocol.h"
#include "share/socket.h"

#include <cstring>
#include <vector>

namespace gpumem::fuzz {
namespace {

bool receive_answer(std::string input) {
    std::string message(take_number(input) % 2048, '\0');
    std::vector<Descriptor> files(take_number(input) % (rescue::most_pages + 1));
    const auto status = static_cast<gpumem_status_t>(take_number(input));
    for (size_t place = sizeof status; place < message.size() && !input.empty(); ++place) {
        message[place] = input[(place - sizeof status) % input.size()];
    }
    std::memcpy(message.data(), &status, std::min(sizeof status, message.size()));
    for (Descriptor &file : files) {
        file = file_holding("");
    }

    const SocketPair sockets;
    EXPECT(share::send_message(sockets.helper.get(), std::as_bytes(std::span(message)),
                               share::numbers_of(files)));
    rescue::Answer answer;
    const auto received = share::receive_message(sockets.library.get(), share::room_in(answer),
                                                 rescue::most_pages, Deadline(0));
    EXPECT(received && received->size == message.size() && received->files.size() == files.size());

    const bool is_whole = message.size() == 512;
    try {
        rescue::check_answer(answer, received->size, "the tool");
    } catch (const Error &error) {
        EXPECT(!is_whole || status != GPUMEM_SUCCESS);
        // Any other status would be taken for one of this process's own.
        const bool is_passed_on = is_whole && (status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY ||
                                               status == GPUMEM_ERROR_VERSION_MISMATCH);
        EXPECT(error.status() == (is_passed_on ? status : GPUMEM_ERROR_HELPER_FAILED));
        const std::string said = is_whole ? message.substr(sizeof status, 507) : "does not answer";
        EXPECT(contains(error.what(), said.substr(0, said.find('\0'))));
        EXPECT(std::strlen(error.what()) < 507 + 200);
        return false;
    }
    EXPECT(is_whole && status == GPUMEM_SUCCESS);
    return true;
}

} // namespace

bool check_answer_input(std::string_view input) {
    const int open_before = count_open_descriptors();
    const bool is_accepted = receive_answer(std::string(input));
    EXPECT(count_open_descriptors() == open_before);
    return is_accepted;
}

} // namespace gpumem::fuzz

// Requests to the rescue's helper, which serves them on the simulator. Each line is a message:
//   SIZE VERSION KIND FILES PAGES PIECES PAGE_SIZE, then PAGE OFFSET SIZE AREA_OFFSET for 4 pieces
// A SIZE of 0 is the right one. A start's files are the shared area, and those of others are real
// pages.
#include "base/immortal.h"
#include "driver/device_query.h"
#include "fuzz/conversation.h"
#include "order/device_order.h"
#include "pool/virtual_memory.h"
#include "rescue/protocol.h"
#include "rescue/server.h"
#include "share/socket.h"

#include <cstring>
#include <unistd.h>
#include <vector>

namespace gpumem::fuzz {
namespace {

using rescue::Request;

constexpr uint32_t page_bytes = 2 * mebibyte;
constexpr size_t most_messages = 6;
constexpr size_t pieces_given = 4;

// Never 0, which is what the shared area starts with.
char byte_in_page(uint32_t page, uint64_t offset) {
    return static_cast<char>(1 + (page % 2 * 100 + offset) % 251);
}

// Two pages with known bytes, which a request's pages alternate between.
class Exporter {
public:
    Exporter() {
        setenv("GPUMEM_DRIVER", GPUMEM_SIMULATOR, 1);
        device_ = DeviceOrder::acquire_device(0);
        const DeviceScope scope(*device_);
        const VirtualMemory memory = VirtualMemory::find(*device_, MemoryKind::device).value();
        for (uint32_t index = 0; index < files_.size(); ++index) {
            const VirtualMemory::Page page = memory.create(page_bytes).value();
            const Range range = memory.reserve_up_to(page_bytes, page_bytes, page_bytes);
            EXPECT(memory.map(range, page) && memory.grant_access(range));
            std::string bytes;
            for (uint64_t offset = 0; offset < 251; ++offset) {
                bytes += byte_in_page(index, offset);
            }
            while (bytes.size() < page_bytes) {
                bytes += bytes;
            }
            const Driver &driver = device_->driver();
            EXPECT(driver.cuMemcpyAsync(range.begin, to_address(bytes.data()), page_bytes,
                                        CU_STREAM_LEGACY) == CUDA_SUCCESS);
            EXPECT(driver.cuStreamSynchronize(CU_STREAM_LEGACY) == CUDA_SUCCESS);
            files_[index] = memory.export_page({range, page});
        }
        std::memcpy(uuid.data(), describe_device(device_->driver(), device_->raw()).uuid, 16);
    }

    const Descriptor &page(size_t index) const { return files_[index % files_.size()]; }

    std::array<uint8_t, 16> uuid{};

private:
    std::shared_ptr<Device> device_;
    std::array<Descriptor, 2> files_;
};

struct Message {
    size_t size = 0;
    size_t file_count = 0;
    Request request;
};

Message parse_message(std::string line) {
    Message message;
    Request &request = message.request;
    message.size = take_number(line) % (2 * sizeof request);
    message.size = message.size == 0 ? sizeof request : message.size;
    request.version = take_number(line);
    request.kind = take_number(line);
    message.file_count = take_number(line) % (rescue::most_pages + 1);
    request.page_count = take_number(line);
    request.piece_count = take_number(line);
    request.page_sizes.fill(take_number(line));
    for (rescue::Piece &piece : std::span(request.pieces).first(pieces_given)) {
        piece = {take_number(line), take_number(line), take_number(line), take_number(line)};
    }
    return message;
}

void send_request(const Descriptor &socket, Message message, const Exporter &exporter,
                  const Descriptor &shared_area) {
    message.request.device_uuid = exporter.uuid;
    std::vector<std::byte> bytes(message.size);
    std::memcpy(bytes.data(), &message.request, std::min(message.size, sizeof(Request)));
    std::vector<Descriptor> files;
    while (files.size() < message.file_count) {
        const bool is_start = message.request.kind == Request::start;
        files.emplace_back(dup((is_start ? shared_area : exporter.page(files.size())).get()));
    }
    EXPECT(share::send_message(socket.get(), bytes, share::numbers_of(files)));
}

// What the helper should do, with the limits as the manual states them.
class HelperModel {
public:
    void check(const Message &message, gpumem_status_t status) {
        const Request &request = message.request;
        if (message.size >= 4 && request.version != 2) {
            EXPECT(status == GPUMEM_ERROR_VERSION_MISMATCH);
        } else if (!is_sound(message)) {
            EXPECT(status == GPUMEM_ERROR_INVALID_ARGUMENT);
        } else if (request.kind == Request::copy && request.page_count != 0 &&
                   request.page_sizes[0] != page_bytes) { // which only the driver can tell
            EXPECT(status != GPUMEM_SUCCESS && !is_fatal(status));
        } else {
            EXPECT(status == GPUMEM_SUCCESS);
            has_started_ |= request.kind == Request::start;
            if (request.kind == Request::copy) {
                const size_t count = std::min<size_t>(request.piece_count, pieces_given);
                copied_.insert(copied_.end(), request.pieces.begin(), &request.pieces[count]);
            }
        }
    }

    // Looks at the bytes on both sides of each end of each piece.
    void check_area(const Descriptor &shared_area) const {
        for (const rescue::Piece &piece : copied_) {
            const uint64_t start = piece.area_offset;
            for (const uint64_t place :
                 {start - 1, start, start + piece.size - 1, start + piece.size}) {
                char found = 0;
                EXPECT(place >= rescue::area_bytes ||
                       (pread(shared_area.get(), &found, 1, static_cast<off_t>(place)) == 1 &&
                        found == byte_in_area(place)));
            }
        }
    }

private:
    bool is_sound(const Message &message) const {
        const Request &request = message.request;
        if (message.size != 8288) {
            return false;
        }
        if (request.kind == Request::start) {
            return !has_started_ && message.file_count == 1;
        }
        if (request.kind != Request::copy) {
            return request.kind == Request::rest || request.kind == Request::resume;
        }
        const uint64_t page_size = request.page_count == 0 ? 0 : request.page_sizes[0];
        const auto fits = [&](const rescue::Piece &piece) {
            return piece.page < request.page_count && piece.size <= page_size &&
                   piece.offset <= page_size - piece.size &&
                   piece.area_offset <= 64 * mebibyte - piece.size;
        };
        return has_started_ && request.page_count == message.file_count &&
               page_size <= 512 * mebibyte && request.piece_count <= 512 &&
               std::all_of(request.pieces.begin(), request.pieces.begin() + request.piece_count,
                           fits);
    }

    char byte_in_area(uint64_t place) const {
        char byte = 0;
        for (const rescue::Piece &piece : copied_) {
            if (place - piece.area_offset < piece.size) {
                byte = byte_in_page(piece.page, piece.offset + place - piece.area_offset);
            }
        }
        return byte;
    }

    bool has_started_ = false;
    std::vector<rescue::Piece> copied_;
};

bool converse(std::string_view input, const Exporter &exporter) {
    const SocketPair sockets;
    const Descriptor shared_area = rescue::SharedArea::create();
    std::vector<Message> messages;
    while (!input.empty() && messages.size() < most_messages) {
        const std::string line(input.substr(0, input.find('\n')));
        input.remove_prefix(std::min(line.size() + 1, input.size()));
        send_request(sockets.library, messages.emplace_back(parse_message(line)), exporter,
                     shared_area);
    }
    // The socket holds all the requests and all the answers, so one thread will do.
    EXPECT(shutdown(sockets.library.get(), SHUT_WR) == 0);
    rescue::serve(sockets.helper.get());

    HelperModel model;
    bool are_all_accepted = true;
    rescue::Answer answer;
    const auto receive = [&] {
        return recv(sockets.library.get(), &answer, sizeof answer, MSG_DONTWAIT | MSG_TRUNC);
    };
    for (const Message &message : messages) {
        EXPECT(receive() == sizeof answer && answer.message.back() == '\0');
        EXPECT((answer.status == GPUMEM_SUCCESS) == (answer.message.front() == '\0'));
        model.check(message, answer.status);
        are_all_accepted &= answer.status == GPUMEM_SUCCESS;
    }
    EXPECT(receive() < 0);
    model.check_area(shared_area);
    return are_all_accepted;
}

} // namespace

bool check_request_input(std::string_view input) {
    static const Immortal<Exporter> exporter;
    const int open_before = count_open_descriptors();
    const bool is_accepted = converse(input, *exporter);
    EXPECT(count_open_descriptors() == open_before);
    return is_accepted;
}

} // namespace gpumem::fuzz

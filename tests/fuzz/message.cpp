// A message from another process, which is received on the simulator. The input is four bytes,
//   QUIRKS, PAGES, SOCKETS, BATCH
// and then the envelope and the manifest. That many real pages and then sockets lie in its queue,
// in batches of that size. Unless QUIRKS says otherwise, the envelope gets the manifest's true
// size.
#include "base/immortal.h"
#include "context/allocation.h"
#include "fuzz/conversation.h"
#include "share/receive.h"
#include "transfer/host_transfer.h"

#include <cstring>

namespace gpumem::fuzz {
namespace {

enum Quirk : uint8_t {
    keeps_stated_size = 1,
    lacks_queue = 2,
    has_third_file = 4,
    has_file_for_page = 8,
    miscounts_batch = 16
};

constexpr uint64_t real_page_bytes = 2 * mebibyte;

uint8_t byte_of_pages(uint64_t offset) {
    return offset % (2 * real_page_bytes) % 251;
}

// Two pages with known bytes, which a message's pages alternate between.
struct Owner {
    Owner() {
        std::vector<uint8_t> bytes(buffer->size());
        for (size_t offset = 0; offset < bytes.size(); ++offset) {
            bytes[offset] = byte_of_pages(offset);
        }
        write(*buffer, bytes.data(), nullptr);
        for (const uint64_t offset : {uint64_t{0}, real_page_bytes}) {
            auto page =
                share::export_page_at(context->context_memory(), buffer->address() + offset);
            pages.push_back(std::move(page.value().file));
        }
    }

    static Ref<ContextHandle> start() {
        setenv("GPUMEM_DRIVER", GPUMEM_SIMULATOR, 1);
        setenv("GPUMEM_POOL", "pages", 1);
        return make_ref<ContextHandle>(Context::open({}));
    }

    Ref<ContextHandle> context = start();
    Ref<Buffer> buffer = allocate_buffer(context, {},
                                         {MemoryKind::device,
                                          {2 * real_page_bytes, BlockHeap::granule, nullptr},
                                          false,
                                          false,
                                          0,
                                          true});
    std::vector<share::PrivateDescriptor> pages;
};

struct Delivery {
    explicit Delivery(std::string input) {
        input.resize(std::max<size_t>(input.size(), 5));
        quirks = input[0];
        pages = static_cast<uint8_t>(input[1]) % 8;
        sockets = static_cast<uint8_t>(input[2]) % 4;
        batch = std::max<size_t>(static_cast<uint8_t>(input[3]) % 16, 1);
        envelope = input.substr(4, 16);
        manifest = input.substr(4 + envelope.size());
        if (const auto size = static_cast<uint32_t>(manifest.size());
            envelope.size() == 16 && (quirks & keeps_stated_size) == 0) {
            std::memcpy(&envelope[12], &size, sizeof size);
        }
    }

    void post(const Descriptor &socket, const Owner &owner, const SocketPair &link) const {
        const Descriptor file = file_holding(manifest);
        std::vector<int> files;
        while (files.size() < pages) {
            const bool is_wrong = files.empty() && (quirks & has_file_for_page) != 0;
            files.push_back(is_wrong ? link.helper.get() : owner.pages[files.size() % 2].get());
        }
        files.resize(pages + sockets, link.helper.get());
        const SocketPair queue;
        for (size_t first = 0; first < files.size(); first += batch) {
            const auto some =
                std::span(files).subspan(first, std::min(batch, files.size() - first));
            const uint32_t count = some.size() + ((quirks & miscounts_batch) != 0 ? 1 : 0);
            EXPECT(share::send_message(queue.library.get(), share::bytes_of(count), some));
        }
        std::vector<int> attached{file.get()};
        attached.resize((quirks & lacks_queue) != 0      ? 1
                        : (quirks & has_third_file) != 0 ? 3
                                                         : 2,
                        queue.helper.get());
        EXPECT(share::send_message(socket.get(), std::as_bytes(std::span(envelope)), attached));
    }

    uint8_t quirks;
    size_t pages;
    size_t sockets;
    size_t batch;
    std::string envelope;
    std::string manifest;
};

// Reads a message as the manual describes it.
class MessageModel {
public:
    struct Expected {
        uint64_t offset;
        uint64_t size;
        bool is_read_only;
        std::string label;
        std::string metadata;
    };

    explicit MessageModel(const Delivery &delivery) : rest_(delivery.envelope + delivery.manifest) {
        if (delivery.envelope.size() >= 12 && rest_.starts_with(std::string("gpumem\0\0", 8)) &&
            rest_.substr(8, 4) != std::string("\1\0\0\0", 4)) {
            status = GPUMEM_ERROR_VERSION_MISMATCH;
            return;
        }
        need(bytes(12) == std::string("gpumem\0\0\1\0\0\0", 12));
        need(number(4) == delivery.manifest.size());
        need((delivery.quirks & (lacks_queue | has_third_file)) == 0);
        need(bytes(16) == std::string("gpumem-sim\0\0\0\0\0\0", 16));
        const uint64_t paired = number(4);
        need(paired <= 1 && number(4) == delivery.pages && number(4) + paired == delivery.sockets);
        need((delivery.quirks & has_file_for_page) == 0 || delivery.pages == 0);
        need((delivery.quirks & miscounts_batch) == 0 || delivery.pages + delivery.sockets == 0);
        const uint64_t count = number(4);
        need(count >= 1 && count <= (paired != 0 ? 1 : 65'536));
        for (size_t page = 0; page < delivery.pages; ++page) {
            need(number(8) == real_page_bytes);
        }
        while (status == GPUMEM_SUCCESS && buffers.size() < count) {
            read_buffer(delivery.pages * real_page_bytes);
        }
        need(rest_.empty());
    }

    gpumem_status_t status = GPUMEM_SUCCESS;
    std::vector<Expected> buffers;

private:
    void read_buffer(uint64_t page_bytes) {
        const std::array fields{number(8), number(8), number(4), number(4), number(8)};
        const auto [offset, size, flags, label_size, metadata_size] = fields;
        need(size <= page_bytes && offset <= page_bytes - size && flags <= 1);
        need(label_size <= 1024 && metadata_size <= 65'536);
        buffers.push_back({offset, size, flags == 1, bytes(label_size), bytes(metadata_size)});
        need(buffers.back().label.find('\0') == std::string::npos);
    }

    void need(bool holds) { status = holds ? status : GPUMEM_ERROR_INVALID_MESSAGE; }

    std::string bytes(uint64_t count) {
        need(count <= rest_.size());
        std::string taken = rest_.substr(0, count);
        rest_.erase(0, count);
        return taken;
    }

    uint64_t number(size_t width) {
        uint64_t value = 0;
        bytes(width).copy(reinterpret_cast<char *>(&value), width);
        return value;
    }

    std::string rest_;
};

void check_buffer(const Buffer &buffer, const MessageModel::Expected &expected) {
    EXPECT(buffer.size() == expected.size && buffer.is_read_only() == expected.is_read_only);
    EXPECT(buffer.label() == expected.label && share::metadata_of(buffer) == expected.metadata);
    for (const uint64_t offset : {uint64_t{0}, expected.size / 2, expected.size - 1}) {
        if (uint8_t byte = 0; offset < expected.size) {
            read({buffer, offset, 1}, &byte);
            EXPECT(byte == byte_of_pages(expected.offset + offset));
        }
    }
}

bool deliver(const Delivery &delivery, const Owner &owner) {
    const SocketPair sockets;
    const SocketPair link;
    delivery.post(sockets.library, owner, link);
    const MessageModel model(delivery);
    ReleaseScope releases;
    try {
        share::Parcel parcel = share::Parcel::receive(sockets.helper.get(), Deadline(0));
        EXPECT(parcel.manifest.encode() == delivery.manifest);
        const std::vector<Ref<Buffer>> buffers =
            share::open_parcel(owner.context, owner.context->context_memory(), std::move(parcel));
        EXPECT(model.status == GPUMEM_SUCCESS && buffers.size() == model.buffers.size());
        for (size_t index = 0; index < buffers.size(); ++index) {
            check_buffer(*buffers[index], model.buffers[index]);
        }
    } catch (const Error &error) {
        EXPECT(error.status() == model.status);
    }
    releases.finish();
    return model.status == GPUMEM_SUCCESS;
}

} // namespace

bool check_message_input(std::string_view input) {
    static const Immortal<Owner> owner;
    const int open_before = count_open_descriptors();
    const bool is_accepted = deliver(Delivery(std::string(input)), *owner);
    EXPECT(count_open_descriptors() == open_before);
    return is_accepted;
}

} // namespace gpumem::fuzz

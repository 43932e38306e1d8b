#include "share/manifest.h"

#include "base/error.h"

#include <bit>
#include <utility>

namespace gpumem::share {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t paired_flag = 1;
constexpr uint32_t read_only_flag = 1;

struct ManifestHead {
    DeviceUuid device;
    uint32_t flags;
    uint32_t page_count;
    uint32_t hold_count;
    uint32_t buffer_count;
};

struct EntryHead {
    uint64_t offset;
    uint64_t size;
    uint32_t flags;
    uint32_t label_size;
    uint64_t metadata_size;
};

static_assert(sizeof(ManifestHead) == 32 && sizeof(EntryHead) == 32);

/// The same limits hold for both sides, so that whatever is sent can be received.
struct Limits {
    gpumem_status_t status;

    void require_at_most(uint64_t amount, uint64_t most, const char *what) const {
        if (amount > most) {
            fail(status, "the message is past a limit: ", what, " is ", amount,
                 ", and the limit is ", most);
        }
    }
    void check(uint64_t page_count, uint64_t hold_count, uint64_t buffer_count) const {
        require_at_most(page_count, Manifest::most_pages, "its count of pages");
        require_at_most(hold_count, Manifest::most_holds, "its count of holds");
        require_at_most(buffer_count, Manifest::most_buffers, "its count of buffers");
    }
    void check(const EntryHead &head) const {
        require_at_most(head.label_size, Manifest::longest_label, "the size of a label");
        require_at_most(head.metadata_size, Manifest::longest_metadata, "the size of the metadata");
    }
};

constexpr Limits sending{GPUMEM_ERROR_OUT_OF_RANGE};
constexpr Limits receiving{GPUMEM_ERROR_INVALID_MESSAGE};

template <typename Value>
void put(std::string &bytes, const Value &value) {
    bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
}

std::string_view take_bytes(std::string_view &rest, uint64_t size) {
    if (size > rest.size()) {
        refuse_message("its manifest is cut short");
    }
    return std::exchange(rest, rest.substr(size)).substr(0, size);
}

template <typename Value>
Value take(std::string_view &rest) {
    Value value{};
    take_bytes(rest, sizeof value).copy(reinterpret_cast<char *>(&value), sizeof value);
    return value;
}

void require_known(uint32_t flags, uint32_t known) {
    if ((flags & ~known) != 0) {
        refuse_message(text("it has the unknown flags ", Hex{flags & ~known}));
    }
}

Manifest::Entry take_entry(std::string_view &rest, uint64_t page_bytes) {
    const auto head = take<EntryHead>(rest);
    require_known(head.flags, read_only_flag);
    receiving.check(head);
    if (head.offset > page_bytes || head.size > page_bytes - head.offset) {
        refuse_message(text("a buffer of ", head.size, " bytes at offset ", head.offset,
                            " leaves its pages, which have ", page_bytes));
    }
    const std::string_view label = take_bytes(rest, head.label_size);
    if (label.find('\0') != std::string_view::npos) {
        refuse_message("a label has a NUL in it");
    }
    return {{head.offset, head.offset + head.size},
            head.flags == read_only_flag,
            std::string(label),
            std::string(take_bytes(rest, head.metadata_size))};
}

} // namespace

std::string Manifest::encode() const {
    sending.check(page_sizes.size(), hold_count, buffers.size());
    std::string bytes;
    put(bytes,
        ManifestHead{device, is_paired ? paired_flag : 0, static_cast<uint32_t>(page_sizes.size()),
                     hold_count, static_cast<uint32_t>(buffers.size())});
    for (const uint64_t size : page_sizes) {
        sending.require_at_most(size, largest_page, "the size of a page");
        put(bytes, size);
    }
    for (const Entry &entry : buffers) {
        const EntryHead head{entry.range.begin, entry.range.size(),
                             entry.is_read_only ? read_only_flag : 0,
                             static_cast<uint32_t>(entry.label.size()), entry.metadata.size()};
        sending.check(head);
        put(bytes, head);
        bytes.append(entry.label).append(entry.metadata);
        sending.require_at_most(bytes.size(), most_bytes, "the size of its manifest");
    }
    return bytes;
}

Manifest Manifest::decode(std::string_view bytes) {
    const auto head = take<ManifestHead>(bytes);
    require_known(head.flags, paired_flag);
    receiving.check(head.page_count, head.hold_count, head.buffer_count);
    Manifest manifest;
    manifest.device = head.device;
    manifest.hold_count = head.hold_count;
    manifest.is_paired = head.flags == paired_flag;
    if (head.buffer_count == 0 || (manifest.is_paired && head.buffer_count != 1)) {
        refuse_message(text("it has ", head.buffer_count, " buffers"));
    }
    uint64_t page_bytes = 0;
    while (manifest.page_sizes.size() < head.page_count) {
        const uint64_t size = manifest.page_sizes.emplace_back(take<uint64_t>(bytes));
        receiving.require_at_most(size, largest_page, "the size of a page");
        if (size == 0) {
            refuse_message("a page is empty");
        }
        page_bytes += size;
    }
    while (manifest.buffers.size() < head.buffer_count) {
        manifest.buffers.push_back(take_entry(bytes, page_bytes));
    }
    if (!bytes.empty()) {
        refuse_message(text("its manifest has ", bytes.size(), " bytes too many"));
    }
    return manifest;
}

void refuse_message(const std::string &reason) {
    fail(GPUMEM_ERROR_INVALID_MESSAGE, "the message cannot be received: ", reason);
}

} // namespace gpumem::share

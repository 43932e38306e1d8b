#include "keep/journal.h"

#include "base/error.h"
#include "base/whole_file.h"

#include <algorithm>
#include <sys/mman.h>
#include <unistd.h>

namespace gpumem::keep {
namespace {

constexpr uint64_t entry_alignment = 32;
constexpr uint64_t largest_journal = 32 * gibibyte;

struct EntryHead {
    static constexpr uint32_t expected_mark = 0x316A6D67; // "gmj1"

    uint32_t mark;
    uint32_t word;
    uint64_t step;
    uint64_t host_bytes;
};

static_assert(sizeof(EntryHead) == 24);

// No word is 0, so memory that has been cleared names no entry.
MarkWord word_for(uint64_t offset) noexcept {
    return {static_cast<uint32_t>(offset / entry_alignment + 1) << 1};
}

uint64_t offset_for(MarkWord word) noexcept {
    return uint64_t{(word.bits >> 1) - 1} * entry_alignment;
}

uint64_t entry_size(uint64_t host_bytes) noexcept {
    return align_up(sizeof(EntryHead) + host_bytes, entry_alignment);
}

/// `transfer` is pread or pwrite.
template <typename Transfer, typename Byte>
bool transfer_all(Transfer transfer, int file, Byte *bytes, uint64_t size, uint64_t offset) {
    for (uint64_t done = 0; done < size;) {
        const ssize_t count =
            transfer(file, bytes + done, size - done, static_cast<off_t>(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR)) {
            return false;
        }
        done += std::max<ssize_t>(count, 0);
    }
    return true;
}

Descriptor make_journal_file() {
    Descriptor file(memfd_create("gpumem-journal", MFD_CLOEXEC));
    if (!file) {
        share::fail_to_open("a file for the host values");
    }
    return file;
}

} // namespace

void Entry::check_size(uint64_t host_bytes) {
    if (host_bytes > most_host_bytes) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "the host values have ", host_bytes,
             " bytes, and the limit is ", most_host_bytes);
    }
}

Journal::Journal() : file_{make_journal_file(), share::PrivateDescriptor::Opening()} {}

std::optional<Entry> Journal::resume_at(MarkWord word) {
    const uint64_t offset = offset_for(word);
    EntryHead head{};
    if (!transfer_all(pread, file(), reinterpret_cast<char *>(&head), sizeof head, offset) ||
        head.mark != EntryHead::expected_mark || head.word != word_for(offset).bits ||
        head.host_bytes > Entry::most_host_bytes) {
        return std::nullopt;
    }
    Entry entry{head.step, std::string(head.host_bytes, '\0')};
    if (!transfer_all(pread, file(), entry.host_values.data(), head.host_bytes,
                      offset + sizeof head)) {
        return std::nullopt;
    }
    places_.push_back({{offset, offset + entry_size(head.host_bytes)}, std::nullopt});
    return entry;
}

MarkWord Journal::add(uint64_t step, std::string_view host_values) {
    drop_passed();
    const uint64_t size = entry_size(host_values.size());
    const uint64_t offset = find_room(size);
    if (offset + size > largest_journal) {
        fail(GPUMEM_ERROR_OUT_OF_HOST_MEMORY, "the marks that the GPU has yet to pass have over ",
             Bytes{largest_journal}, " of host values");
    }
    const EntryHead head{EntryHead::expected_mark, word_for(offset).bits, step, host_values.size()};
    if (!may_write_file_of(offset + size) ||
        !transfer_all(pwrite, file(), reinterpret_cast<const char *>(&head), sizeof head, offset) ||
        !transfer_all(pwrite, file(), host_values.data(), host_values.size(),
                      offset + sizeof head)) {
        fail(GPUMEM_ERROR_IO, "cannot store the host values: ", system_error_text());
    }
    places_.push_back({{offset, offset + size}, std::nullopt});
    return {head.word};
}

/// A mark also ends when its device faults, and only one that is known to be done has run.
void Journal::drop_passed() noexcept {
    for (auto place = places_.begin(); place != places_.end(); ++place) {
        if (place == places_.begin() || !place->written_by) {
            continue;
        }
        if (!place->written_by->has_ended() || !place->written_by->is_known_done()) {
            return;
        }
        places_.erase(places_.begin(), place);
    }
}

/// The file is used as a ring. It grows when the newest entry would run into an older one.
uint64_t Journal::find_room(uint64_t size) const noexcept {
    const auto is_free = [&](uint64_t offset) {
        return std::ranges::none_of(places_, [&](const Place &place) {
            return place.range.overlaps({offset, offset + size});
        });
    };
    if (is_free(0)) {
        return 0;
    }
    if (is_free(places_.back().range.end)) {
        return places_.back().range.end;
    }
    return std::ranges::max(places_, {}, [](const Place &place) { return place.range.end; })
        .range.end;
}

} // namespace gpumem::keep

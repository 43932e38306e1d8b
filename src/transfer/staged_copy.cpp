#include "transfer/staged_copy.h"

#include "base/process.h"
#include "transfer/copy.h"
#include "transfer/host_copy.h"
#include "transfer/page_touching.h"

#include <cstring>

namespace gpumem {
namespace {

constexpr uint64_t memory_piece_bytes = 128 * kibibyte;
/// Larger than the copy threads' private caches together: the link is slow on lines that are still
/// there.
constexpr uint64_t ring_bytes = 32 * mebibyte;
constexpr uint64_t smallest_batch = 256 * kibibyte;
constexpr uint64_t largest_batch = 4 * mebibyte;
constexpr uint64_t head_start = 2 * mebibyte;
/// For the same reason, a download starts where the last one ended, in a ring of the full size.
constexpr uint64_t least_for_whole_ring = 4 * mebibyte;
std::atomic<uint64_t> downloaded_pieces{0};

/// Ordinary stores spare an upload two of its three trips over the memory bus, but only once the
/// copy threads are far enough ahead of the link. That takes a long upload and many threads.
constexpr uint64_t least_for_cached_upload = 512 * mebibyte;
constexpr uint32_t least_threads_for_cached_upload = 12;

void cached_copy(void *destination, const void *source, size_t size) noexcept {
    std::memcpy(destination, source, size);
}

HostCopy copy_for_upload(uint64_t size) {
    return size >= least_for_cached_upload &&
                   CopyThreads::get().threads() >= least_threads_for_cached_upload
               ? cached_copy
               : streaming_copy;
}

} // namespace

StagedCopy::StagedCopy(ContextMemory &context_memory, Direction direction, uint64_t device_address,
                       uint64_t host_address, uint64_t size, bool is_optional)
    : StagedCopy(context_memory, direction, Extents(Range{device_address, device_address + size}),
                 memory_piece_bytes, is_optional) {
    host_address_ = host_address;
}

StagedCopy::StagedCopy(ContextMemory &context_memory, Direction direction, Extents device,
                       FileEnd &file)
    : StagedCopy(context_memory, direction, std::move(device), FileEnd::piece_bytes, false) {
    file_ = &file;
}

StagedCopy::StagedCopy(ContextMemory &context_memory, Direction direction, Extents device,
                       uint64_t piece_bytes, bool is_optional)
    : CopyJob((device.size() + piece_bytes - 1) / piece_bytes), direction_(direction),
      device_(std::move(device)), size_(device_.size()), piece_bytes_(piece_bytes),
      ring_pieces_(direction == Direction::down && size_ >= least_for_whole_ring
                       ? ring_bytes / piece_bytes_
                       : std::min(piece_count(), ring_bytes / piece_bytes_)),
      first_place_(direction == Direction::down
                       ? downloaded_pieces.fetch_add(piece_count()) % ring_pieces_
                       : 0),
      copy_to_ring_(copy_for_upload(size_)),
      ring_(scratch(context_memory, MemoryKind::pinned, ring_pieces_ * piece_bytes_, is_optional)),
      finished_(ring_pieces_) {}

void StagedCopy::run(Stream &stream) {
    const process::BackgroundWork
        work; // so that exit does not take the ring from under the copy threads
    const bool up = direction_ == Direction::up;
    if (up) {
        open_until(ring_pieces_);
    }
    // Waking the copy threads takes a while, in which the link can bring the first pieces.
    while (!up && sent_ < std::min(piece_count(), head_start / piece_bytes_)) {
        send(stream, next_batch_end());
    }
    if (!up && file_ == nullptr) {
        populate_if_fresh({host_address_, host_address_ + size_});
    }
    const CopyThreads::Assistance assistance(*this, size_);
    for (Backoff backoff; (up ? sent_ : copied_) < piece_count();) {
        if ((up ? step_up(stream) : step_down(stream)) || help()) {
            backoff = {};
        } else {
            backoff.pause();
        }
        notice_copied();
        if (file_ != nullptr) { // A piece that failed counts as copied, and must not be sent.
            file_->require_good();
        }
        process::require_running();
    }
}

void StagedCopy::work_on(uint64_t piece) noexcept {
    const uint64_t offset = piece * piece_bytes_;
    const uint64_t size = std::min(piece_bytes_, size_ - offset);
    void *staged = to_pointer(ring_->address() + place_of(piece) * piece_bytes_);
    void *host = to_pointer(host_address_ + offset);
    if (file_ != nullptr && direction_ == Direction::up) {
        file_->read(staged, offset, size, copy_to_ring_);
    } else if (file_ != nullptr) {
        file_->write(staged, offset, size);
    } else if (direction_ == Direction::up) {
        copy_to_ring_(staged, host, size);
    } else {
        streaming_copy(host, staged, size);
    }
    finished_[place_of(piece)].store(piece + 1, std::memory_order_release);
}

bool StagedCopy::step_up(Stream &stream) {
    if (const uint64_t end = next_batch_end(); copied_ >= end) {
        // All that is ready goes at once, as far as the ring's end.
        send(stream, std::min({copied_, next_wrap(), sent_ + 2 * largest_batch / piece_bytes_}));
        return true;
    }
    if (landed_ + ring_pieces_ < piece_count() && notice_landed()) {
        open_until(std::min(landed_ + ring_pieces_, piece_count()));
        return true;
    }
    return false;
}

bool StagedCopy::step_down(Stream &stream) {
    if (notice_landed()) {
        open_until(landed_);
        return true;
    }
    if (const uint64_t end = next_batch_end(); end != sent_ && end <= copied_ + ring_pieces_) {
        send(stream, end);
        return true;
    }
    return false;
}

/// Large batches use the link best, and small ones at both ends shorten the time in which only the
/// link or only the copy threads are at work.
uint64_t StagedCopy::next_batch_end() const noexcept {
    const uint64_t from_an_end = std::min(sent_, (piece_count() - sent_) / 2);
    const uint64_t fewest = std::max<uint64_t>(smallest_batch / piece_bytes_, 1);
    const uint64_t pieces = std::clamp(from_an_end, fewest, largest_batch / piece_bytes_);
    return std::min({sent_ + pieces, piece_count(), next_wrap()});
}

void StagedCopy::send(Stream &stream, uint64_t end) {
    const uint64_t offset = sent_ * piece_bytes_;
    const uint64_t size = std::min(end * piece_bytes_, size_) - offset;
    const uint64_t staged = ring_->address() + place_of(sent_) * piece_bytes_;
    const bool up = direction_ == Direction::up;
    device_.for_each(offset, size, [&](Range range, uint64_t skipped) {
        enqueue_copy(stream.device(), up ? range.begin : staged + skipped,
                     up ? staged + skipped : range.begin, range.size(), stream.raw());
    });
    // An upload needs to hear of a batch only if its part of the ring is to be used again.
    if (!up || sent_ + ring_pieces_ < piece_count()) {
        batches_.push_back({end, stream.declare({})});
    }
    sent_ = end;
}

bool StagedCopy::notice_landed() {
    if (batches_.empty() ||
        !batches_.front().mark.timeline->query(batches_.front().mark.sequence)) {
        return false;
    }
    landed_ = batches_.front().end;
    batches_.pop_front();
    return true;
}

void StagedCopy::notice_copied() noexcept {
    while (finished_[place_of(copied_)].load(std::memory_order_acquire) == copied_ + 1) {
        ++copied_;
    }
}

} // namespace gpumem

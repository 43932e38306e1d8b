#include "allocate/guard.h"

#include "base/diagnostics.h"
#include "base/process.h"
#include "device/buffer_registry.h"
#include "memory/growable_mapping.h"
#include "pool/sanitizer_annotations.h"
#include "transfer/fill.h"
#include "transfer/host_transfer.h"

#include <cstdlib>

namespace gpumem {
namespace {

constexpr uint64_t margin_bytes = 4 * kibibyte;
constexpr uint8_t margin_pattern = 0xFD;
constexpr uint8_t poison_pattern = 0xFF; // NaN, -1, and no valid address

/// compute-sanitizer does these jobs itself, and would object to a write in a margin.
bool uses_patterns() noexcept {
    return !diagnostics.sanitizer;
}

Part part_at(const Buffer &buffer, Range range) {
    return {buffer, range.begin - buffer.range().begin, range.size()};
}

/// Only the ends of a large buffer: writing all of it would commit managed memory, or a simulated
/// device's, that the program may never touch.
void poison(const Buffer &buffer, Range range) {
    const uint64_t end_bytes = (buffer.kind() == MemoryKind::managed ? 32 : 512) * mebibyte;
    const uint64_t head_end = std::min(range.begin + end_bytes, range.end);
    const uint64_t tail_begin = range.end - std::min(end_bytes, range.end - head_end);
    fill(part_at(buffer, {range.begin, head_end}), &poison_pattern, 1, nullptr);
    if (tail_begin != range.end) {
        fill(part_at(buffer, {tail_begin, range.end}), &poison_pattern, 1, nullptr);
    }
}

/// Freed buffers whose margins are yet to be checked.
std::atomic<uint64_t> unchecked_buffers{0};

/// An asynchronous free is often a program's last act. The wait is bounded, as its work may not be.
void finish_checks_at_exit() noexcept {
    constexpr uint64_t longest_wait_ns = 1'000'000'000;
    deferring_errors([] {
        Deadline(longest_wait_ns).poll_until([] {
            return unchecked_buffers == 0 || !process::is_running();
        });
    });
}

/// Holds a guarded buffer's memory until its work has ended, and then checks the margins.
class Guard final : public Backing {
public:
    Guard(Ref<Buffer> outer, Range inner, const Request &request)
        : outer_(std::move(outer)), inner_(inner),
          margins_{{{std::max(inner.begin - margin_bytes, outer_->range().begin), inner.begin},
                    {inner.end, std::min(inner.end + margin_bytes, outer_->range().end)}}},
          label_(request.label != nullptr ? request.label : "") {
        if (uses_patterns()) {
            for (const Range margin : margins_) {
                fill(part_at(*outer_, margin), &margin_pattern, 1, nullptr);
            }
            poison(*outer_, inner);
        } else {
            sanitizer_annotations::add_block(inner_, label_.c_str());
        }
    }
    Guard(const Guard &) = delete;
    Guard &operator=(const Guard &) = delete;
    ~Guard() override {
        if (!uses_patterns()) {
            sanitizer_annotations::remove_block(inner_);
        }
        unchecked_buffers -= token_ ? 1 : 0;
    }

    Worker *begin_release(PendingWork &work) noexcept override {
        work_ = std::move(work);
        token_ = outer_->context_memory().unmapping_token();
        ++unchecked_buffers;
        return &Worker::releases();
    }

    void admit(const Device &peer) override { outer_->admit(peer); }

    bool find_work(MarkSet &out) override {
        work_.collect(inner_, Access::write, out);
        return true;
    }

    void run() override {
        if (uses_patterns() && !outer_->device().is_dead()) {
            deferring_errors([this] { check(margins_[0], "underrun"); });
            deferring_errors([this] { check(margins_[1], "overrun"); });
        }
    }

private:
    void check(Range margin, const char *fault) const {
        std::vector<uint8_t> bytes(margin.size());
        read(part_at(*outer_, margin), bytes.data());
        const auto is_changed = [](uint8_t byte) { return byte != margin_pattern; };
        const auto count = std::count_if(bytes.begin(), bytes.end(), is_changed);
        if (count == 0) {
            return;
        }
        const auto first = static_cast<int64_t>(margin.begin - inner_.begin) +
                           (std::find_if(bytes.begin(), bytes.end(), is_changed) - bytes.begin());
        const std::string message =
            text(fault, " of the buffer ", label_.empty() ? "" : text("\"", label_, "\" "), "of ",
                 inner_.size(), " bytes: ", count, count == 1 ? " byte was" : " bytes were",
                 " written outside it, the first at offset ", first,
                 ". It was allocated at:", buffer_registry::describe_origin(inner_.begin));
        print_finding(message); // Few programs look at what a destructor's free says.
        throw Error(GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE, message);
    }

    std::shared_ptr<void> token_; // goes after the memory has
    Ref<Buffer> outer_;
    Range inner_;
    std::array<Range, 2> margins_;
    std::string label_;
    PendingWork work_;
};

/// Each guard page costs its buffer a whole page of memory.
bool affords_guard_page(ContextMemory &context_memory, Pool &pool, uint64_t size) {
    constexpr uint64_t hardly_larger = 64 * mebibyte;
    const uint64_t budget = pool.kind() == MemoryKind::pinned
                                ? gibibyte
                                : std::min(pool.limit(), context_memory.device().total_bytes()) / 2;
    // What the pool has cached does not count, or one large free would end guard pages for good.
    constexpr uint64_t page = 2 * mebibyte;
    const gpumem_pool_stats_t stats = pool.statistics();
    const uint64_t taken = std::min(
        stats.reserved_bytes, stats.live_bytes + (stats.live_blocks + unchecked_buffers) * page);
    return size >= hardly_larger || taken + size < budget;
}

/// Whole pages at addresses of their own, with none after them. Empty if they cannot be had.
Ref<Buffer> outer_with_guard_page(ContextMemory &context_memory, Pool &pool, Arena &arena,
                                  const Request &request, uint64_t size) {
    Ref<Buffer> outer =
        affords_guard_page(context_memory, pool, size)
            ? GrowableMapping::reserve(
                  context_memory,
                  {.kind = pool.kind(), .label = request.label, .alignment = request.alignment},
                  size)
            : Ref<Buffer>();
    if (!outer) {
        return {};
    }
    GrowableMapping &mapping = *outer->growable_mapping();
    const uint64_t begin = mapping.addresses().begin;
    try {
        mapping.grow(*outer, arena, begin + size, true);
    } catch (const Error &error) {
        if (error.is_fatal()) {
            throw;
        }
        return {};
    }
    outer->set_view({begin, mapping.mapped_end()});
    return outer;
}

/// Empty if they cannot be had.
Ref<Buffer> outer_with_margins(ContextMemory &context_memory, Pool &pool, Arena &arena,
                               Request request, uint64_t size) {
    request.size = size + margin_bytes;
    request.is_optional = true;
    request.hidden = true;
    for (bool has_waited = false;; has_waited = true) {
        try {
            return Buffer::allocate(context_memory, pool, arena, request);
        } catch (const Error &error) {
            if (error.is_fatal()) {
                throw;
            }
        }
        if (has_waited || unchecked_buffers == 0) {
            return {};
        }
        context_memory.wait_for_unmapping(Deadline::interruptible());
    }
}

struct Placed {
    Ref<Buffer> outer;
    uint64_t address;
};

/// With as much room around it as memory allows. A failure tells of the user's own request.
Placed place_guarded(ContextMemory &context_memory, Pool &pool, Arena &arena, Request request) {
    const uint64_t front = align_up(margin_bytes, request.alignment);
    const uint64_t size = front + align_up(request.size, request.alignment);
    if (const Ref<Buffer> outer =
            outer_with_guard_page(context_memory, pool, arena, request, size)) {
        return {outer, align_down(outer->range().end - request.size, request.alignment)};
    }
    if (const Ref<Buffer> outer = outer_with_margins(context_memory, pool, arena, request, size)) {
        return {outer, outer->address() + front};
    }
    context_memory.wait_for_unmapping(Deadline::interruptible());
    request.hidden = true;
    const Ref<Buffer> outer = Buffer::allocate(context_memory, pool, arena, request);
    return {outer, outer->address()};
}

} // namespace

Ref<Buffer> allocate_guarded(ContextMemory &context_memory, Pool &pool, Arena &arena,
                             const Request &request) {
    // Registered after the library's own handler, so it runs before that one stops the workers.
    [[maybe_unused]] static const bool checks_at_exit =
        uses_patterns() && std::atexit(finish_checks_at_exit) == 0;
    auto [outer, address] = place_guarded(context_memory, pool, arena, request);
    const Range inner{address, address + request.size};

    outer->wait(Deadline::interruptible());
    Ref<Buffer> buffer =
        make_ref<Buffer>(context_memory, Buffer::Description{.range = inner,
                                                             .kind = pool.kind(),
                                                             .label = request.label,
                                                             .alignment = request.alignment});
    buffer->set_backing(std::make_unique<Guard>(std::move(outer), inner, request));
    if (diagnostics.debug) {
        buffer->keep(buffer_registry::add(inner, buffer->label()));
    }
    if (!request.hidden) {
        buffer->prepare_statistics_entry(arena);
        buffer->count_as(inner);
    }
    return buffer;
}

void watch_growable(Buffer &root, uint64_t size) {
    if (diagnostics.debug && !root.range().empty()) {
        poison(root, {root.range().begin, root.range().begin + size});
        root.keep(buffer_registry::add(root.range(), root.label()));
    }
}

} // namespace gpumem

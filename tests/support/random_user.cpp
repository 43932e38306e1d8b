#include "support/random_user.h"

#include "support/simulator.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#define MUST(call) must(#call, (call))

namespace gpumem::testing {
namespace {

constexpr std::size_t most_lanes = 5;
constexpr std::size_t most_buffers = 24;
constexpr std::size_t most_pointers = 12;

void must(const char *call, gpumem_status_t status) {
    if (status != GPUMEM_SUCCESS) {
        throw std::runtime_error(std::string(call) + " gave " + gpumem_status_name(status) + ": " +
                                 gpumem_last_error_message());
    }
}

} // namespace

RandomWorld::RandomWorld(int user_count, bool limits_change)
    : has_one_user(user_count == 1), has_limits(limits_change), neighbour(make_context()),
      marker(work) {}

RandomUser::RandomUser(RandomWorld &world, std::uint64_t seed)
    : world_(world), context_(world.work.context), random_(seed), event_(make_event(context_)) {
    add_lane();
}

void RandomUser::take_steps(int count) {
    for (int step = 0; step < count; ++step) {
        take_step();
    }
}

void RandomUser::leave() {
    {
        const std::lock_guard lock(world_.mutex);
        while (!world_.passed_on.empty()) {
            buffers_.push_back(take_any(world_.passed_on));
        }
    }
    while (!buffers_.empty()) {
        drop_buffer();
    }
    while (!pointers_.empty()) {
        drop_pointer();
    }
    for (const auto &lane : lanes_) {
        MUST(gpumem_context_forget_stream(context_, lane->raw));
    }
}

std::uint64_t RandomUser::live_bytes(std::uint32_t kind) const {
    std::uint64_t total = 0;
    for (const SignedBuffer &held : buffers_) {
        total += held.kind == kind ? held.marks.size : 0;
    }
    for (const SignedPointer &held : pointers_) {
        total += kind == GPUMEM_MEMORY_DEVICE ? held.marks.size : 0;
    }
    return total;
}

// Steps that wait are rare, since work must pile up for an early reuse to show.
void RandomUser::take_step() {
    struct Choice {
        std::size_t weight;
        void (RandomUser::*action)();
        bool is_possible;
    };
    const Choice choices[] = {
        {8, &RandomUser::add_lane, lanes_.size() < most_lanes},
        {4, &RandomUser::drop_lane, lanes_.size() > 1},
        {4, &RandomUser::wait_for_lane, true},
        {20, &RandomUser::slow_down_lane, !on_simulator()},
        {120, &RandomUser::add_buffer, buffers_.size() < most_buffers},
        {40, &RandomUser::use_buffer, !buffers_.empty()},
        {40, &RandomUser::resize_buffer, !buffers_.empty()},
        {10, &RandomUser::pass_buffers_on, !buffers_.empty()},
        {100, &RandomUser::drop_buffer, !buffers_.empty()},
        {60, &RandomUser::add_pointer, pointers_.size() < most_pointers},
        {15, &RandomUser::use_pointer, !pointers_.empty()},
        {15, &RandomUser::visit_pointer, !pointers_.empty()},
        {50, &RandomUser::drop_pointer, !pointers_.empty()},
        {2, &RandomUser::trim, true},
        {3, &RandomUser::change_limit, world_.has_limits},
    };
    constexpr std::size_t heaviest = 120;
    while (true) {
        const Choice &choice = choices[below(std::size(choices))];
        if (choice.is_possible && below(heaviest) < choice.weight) {
            (this->*choice.action)();
            return;
        }
    }
}

// ---- Streams

void RandomUser::add_lane() {
    auto lane = std::make_unique<Lane>();
    lane->is_the_pools = !one_in(3);
    MUST(gpumem_stream_create(lane->is_the_pools ? context_ : world_.neighbour, nullptr,
                              lane->stream.out()));
    auto info = sized<gpumem_stream_info_t>();
    MUST(gpumem_stream_get_info(lane->stream, &info));
    lane->raw = info.raw;
    lanes_.push_back(std::move(lane));
}

void RandomUser::drop_lane() {
    const std::unique_ptr<Lane> lane = take_any(lanes_);
    for (SignedPointer &held : pointers_) {
        if (held.home == lane.get()) {
            MUST(world_.marker.check(lane->stream, Target(held.pointer), held.marks));
            held.home = nullptr;
        }
    }
    MUST(gpumem_context_forget_stream(context_, lane->raw));
    MUST(one_in(4) ? lane->stream.free() : gpumem_stream_free_async(lane->stream.release()));
}

void RandomUser::wait_for_lane() {
    MUST(gpumem_stream_wait(any_lane().stream, GPUMEM_WAIT_FOREVER));
}

// The simulator holds work back by itself.
void RandomUser::slow_down_lane() {
    MUST(launch(world_.work.kernel("spin"), any_stream(), {value(millisecond)}));
}

// ---- Buffers

void RandomUser::add_buffer() {
    SignedBuffer held;
    held.kind = one_in(4) ? memory_kinds.at(below(memory_kinds.size())) : held.kind;
    held.marks.size = any_size(held.kind);
    if (held.kind == GPUMEM_MEMORY_DEVICE && one_in(10)) {
        held.max_size = held.marks.size + any_size();
    }
    const Lane &lane = any_lane();
    auto options = sized<gpumem_buffer_options_t>();
    options.kind = held.kind;
    options.max_size = held.max_size;
    options.alignment = one_in(8) ? std::size_t{1} << below(22) : 0;
    if (lane.is_the_pools && !one_in(4)) {
        options.stream = lane.stream;
    }
    if (!obtain("gpumem_buffer_alloc", [&] {
            return gpumem_buffer_alloc(context_, held.marks.size, &options, held.buffer.out());
        })) {
        return;
    }

    if (held.kind != GPUMEM_MEMORY_DEVICE) {
        void *address = nullptr;
        MUST(gpumem_buffer_get_address(held.buffer, &address));
        std::memset(address, 0, std::min(held.marks.size, 4 * KiB));
    } else if (held.max_size != 0) {
        MUST(gpumem_buffer_begin_use(held.buffer, GPUMEM_ACCESS_READ, lane.stream,
                                     &held.fixed_address));
    }
    sign(one_in(2) ? options.stream : any_stream(), held.buffer, held.marks);
    buffers_.push_back(std::move(held));
}

void RandomUser::use_buffer() {
    SignedBuffer &held = buffers_[below(buffers_.size())];
    MUST(world_.marker.check(any_stream(), held.buffer, held.marks));
    if (one_in(2)) {
        sign(any_stream(), held.buffer, held.marks);
    }
}

void RandomUser::resize_buffer() {
    SignedBuffer &held = buffers_[below(buffers_.size())];
    if (held.kind != GPUMEM_MEMORY_DEVICE) {
        return;
    }
    const std::size_t nearby = std::min(1 + below(2 * held.marks.size), 64 * MiB);
    const std::size_t size = held.max_size != 0 ? 1 + below(held.max_size)
                             : one_in(2)        ? nearby
                                                : any_size();
    MUST(world_.marker.check(any_stream(), held.buffer, held.marks));
    if (!obtain("gpumem_buffer_resize",
                [&] { return gpumem_buffer_resize(held.buffer, size, any_stream()); })) {
        return;
    }
    MUST(world_.marker.check(any_stream(), held.buffer, held.marks, size));
    if (held.max_size != 0) {
        void *address = nullptr;
        MUST(gpumem_buffer_begin_use(held.buffer, GPUMEM_ACCESS_READ, any_stream(), &address));
        if (address != held.fixed_address) {
            throw std::runtime_error("a buffer moved within its max_size");
        }
    }
    held.marks.size = size;
    sign(any_stream(), held.buffer, held.marks);
}

void RandomUser::pass_buffers_on() {
    const std::lock_guard lock(world_.mutex);
    world_.passed_on.push_back(take_any(buffers_));
    if (world_.passed_on.size() > 2) {
        buffers_.push_back(take_any(world_.passed_on));
    }
}

// A queued check finds a successor that writes too early, and a queued write harms such a one.
void RandomUser::drop_buffer() {
    SignedBuffer held = take_any(buffers_);
    MUST(world_.marker.check(any_stream(), held.buffer, held.marks));
    if (one_in(2)) {
        sign(any_stream(), held.buffer, held.marks);
    }
    MUST(one_in(30) ? held.buffer.free() : gpumem_buffer_free_async(held.buffer.release()));
}

// ---- Pointers

void RandomUser::add_pointer() {
    SignedPointer held;
    held.marks.size = any_size();
    held.home = &any_lane();
    if (obtain("gpumem_pointer_alloc", [&] {
            return gpumem_pointer_alloc(context_, held.marks.size, held.home->raw,
                                        held.pointer.out());
        })) {
        sign(held.home->stream, Target(held.pointer), held.marks);
        pointers_.push_back(std::move(held));
    }
}

void RandomUser::use_pointer() {
    SignedPointer &held = pointers_[below(pointers_.size())];
    if (held.home != nullptr) {
        MUST(world_.marker.check(held.home->stream, Target(held.pointer), held.marks));
        if (!held.was_visited) {
            sign(held.home->stream, Target(held.pointer), held.marks);
        }
    }
}

void RandomUser::visit_pointer() {
    SignedPointer &held = pointers_[below(pointers_.size())];
    if (held.home != nullptr) {
        const Lane &visitor = any_lane();
        MUST(gpumem_event_record(event_, held.home->stream));
        MUST(gpumem_stream_wait_event(visitor.stream, event_));
        MUST(gpumem_pointer_note_use(held.pointer, visitor.raw));
        MUST(world_.marker.check(visitor.stream, Target(held.pointer), held.marks));
        held.was_visited = true;
    }
}

void RandomUser::drop_pointer() {
    SignedPointer held = take_any(pointers_);
    if (held.home != nullptr) {
        MUST(world_.marker.check(held.home->stream, Target(held.pointer), held.marks));
        if (!held.was_visited && one_in(2)) {
            sign(held.home->stream, Target(held.pointer), held.marks);
        }
    }
    MUST(held.pointer.free());
}

// ---- The pool

void RandomUser::trim() {
    MUST(gpumem_context_trim(context_, one_in(2) ? 0 : below(256 * MiB)));
}

// Near what is live, where the pool has to work hardest.
void RandomUser::change_limit() {
    auto stats = sized<gpumem_pool_stats_t>();
    MUST(gpumem_context_get_stats(context_, GPUMEM_MEMORY_DEVICE, &stats));
    const std::uint64_t limit = stats.live_bytes + 32 * MiB + below(128 * MiB);
    MUST(gpumem_context_set_limit(context_, one_in(5) ? no_limit : limit));
}

template <typename Request>
bool RandomUser::obtain(const char *what, Request request) {
    auto before = sized<gpumem_pool_stats_t>();
    auto after = before;
    // Another user could change the limit between the two readings.
    const bool watches_limit = world_.has_limits && world_.has_one_user;
    if (watches_limit) {
        MUST(gpumem_context_get_stats(context_, GPUMEM_MEMORY_DEVICE, &before));
    }
    const gpumem_status_t status = request();
    if (watches_limit) {
        MUST(gpumem_context_get_stats(context_, GPUMEM_MEMORY_DEVICE, &after));
    }
    if (after.reserved_bytes > std::max(before.reserved_bytes, before.limit_bytes)) {
        throw std::runtime_error(std::string(what) + " took the pool past its limit");
    }

    if (world_.has_limits && status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
        ++world_.refused;
        return false;
    }
    must(what, status);
    ++world_.granted;
    return true;
}

void RandomUser::sign(gpumem_stream_t stream, Target target, Marks &marks) {
    marks.tag = ++world_.last_tag;
    MUST(world_.marker.write(stream, target, marks));
}

// ---- Choices

// Every order of magnitude, with extra weight on the sizes that span pages.
std::size_t RandomUser::any_size(std::uint32_t kind) {
    if (kind == GPUMEM_MEMORY_DEVICE && one_in(4)) {
        return one_in(3) ? (1 + below(16)) * 2 * MiB : 1 + below(48 * MiB);
    }
    const std::size_t scale = std::size_t{1} << below(22);
    return scale + below(scale);
}

gpumem_stream_t RandomUser::any_stream() {
    return one_in(6) ? nullptr : static_cast<gpumem_stream_t>(any_lane().stream);
}

template <typename Item>
Item RandomUser::take_any(std::vector<Item> &items) {
    std::swap(items[below(items.size())], items.back());
    Item item = std::move(items.back());
    items.pop_back();
    return item;
}

} // namespace gpumem::testing

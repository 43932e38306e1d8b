#include "model/actor.h"

#include "support/process.h"

#include <algorithm>

namespace gpumem::testing::model {

void Ticket::punch(void *ticket, gpumem_status_t status) {
    Ticket &self = *static_cast<Ticket *>(ticket);
    self.ran_early = !self.is_due;
    self.status = status;
    ++self.runs;
}

Neighbour::Neighbour() {
    constexpr std::size_t size = most_threads * bytes_per_thread;
    CUdeviceptr pointer = 0;
    REQUIRE_CUDA(cuda().cuMemAlloc(&pointer, size));
    memory[GPUMEM_MEMORY_DEVICE] = as_address(pointer);
    REQUIRE_CUDA(cuda().cuMemAllocManaged(&pointer, size, CU_MEM_ATTACH_GLOBAL));
    memory[GPUMEM_MEMORY_MANAGED] = as_address(pointer);
    REQUIRE_CUDA(
        cuda().cuMemHostAlloc(&memory[GPUMEM_MEMORY_PINNED], size, CU_MEMHOSTALLOC_DEVICEMAP));

    const std::string usual = module_path();
    const std::string ending = usual.substr(usual.find('.', usual.rfind('/')));
    for (const std::string name : {"test_kernels", "heap_test_kernels"}) {
        const std::string path = beside_executable("../api/").append(name).append(ending);
        modules[name] = {path, read_file(path)};
    }
}

// After a fault these fail.
Neighbour::~Neighbour() {
    cuda().cuMemFree(device_pointer(memory[GPUMEM_MEMORY_DEVICE]));
    cuda().cuMemFree(device_pointer(memory[GPUMEM_MEMORY_MANAGED]));
    cuda().cuMemFreeHost(memory[GPUMEM_MEMORY_PINNED]);
}

Piece piece_of(const View &view, std::size_t offset, std::size_t size) {
    return {view.handle, offset, view.span.part(offset, size),
            view.address != nullptr ? view.address + offset : nullptr};
}

Piece whole(const View &view) {
    return piece_of(view, 0, view.span.size);
}

Actor::Actor(Stage &shared, std::uint64_t seed, std::size_t place)
    : Caller(seed, shared.fault_is_queued), stage(shared), index(place) {
    for (const std::uint32_t kind : memory_kinds) {
        foreign.at(kind) = new_span(nullptr, kind, Neighbour::bytes_per_thread);
    }
}

View &Actor::pick_view(const std::function<bool(const View &)> &suits) {
    const std::size_t first = one_in(2) ? last_view_ : any() >> 1;
    for (std::size_t tried = 0; tried < views.size(); ++tried) {
        const std::size_t place = (first + tried) % views.size();
        if (suits(views[place])) {
            last_view_ = place;
            return views[place];
        }
    }
    throw NothingToDo();
}

View &Actor::pick_writable() {
    return pick_view([](const View &view) { return !view.is_read_only; });
}

const View &Actor::pick_readable() {
    if (!stage.common.empty() && one_in(10)) {
        return one_of(stage.common);
    }
    return pick_view([](const View &) { return true; });
}

Piece Actor::pick_piece(const View &view, std::size_t unit) {
    const std::size_t skipped = (unit - view.span.offset % unit) % unit;
    if (skipped > view.span.size || unit > view.span.storage->alignment) {
        throw NothingToDo();
    }
    const std::size_t room = (view.span.size - skipped) / unit;
    const std::size_t usual_most = 4 * KiB / unit;
    std::size_t count = room;
    if (room > usual_most ? !one_in(16) : one_in(2)) {
        count = up_to(std::min(room, usual_most));
    }
    // Whether a graph holds a buffer of which it uses no byte is left open.
    if (count == 0 && recording != nullptr) {
        throw NothingToDo();
    }
    return piece_of(view, skipped + up_to(room - count) * unit, count * unit);
}

std::pair<Piece, Piece> Actor::pick_pair(std::size_t unit) {
    for (int tries = 0; tries < 4; ++tries) {
        Piece source = pick_piece(pick_readable(), unit);
        Piece destination = pick_piece(pick_writable(), unit);
        source.span.size = destination.span.size =
            std::min(source.span.size, destination.span.size);
        if (!source.span.overlaps(destination.span)) {
            return {destination, source};
        }
    }
    throw NothingToDo();
}

Lane Actor::pick_lane() {
    if (next_lane != nullptr) {
        return *next_lane;
    }
    if (!lanes.empty() && one_in(2)) {
        return one_of(lanes);
    }
    return one_in(6) ? Lane() : one_of(one_in(4) ? stage.raw_lanes : stage.lanes);
}

Lane Actor::pick_raw_lane() {
    Lane lane = pick_lane();
    if (lane.raw == nullptr && next_lane != nullptr) {
        throw NothingToDo();
    }
    return lane.raw != nullptr ? lane : one_of(stage.raw_lanes);
}

gpumem_stream_t Actor::pick_stream_of(const Account &account) {
    for (int tries = 0; tries < 3; ++tries) {
        if (const Lane lane = pick_lane(); lane.account.get() == &account) {
            return lane.handle;
        }
    }
    return nullptr;
}

void Actor::apply(const Span &written, std::function<void(const Span &)> change) {
    if (recording != nullptr) {
        recording->push_back({written, std::move(change)});
    } else {
        written_in_step.push_back(written);
        change(written);
    }
}

void Actor::apply_copy(const Span &destination, const Span &source) {
    apply(destination, [source](const Span &span) { span.copy_from(source); });
}

void Actor::apply_fill(const Span &destination, std::uint64_t pattern, std::size_t pattern_size) {
    apply(destination, [=](const Span &span) { span.fill(pattern, pattern_size); });
}

void Actor::apply_store(const Span &destination, const Bytes &bytes) {
    apply(destination, [bytes](const Span &span) { span.store(bytes.data()); });
}

void Actor::compare(const Span &span, const void *actual) {
    const std::string difference = span.compare(static_cast<const std::uint8_t *>(actual));
    if (!difference.empty()) {
        fail(difference);
    }
    compared_bytes += span.size;
}

void Actor::read_and_compare(const Piece &piece) {
    Actor &actor = *this;
    Bytes actual(piece.span.size, 0xA5);
    MUST(gpumem_buffer_read, piece.handle, piece.offset, actual.data(), actual.size());
    compare(piece.span, actual.data());
}

bool Actor::is_granted(gpumem_status_t status, const Account &account) {
    if (status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY && account.may_run_out) {
        return false;
    }
    require_status(status, GPUMEM_SUCCESS);
    return true;
}

void Actor::drive(const std::function<CUresult()> &driver_call) {
    CUcontext popped = nullptr;
    CUresult result = cuda().cuCtxPushCurrent(stage.neighbour.context);
    if (result == CUDA_SUCCESS) {
        result = driver_call();
        cuda().cuCtxPopCurrent(&popped);
    }
    if (result != CUDA_SUCCESS && stage.fault_is_queued) {
        throw Faulted();
    }
    if (result != CUDA_SUCCESS) {
        fail("a call of the driver gave CUresult " + std::to_string(result));
    }
}

void Actor::keep(View view) {
    last_view_ = views.size();
    views.push_back(std::move(view));
}

View Actor::take(View &view) {
    return take_out(views, &view - views.data());
}

void Actor::free_view(View view) {
    Actor &actor = *this;
    view.lease.reset();
    FREE(buffer, view.handle);
}

} // namespace gpumem::testing::model

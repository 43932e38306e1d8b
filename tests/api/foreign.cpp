// Borrowed and adopted memory.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/raw_driver.h"
#include "support/workspace.h"

#include <thread>

using namespace gpumem::testing;

namespace {

constexpr std::size_t frame_size = Workspace::default_size;

Buffer adopt(gpumem_context_t context, const RawMemory &memory, CallbackLog &log) {
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_adopt(context, memory.at(), frame_size, nullptr, CallbackLog::record,
                                   &log, buffer.out()));
    return buffer;
}

void *virtual_memory_call(const char *name) {
    const auto find =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(driver_symbol("cuGetProcAddress_v2"));
    void *function = nullptr;
    find(name, &function, 10020, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    REQUIRE(function != nullptr);
    return function;
}

#define DRIVER_CALL(name) reinterpret_cast<PFN_##name##_v10020>(virtual_memory_call(#name))

// Another library's reservation of five pages, of which only the second and fourth are mapped.
class SparseReservation {
public:
    static constexpr std::size_t page = 2 * MiB;

    explicit SparseReservation(CUmemLocation location) {
        CUmemAllocationProp properties{};
        properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location = location;
        const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                     CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        REQUIRE_CUDA(DRIVER_CALL(cuMemAddressReserve)(&start_, 5 * page, 0, 0, 0));
        for (const CUdeviceptr address : {start_ + page, start_ + 3 * page}) {
            CUmemGenericAllocationHandle handle = 0;
            REQUIRE_CUDA(DRIVER_CALL(cuMemCreate)(&handle, page, &properties, 0));
            REQUIRE_CUDA(DRIVER_CALL(cuMemMap)(address, page, 0, handle, 0));
            REQUIRE_CUDA(DRIVER_CALL(cuMemRelease)(handle));
            REQUIRE_CUDA(DRIVER_CALL(cuMemSetAccess)(address, page, &access, 1));
        }
    }
    SparseReservation(const SparseReservation &) = delete;
    SparseReservation &operator=(const SparseReservation &) = delete;

    ~SparseReservation() {
        unmap_(start_ + page, page);
        unmap_(start_ + 3 * page, page);
        free_(start_, 5 * page);
    }

    void *at(std::size_t offset) const { return as_address(start_ + offset); }

private:
    PFN_cuMemUnmap_v10020 unmap_ = DRIVER_CALL(cuMemUnmap);
    PFN_cuMemAddressFree_v10020 free_ = DRIVER_CALL(cuMemAddressFree);
    CUdeviceptr start_ = 0;
};

#undef DRIVER_CALL

} // namespace

TEST_CASE("a borrowed frame of any kind is processed and stays its owner's") {
    const PrimaryContext owner;
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const RawMemory frame(frame_size, 7, kind);
        {
            const Workspace work;
            Buffer wrapper = borrow(work.context, frame.at(), frame_size);
            CHECK(info_of(wrapper).kind == kind);
            CHECK(info_of(make_slice(wrapper, 4, 4)).ownership == GPUMEM_OWNERSHIP_BORROWED);
            CHECK(address_of(wrapper) == frame.at());
            CHECK(stats_of(work.context, kind).live_bytes == 0);
            work.slow_down(nullptr);
            work.increment_words(nullptr, wrapper);
            CHECK_OK(wrapper.free());
            CHECK(runs(frame.words()) == Words{8});
            CHECK_OK(work.filled(1, kind).free());
        }
        CHECK(runs(frame.words()) == Words{8});
    }
}

TEST_CASE("a borrow can start in the middle of an allocation") {
    const Workspace work;
    const PrimaryContext owner;
    const RawMemory frames(3 * frame_size, 7);
    Buffer wrapper = borrow(work.context, frames.at(frame_size), frame_size);
    work.increment_words(nullptr, wrapper);
    CHECK_OK(wrapper.free());

    Words expected(3 * frame_size / 4, 7);
    std::fill_n(&expected[frame_size / 4], frame_size / 4, 8);
    CHECK(frames.words() == expected);
}

TEST_CASE("memory of the owner's own context can be borrowed, and that context stays current") {
    const OwnContext owner = make_own_context();
    const RawMemory frame(frame_size, 7);
    {
        const Workspace work;
        Buffer wrapper = borrow(work.context, frame.at(), frame_size);
        work.increment_words(nullptr, wrapper);
        CHECK(runs(wrapper) == Words{8});
        CHECK_OK(wrapper.free());
    }
    REQUIRE(current_context() == owner.get());
    CHECK(runs(frame.words()) == Words{8});
}

TEST_CASE("a borrow or an adoption refuses a range that the driver does not know") {
    const Context context = make_context();
    const PrimaryContext owner;
    const RawMemory memory(2 * MiB, 7);
    Bytes pageable(frame_size);
    CallbackLog log;
    const auto refused = [&](void *address, std::size_t length, gpumem_status_t status,
                             const std::string &phrase) {
        CAPTURE(address, length);
        CHECK_ERROR(gpumem_buffer_borrow(context, address, length, nullptr, Buffer().out()), status,
                    phrase);
        CHECK_ERROR(gpumem_buffer_adopt(context, address, length, nullptr, CallbackLog::record,
                                        &log, Buffer().out()),
                    status, phrase);
    };
    refused(memory.at(), 2 * MiB + 1, GPUMEM_ERROR_OUT_OF_RANGE, std::to_string(2 * MiB + 1));
    refused(memory.at(2 * MiB - 100), 101, GPUMEM_ERROR_OUT_OF_RANGE, "101");
    refused(memory.at(8), SIZE_MAX, GPUMEM_ERROR_OUT_OF_RANGE, std::to_string(SIZE_MAX));
    refused(pageable.data(), frame_size, GPUMEM_ERROR_INVALID_ARGUMENT, "driver");
    refused(as_address(4096), 1, GPUMEM_ERROR_INVALID_ARGUMENT, "driver");
    refused(nullptr, 1, GPUMEM_ERROR_INVALID_ARGUMENT, "null");
    REQUIRE_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));
    CHECK(log.so_far().empty());
}

TEST_CASE("a borrow refuses the unmapped parts of another library's reservation") {
    constexpr std::size_t page = SparseReservation::page;
    const Context context = make_context();
    const PrimaryContext owner;
    const SparseReservation sparse({CU_MEM_LOCATION_TYPE_DEVICE, 0});
    const auto try_borrow = [&](std::size_t offset, std::size_t size) {
        return gpumem_buffer_borrow(context, sparse.at(offset), size, nullptr, Buffer().out());
    };
    CHECK_OK(try_borrow(page, page));
    CHECK_OK(try_borrow(3 * page, page));
    CHECK_ERROR(try_borrow(page, page + 1), GPUMEM_ERROR_OUT_OF_RANGE, std::to_string(page));
    CHECK_ERROR(try_borrow(page, 3 * page), GPUMEM_ERROR_OUT_OF_RANGE, std::to_string(page));

    // Either status is right: which one comes depends on what the driver says about a hole.
    for (const std::size_t hole : {std::size_t{0}, page - 1, 2 * page, 4 * page}) {
        const gpumem_status_t status = try_borrow(hole, 2);
        CAPTURE(hole, status);
        CHECK((status == GPUMEM_ERROR_OUT_OF_RANGE || status == GPUMEM_ERROR_INVALID_ARGUMENT));
    }
}

TEST_CASE("a range that spans several mapped pages can be borrowed") {
    const Workspace owner;
    const Workspace guest;
    const Buffer lent = make_buffer(owner.context, 100 * MiB);
    const Buffer wrapper = borrow(guest.context, address_of(lent), 100 * MiB);
    const Buffer end = make_slice(wrapper, 100 * MiB - frame_size, frame_size);
    guest.set_words(nullptr, end, 7);
    REQUIRE_OK(gpumem_buffer_wait(wrapper, GPUMEM_WAIT_FOREVER));
    CHECK(runs(make_slice(lent, 100 * MiB - frame_size, frame_size)) == Words{7});
}

TEST_CASE("a read-only borrow refuses every write, and so do its slices") {
    const Workspace work;
    const PrimaryContext owner;
    const RawMemory memory(frame_size, 7);
    const Buffer other = work.filled(1);
    const Buffer wrapper = borrow(work.context, memory.at(), frame_size, GPUMEM_BUFFER_READ_ONLY);
    const Buffer slice = make_slice(wrapper, 0, frame_size);
    const std::uint32_t word = 1;
    void *address = nullptr;

    for (gpumem_buffer_t to : std::array<gpumem_buffer_t, 2>{wrapper, slice}) {
        CHECK(info_of(to).flags == GPUMEM_BUFFER_READ_ONLY);
#define CHECK_REFUSED(call) CHECK_ERROR(call, GPUMEM_ERROR_READ_ONLY, "read-only|read only")
        CHECK_REFUSED(gpumem_buffer_write(to, 0, &word, 4));
        CHECK_REFUSED(gpumem_buffer_write_async(to, 0, &word, 4, nullptr));
        CHECK_REFUSED(gpumem_buffer_copy(to, other));
        CHECK_REFUSED(gpumem_buffer_copy_async(to, other, nullptr));
        CHECK_REFUSED(gpumem_buffer_copy_range(to, 0, other, 0, 4));
        CHECK_REFUSED(gpumem_buffer_copy_range_async(to, 0, other, 0, 4, nullptr));
        CHECK_REFUSED(gpumem_buffer_fill(to, 0, 4, &word, 4));
        CHECK_REFUSED(gpumem_buffer_fill_async(to, 0, 4, &word, 4, nullptr));
        CHECK_REFUSED(gpumem_buffer_begin_use(to, GPUMEM_ACCESS_READ_WRITE, nullptr, &address));
        CHECK_REFUSED(gpumem_buffer_end_use(to, GPUMEM_ACCESS_READ_WRITE, nullptr));
        CHECK_REFUSED(launch(work.kernel("increment_words"), nullptr, {writes(to), value(word)}));
        CHECK_REFUSED(launch(work.kernel("nothing"), nullptr, {indirect(to)}));
#undef CHECK_REFUSED
    }
    work.copy_words(nullptr, other, slice);
    CHECK(runs(other) == Words{7});
    CHECK(runs(memory.words()) == Words{7});
}

TEST_CASE("a borrow waits for its producer's stream or event") {
    const Workspace work;
    const PrimaryContext owner;
    const RawStream raw_stream = make_raw_stream();
    const RawEvent raw_event = make_raw_event();
    Stream stream;
    Event event;
    REQUIRE_OK(gpumem_stream_borrow(work.context, raw_stream.get(), stream.out()));
    REQUIRE_OK(gpumem_event_borrow(work.context, raw_event.get(), event.out()));

    for (const bool by_event : {false, true}) {
        CAPTURE(by_event);
        const RawMemory frame(frame_size, 0);
        const Buffer copy = work.filled(9);
        work.slow_down(stream);
        REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(frame.at()), 1, frame_size / 4,
                                             raw_stream.get()));
        REQUIRE_CUDA(cuda().cuEventRecord(raw_event.get(), raw_stream.get()));

        auto options = sized<gpumem_foreign_options_t>();
        if (by_event) {
            options.producer_event = event;
        } else {
            options.producer_stream = stream;
        }
        Buffer wrapper;
        REQUIRE_OK(
            gpumem_buffer_borrow(work.context, frame.at(), frame_size, &options, wrapper.out()));
        work.copy_words(nullptr, copy, wrapper);
        CHECK(runs(copy) == Words{1});
    }
}

TEST_CASE("a borrow keeps waiting for the record that its event had, not for a later one") {
    const Workspace work;
    const PrimaryContext owner;
    const RawMemory frame(frame_size, 0);
    const Stream producer = make_stream(work.context);
    const Stream idle = make_stream(work.context);
    const Event event = make_event(work.context);
    work.slow_down(producer);
    REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(frame.at()), 1, frame_size / 4,
                                         raw_stream_of(producer)));
    REQUIRE_OK(gpumem_event_record(event, producer));

    auto options = sized<gpumem_foreign_options_t>();
    options.producer_event = event;
    Buffer wrapper;
    REQUIRE_OK(gpumem_buffer_borrow(work.context, frame.at(), frame_size, &options, wrapper.out()));
    REQUIRE_OK(gpumem_event_record(event, idle));
    CHECK(runs(wrapper) == Words{1});
}

TEST_CASE("overlapping borrows share their ordering, even after one is freed") {
    const Workspace work;
    const Workspace neighbour;
    const PrimaryContext owner;
    for (const bool free_first : {false, true}) {
        CAPTURE(free_first);
        const RawMemory memory(3 * KiB, 0);
        Buffer low = borrow(work.context, memory.at(), 2 * KiB);
        work.slow_down(nullptr);
        work.set_words(nullptr, low, 10);
        if (free_first) {
            CHECK_OK(gpumem_buffer_free_async(low.release()));
        }
        const Buffer high = borrow(neighbour.context, memory.at(KiB), 2 * KiB);
        neighbour.increment_words(nullptr, high);
        REQUIRE_OK(gpumem_buffer_wait(high, GPUMEM_WAIT_FOREVER));
        CHECK(runs(memory.words()) == Words{10, 11, 1});
    }
}

TEST_CASE("borrows that do not overlap are not ordered") {
    const Workspace work;
    const PrimaryContext owner;
    const RawMemory memory(2 * KiB, 0);
    const Stream held = make_stream(work.context);
    const Buffer low = borrow(work.context, memory.at(), KiB);
    const Buffer high = borrow(work.context, memory.at(KiB), KiB);
    const Gate gate(work, held);
    work.set_words(held, low, 1);
    work.set_words(nullptr, high, 2);
    CHECK(runs(high) == Words{2});
    CHECK(gate.held());
}

TEST_CASE("adopted memory is released inside the last blocking free") {
    const Workspace work;
    const PrimaryContext owner;
    const RawMemory memory(frame_size, 7);
    std::thread::id releasing_thread;
    CallbackLog log([&] { releasing_thread = std::this_thread::get_id(); });
    Buffer buffer = adopt(work.context, memory, log);
    Buffer slice = make_slice(buffer, 0, KiB);
    CHECK(info_of(slice).ownership == GPUMEM_OWNERSHIP_ADOPTED);

    CHECK_OK(buffer.free());
    work.increment_words(nullptr, slice);
    CHECK(log.so_far().empty());
    CHECK_OK(slice.free());
    CHECK(log.so_far() == Statuses{GPUMEM_SUCCESS});
    CHECK(releasing_thread == std::this_thread::get_id());
}

TEST_CASE("adopted memory freed without waiting is released once, after its work") {
    const PrimaryContext owner;
    const RawMemory memory(frame_size, 7, GPUMEM_MEMORY_PINNED);
    std::uint32_t word_at_release = 0;
    CUcontext context_at_release = nullptr;
    CallbackLog log([&] {
        word_at_release = *static_cast<std::uint32_t *>(memory.at());
        cuda().cuCtxGetCurrent(&context_at_release);
    });
    {
        const Workspace work;
        Buffer buffer = adopt(work.context, memory, log);
        Gate gate(work, nullptr);
        work.increment_words(nullptr, buffer);
        CHECK_OK(gpumem_buffer_free_async(buffer.release()));
        CHECK(log.so_far().empty());
        CHECK(gate.held());
        gate.open();
        REQUIRE(log.wait_for(1) == Statuses{GPUMEM_SUCCESS});
    }
    CHECK(word_at_release == 8);
    CHECK(context_at_release == current_context());
    CHECK(log.so_far().size() == 1);
}

TEST_CASE("a host array can be registered, borrowed in parts, and registered again") {
    const Workspace work;
    const PrimaryContext owner;
    struct alignas(64 * KiB) Pages {
        std::array<std::uint32_t, 32 * KiB> words{};
    };
    const auto pages = std::make_unique<Pages>();
    std::uint32_t *const words = pages->words.data();
    constexpr std::size_t half = sizeof(Pages) / 2;

    for (const std::uint32_t round : {1U, 2U}) {
        REQUIRE_CUDA(cuda().cuMemHostRegister(words, half, CU_MEMHOSTREGISTER_DEVICEMAP));
        {
            const Buffer first = borrow(work.context, words, 40);
            const Buffer same_page = borrow(work.context, words + 10, 40);
            CHECK(info_of(first).kind == GPUMEM_MEMORY_PINNED);
            work.increment_words(nullptr, first);
            work.copy_words(nullptr, same_page, first);
        }
        CHECK(runs(Words(words, words + 30)) == Words{round, 0});

        CHECK_ERROR(gpumem_buffer_borrow(work.context, words, 2 * half, nullptr, Buffer().out()),
                    GPUMEM_ERROR_OUT_OF_RANGE, std::to_string(2 * half));
        const Buffer buffer = work.filled(9, GPUMEM_MEMORY_DEVICE, 2 * half);
        const gpumem_status_t status = gpumem_buffer_write(buffer, 0, words, 2 * half);
        if (status == GPUMEM_SUCCESS) {
            CHECK(runs(buffer) == Words{round, 0});
        } else {
            CHECK_ERROR(status, GPUMEM_ERROR_INVALID_ARGUMENT, "regist|pinned");
        }
        REQUIRE_CUDA(cuda().cuMemHostUnregister(words));
    }
}

TEST_CASE("a release callback inside a blocking free can free other buffers and then trim") {
    const Workspace work;
    const PrimaryContext owner;
    const RawMemory memory(frame_size, 7);
    struct Cleanup {
        gpumem_context_t context;
        Buffer growable;
        Statuses statuses;
    } cleanup{work.context, {}, {}};
    auto options = sized<gpumem_buffer_options_t>();
    options.max_size = 64 * MiB;
    REQUIRE_OK(gpumem_buffer_alloc(work.context, frame_size, &options, cleanup.growable.out()));
    const auto clean_up = [](void *user_data, gpumem_status_t) {
        auto &state = *static_cast<Cleanup *>(user_data);
        state.statuses.push_back(gpumem_buffer_free_async(state.growable.release()));
        state.statuses.push_back(gpumem_context_trim(state.context, 0));
    };
    Buffer adopted;
    REQUIRE_OK(gpumem_buffer_adopt(work.context, memory.at(), frame_size, nullptr, clean_up,
                                   &cleanup, adopted.out()));
    const Stream stream = make_stream(work.context);
    work.slow_down(stream);
    work.set_words(stream, cleanup.growable, 1);

    REQUIRE_OK(adopted.free());
    CHECK(cleanup.statuses == Statuses{GPUMEM_SUCCESS, GPUMEM_SUCCESS});
    CHECK(stats_of(work.context).reserved_bytes == 0);
}

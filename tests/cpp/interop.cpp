// The parts of gpumem.hpp that meet other code: its work, its memory, and its callbacks.
#include "gpumem.hpp"

#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <future>

namespace interop {

using namespace gpumem;
using testing::cuda;
using testing::device_pointer;
using Numbers = std::vector<unsigned>;

// Only a temporary gives its address, and a read gives a pointer to const.
static_assert(std::is_convertible_v<AddressInUse<const int>, const int *> &&
              !std::is_convertible_v<AddressInUse<const int>, int *> &&
              !std::is_convertible_v<AddressInUse<int> &, int *>);

struct Rig {
    static CUresult copy(unsigned *to, const unsigned *from, CUstream stream) {
        return cuda().cuMemcpyAsync(device_pointer(to), device_pointer(from), 16, stream);
    }

    Context context;
    Stream stream{context};
    testing::PrimaryContext current;
    Buffer<unsigned> source = Buffer<unsigned>::from_host(context, Numbers{1, 2, 3, 4});
    Buffer<unsigned> target = Buffer<unsigned>::zeroed(context, 4);
};

TEST_CASE("one statement orders outside work on several buffers, and gives its result") {
    const Rig rig;
    CUstream raw = rig.stream.raw();
    rig.source.fill_async(5);
    CHECK(Rig::copy(rig.target.writing(rig.stream), rig.source.reading(rig.stream), raw) ==
          CUDA_SUCCESS);
    rig.source.fill_async(6);
    CHECK(rig.target.to_vector() == Numbers(4, 5));

    const auto copy = [&](unsigned *to, const unsigned *from) { return Rig::copy(to, from, raw); };
    CHECK(rig.stream.use(copy, rig.target.writing(), rig.source.reading()) == CUDA_SUCCESS);
    rig.source.fill_async(7);
    CHECK(rig.target.to_vector() == Numbers(4, 6));

    const auto copy_and_throw = [&](unsigned *to, const unsigned *from) { throw copy(to, from); };
    CHECK_THROWS_AS(rig.stream.use(copy_and_throw, rig.target.writing(), rig.source.reading()),
                    CUresult);
    CHECK(rig.target.to_vector() == Numbers(4, 7));
}

TEST_CASE("a failure to declare outside work is thrown") {
    Rig rig;
    CHECK_THROWS_AS(rig.stream.use([&](unsigned *) { rig.target.close(); }, rig.target.writing()),
                    Error);
}

TEST_CASE("launches take their attributes, and code gives its raw handles") {
    const Rig rig;
    const std::string format = testing::on_simulator() ? "sim.so" : "ptx";
    const auto module =
        Module::load_file(rig.context, testing::beside_executable("../api/test_kernels." + format));
    const Kernel increment = module.kernel("increment_words");
    CHECK((module.raw() != nullptr && increment.raw() != nullptr));
    CHECK(increment.parameter_sizes() == std::vector<std::size_t>{8, 4});
    increment.launch({2, 1, {}, 0, true}, rig.target, 4U);
    CHECK_THROWS_AS(increment.launch({1 << 20, 1, {}, 0, true}, rig.target, 4U), Error);
    CHECK_THROWS_AS(increment.launch({3, 1, {}, 0, false, 2}, rig.target, 4U), Error);
    CHECK_THROWS_AS(increment.launch({1, 1, {}, 0, false, 0}, rig.target, 4U), Error);
    CHECK(rig.target.to_vector() == Numbers(4, 1));
}

TEST_CASE("ranges, rectangles and batches are copied") {
    const Rig rig;
    rig.target.copy_range_from(0, rig.source, 3, 1);
    rig.target.copy_range_from_async(1, rig.source, 2, 1);
    copy_batch_async({{rig.target.place(2), rig.source.place(1), 4}});
    const unsigned last = 9;
    copy_batch({{rig.target.place(3), host_place(&last), 4}});
    CHECK(rig.target.to_vector() == Numbers{4, 3, 2, 9});

    gpumem_pitched_copy_t column{};
    column.width = 4;
    column.height = 2;
    column.source = rig.source.place();
    column.source_row_pitch = 8;
    column.destination = rig.target.place();
    copy_pitched_async(column);
    column.destination = rig.target.place(2);
    copy_pitched(column);
    CHECK(rig.target.to_vector() == Numbers{1, 3, 1, 3});
}

TEST_CASE("memory is detached, adopted and registered, and each callback runs once") {
    Rig rig;
    unsigned *address = rig.source.detach();
    CHECK(!rig.source);
    const auto runs = std::make_shared<int>(0);
    const auto count = [runs](gpumem_status_t status) { *runs += status == GPUMEM_SUCCESS; };
    CHECK_THROWS_AS(Buffer<unsigned>::adopt(rig.context, nullptr, 4, count), Error);
    Buffer<unsigned>::adopt(rig.context, address, 4, count).close();
    CHECK(*runs == 1);
    CHECK(Buffer<unsigned>::attach(address, 4).to_vector() == Numbers{1, 2, 3, 4});

    Numbers host(4);
    auto pinned = Buffer<unsigned>::register_host(rig.context, host.data(), host.size());
    pinned.fill(8);
    pinned.close();
    CHECK(host == Numbers(4, 8));

    const Stream usual = Stream::default_of(rig.context);
    usual.add_callback(count);
    usual.wait();
    CHECK(*runs == 2);
    CHECK(runs.use_count() == 2);
}

TEST_CASE("pressure callbacks and collectors run until they are removed") {
    ContextOptions options;
    options.limit_bytes = parse_size("50%", 8 << 20);
    const Context context(options);
    int calls = 0;
    const auto count = [&](Memory kind, std::uint64_t) { calls += kind == Memory::device; };
    context.set_pressure_callback(&count);
    add_collector(&count);
    CHECK_THROWS_AS(Buffer<char>(context, 8 << 20), Error);
    CHECK(calls == 2);
    context.set_pressure_callback(nullptr);
    remove_collector(&count);
    CHECK_THROWS_AS(Buffer<char>(context, 8 << 20), Error);
    CHECK(calls == 2);
}

TEST_CASE("a context tells of itself and of its pointers") {
    const Rig rig;
    CHECK(library_version() == gpumem_version_string());
    CHECK(driver_info().version >= 12000);
    CHECK(device_attribute(rig.context.device(), CU_DEVICE_ATTRIBUTE_WARP_SIZE) == 32);
    CHECK(rig.context.raw() == testing::current_context());
    const DeviceMemory memory = rig.context.device_memory();
    CHECK(memory.free_bytes < memory.total_bytes);
    const Event event(rig.context);
    CHECK(Event::borrow(rig.context, event.raw()).raw() == event.raw());

    const Context empty;
    void *address = allocate_pointer(empty, 10, nullptr, {false, "mine", false, 1 << 16});
    CHECK(device_pointer(address) % (1 << 16) == 0);
    const std::vector<BlockInfo> blocks = empty.snapshot();
    REQUIRE(blocks.size() == 1);
    CHECK(
        (blocks[0].address == address && blocks[0].size_bytes == 10 && blocks[0].label == "mine"));
    note_pointer_use(address, rig.stream.raw());
    free_pointer(address, rig.stream.raw());
    CHECK(!pointer_info(address));
    empty.forget_stream(rig.stream.raw());
    empty.begin_foreign_capture();
    empty.end_foreign_capture();
    CHECK_THROWS_AS(empty.end_foreign_capture(), Error);
}

TEST_CASE("a fault reaches its callback, can be asked for, and leaves memory to rescue") {
    NEEDS_SIMULATOR();
    testing::isolated([] {
        const Rig rig;
        std::promise<gpumem_status_t> heard;
        auto fault_heard = heard.get_future();
        auto hear = [&](int, const Error &error) { heard.set_value(error.status()); };
        set_fault_callback(&hear);
        const unsigned *address = rig.source.address();
        CHECK(!first_fault());
        REQUIRE(testing::simulator().inject_fault(0, 0) == 0);
        CHECK_THROWS_AS(rig.context.check_health(), Error);
        CHECK(fault_heard.get() == GPUMEM_ERROR_DEVICE_FAULT);
        set_fault_callback(nullptr);
        CHECK(first_fault().value().is_fatal());

        Numbers saved(2);
        std::vector<gpumem_rescue_item_t> items{
            {rig.source.handle(), nullptr, 12, 4, saved.data(), nullptr, 0, 0}};
        rescue_batch(items);
        rescue_pointer(address, &saved[1], 4);
        CHECK(saved == Numbers{4, 1});
    });
}

} // namespace interop

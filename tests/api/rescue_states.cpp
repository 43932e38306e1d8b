// How far rescued bytes can be trusted.
#include "rescue_rig.h"

namespace gpumem::testing::rescuing {
namespace {

constexpr std::uint32_t clean = GPUMEM_RESCUED_CLEAN;
constexpr std::uint32_t being_written = GPUMEM_RESCUED_BEING_WRITTEN;
constexpr std::uint32_t unknown = GPUMEM_RESCUED_UNKNOWN;

std::uint32_t state_of(gpumem_buffer_t buffer, std::size_t offset = 0, std::size_t size = KiB) {
    Bytes bytes(size);
    std::uint32_t state = 99;
    CHECK_OK(gpumem_buffer_rescue(buffer, offset, bytes.data(), size, &state));
    return state;
}

} // namespace

TEST_CASE("after a fault, only the bytes that unfinished work writes are being written") {
    NEEDS_PAGES();
    isolated([] {
        const Workspace workspace;
        const Stream stream = make_stream(workspace.context);
        const Stream other = make_stream(workspace.context);
        const Buffer untouched = workspace.filled(1);
        const Buffer finished = workspace.filled(1);
        const Buffer culprit = workspace.filled(1);
        const Buffer only_read = workspace.filled(1);
        const Buffer behind = workspace.filled(1);
        const Buffer downstream = workspace.filled(1);
        const Buffer pinned = workspace.filled(1, GPUMEM_MEMORY_PINNED);
        const Buffer whole = workspace.filled(1);
        const Buffer middle = make_slice(whole, KiB, KiB);
        workspace.set_words(stream, finished, 2);
        REQUIRE_OK(gpumem_buffer_wait(finished, GPUMEM_WAIT_FOREVER));

        Gate gate(workspace, stream);
        workspace.fault(stream, culprit);
        workspace.copy_words(stream, behind, only_read);
        workspace.copy_words(other, downstream, behind);
        workspace.set_words(stream, middle, 3);
        workspace.set_words(stream, pinned, 3);
        gate.open();

        // No call has seen the fault yet.
        CHECK(state_of(culprit) == being_written);
        CHECK_STATUS(gpumem_context_status(workspace.context), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(state_of(untouched) == clean);
        CHECK(state_of(finished) == clean);
        CHECK(state_of(only_read) == clean);
        CHECK(state_of(behind) == being_written);
        CHECK(state_of(downstream) == being_written);
        CHECK(state_of(pinned) == being_written);
        CHECK(state_of(middle) == being_written);
        CHECK(state_of(whole, 0, KiB) == clean);
        CHECK(state_of(whole, 2 * KiB, KiB) == clean);
        CHECK(state_of(whole, 0, KiB + 1) == being_written);
        CHECK(rescued(finished)[0] == 2);
        CHECK(rescued(middle)[0] == 1);

        // Waits that end in the fault must not make the work pass for finished.
        gpumem_buffer_wait(culprit, GPUMEM_WAIT_FOREVER);
        gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER);
        gpumem_context_wait(workspace.context, GPUMEM_WAIT_FOREVER);
        gpumem_context_trim(workspace.context, 0);
        CHECK(state_of(culprit) == being_written);
        CHECK(state_of(downstream) == being_written);
    });
}

TEST_CASE("work on a stream that was freed after the fault still counts as unfinished") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated([] {
        Workspace workspace;
        Stream stream = make_stream(workspace.context);
        const Buffer culprit = workspace.filled(1);
        workspace.fault(stream, culprit);
        CHECK_STATUS(stream.free(), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK_STATUS(workspace.context.free(), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(state_of(culprit) == being_written);
    });
}

TEST_CASE("a blocking operation that a fault cuts short leaves its bytes being written") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    const auto cut_short = [](const char *entry_point, std::size_t size, const auto &operation) {
        isolated([&] {
            const Workspace workspace;
            const Buffer source = workspace.filled(0, GPUMEM_MEMORY_DEVICE, size);
            const Buffer whole = workspace.filled(0, GPUMEM_MEMORY_DEVICE, KiB + size);
            const Buffer target = make_slice(whole, KiB, size);
            REQUIRE(simulator().fail_call(entry_point, 1, CUDA_ERROR_ILLEGAL_ADDRESS, 0) == 0);
            CHECK_STATUS(operation(target, source, Bytes(size)), GPUMEM_ERROR_DEVICE_FAULT);
            CHECK(state_of(target) == being_written);
            CHECK(state_of(whole, 0, KiB) == clean);
            CHECK(state_of(source) == clean);
        });
    };
    for (const std::size_t size : {KiB, 16 * MiB}) {
        cut_short("cuMemcpyAsync", size, [](auto &target, auto &, const Bytes &bytes) {
            return gpumem_buffer_write(target, 0, bytes.data(), bytes.size());
        });
    }
    cut_short("cuMemcpyAsync", KiB, [](auto &target, auto &source, const Bytes &) {
        return gpumem_buffer_copy(target, source);
    });
    cut_short("cuStreamSynchronize", KiB, [](auto &target, auto &, const Bytes &bytes) {
        return gpumem_buffer_fill(target, 0, bytes.size(), bytes.data(), 1);
    });
}

TEST_CASE("memory whose address other code has had is in an unknown state") {
    NEEDS_PAGES();
    const Workspace workspace;
    const Buffer addressed = workspace.filled(1);
    CHECK(state_of(addressed) == clean);
    void *address = address_of(make_slice(addressed, 2 * KiB, KiB));
    CHECK(state_of(addressed) == unknown);
    CHECK(state_of(borrow(workspace.context, address, KiB)) == unknown);

    const Buffer used = workspace.filled(1);
    REQUIRE_OK(gpumem_buffer_begin_use(used, GPUMEM_ACCESS_READ_WRITE, nullptr, &address));
    REQUIRE_OK(gpumem_buffer_end_use(used, GPUMEM_ACCESS_READ_WRITE, nullptr));
    CHECK(state_of(make_slice(used, 0, KiB)) == unknown);

    Buffer detached = workspace.filled(1);
    REQUIRE_OK(gpumem_buffer_detach(detached.release(), &address));
    REQUIRE_OK(gpumem_buffer_attach(address, Workspace::default_size, detached.out()));
    CHECK(state_of(detached) == unknown);

    const Pointer pointer = make_pointer(workspace.context, KiB, nullptr);
    char byte = 0;
    gpumem_rescue_item_t item{nullptr, pointer, 0, 1, &byte, nullptr, 0, 0};
    CHECK_OK(gpumem_rescue_batch(&item, 1, nullptr));
    CHECK(item.state == unknown);

    const PrimaryContext current;
    const RawMemory pinned(KiB, 7, GPUMEM_MEMORY_PINNED);
    CHECK(state_of(borrow(workspace.context, pinned.at(), KiB)) == unknown);

    // The next buffer on those bytes starts afresh.
    REQUIRE_OK(detached.free());
    CHECK(state_of(workspace.filled(1)) == clean);
}

TEST_CASE("a buffer whose address other code has had stays unknown however it is resized") {
    NEEDS_PAGES();
    const Workspace workspace;
    for (const std::size_t size : {4 * KiB, 8 * MiB}) {
        CAPTURE(size);
        const Buffer buffer = make_buffer(workspace.context, size);
        const Buffer neighbour = make_buffer(workspace.context, size);
        CHECK(address_of(buffer) != nullptr);
        for (const std::size_t next : {3 * size, size / 2}) {
            REQUIRE_OK(gpumem_buffer_resize(buffer, next, nullptr));
            CHECK(state_of(buffer) == unknown);
        }
    }
}

TEST_CASE("a rehearsal waits for the buffer's writers, and leaves the device working") {
    NEEDS_PAGES();
    const Workspace workspace;
    const Stream stream = make_stream(workspace.context);
    const Buffer buffer = workspace.filled(0);
    for (const std::uint8_t byte : {7, 9}) {
        workspace.slow_down(stream);
        workspace.set_words(stream, buffer, byte * 0x01010101U);
        CHECK_BYTES(rescued(buffer), Bytes(Workspace::default_size, byte));
        CHECK(state_of(buffer) == clean);
    }
    CHECK_OK(gpumem_context_status(workspace.context));
}

} // namespace gpumem::testing::rescuing

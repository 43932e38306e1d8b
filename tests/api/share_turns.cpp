// Two processes use one buffer in turn.
#include "share_rig.h"

namespace gpumem::testing::sharing {
namespace {

// Both sides, in this one process.
struct Pair {
    Pair() {
        const Sockets sockets;
        REQUIRE_OK(gpumem_buffer_send_paired(memory, sockets.sender, nullptr, sender.out()));
        receiver = receive(work.context, sockets.receiver);
    }

    Workspace work;
    Stream stream = make_stream(work.context);
    Buffer memory = work.filled(1);
    Buffer sender;
    Buffer receiver;
};

} // namespace

TEST_CASE("each side sees all the other's work at its turn, with no further mapping") {
    NEEDS_PAGES();
    const Partner partner;
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Buffer frame = partner.give_paired(work.filled(0));
    const std::uint64_t maps = on_simulator() ? simulator().call_count("cuMemMap") : 0;
    for (std::uint32_t round = 0; round < 6; ++round) {
        partner.run(Order::take_over);
        CHECK(partner.word() == 2 * round);
        partner.run(Order::increment_words);
        partner.run(Order::hand_over_async);

        REQUIRE_OK(gpumem_buffer_take_over(frame, patience));
        CHECK(runs(frame) == Words{2 * round + 1});
        work.slow_down(stream);
        work.increment_words(stream, frame);
        REQUIRE_OK(
            (round % 2 == 0 ? gpumem_buffer_hand_over : gpumem_buffer_hand_over_async)(frame));
    }
    CHECK((!on_simulator() || simulator().call_count("cuMemMap") == maps));
}

TEST_CASE("a killed partner leaves a status and valid memory, with work queued or a live fork") {
    NEEDS_PAGES();
    const Workspace work;
    for (const bool partner_owns_it : {false, true}) {
        CAPTURE(partner_owns_it);
        const Partner partner;
        Buffer frame;
        if (partner_owns_it) {
            partner.run(Order::allocate, 4 * KiB);
            frame = partner.fetch(work.context, Order::send_paired);
            REQUIRE_OK(gpumem_buffer_hand_over(frame));
        } else {
            frame = partner.give_paired(work.filled(0));
        }
        partner.run(Order::take_over);
        // Not both: a fork keeps the driver's files open, and perhaps the kernels running.
        partner.run(partner_owns_it ? Order::fork : Order::set_words, 5);
        partner.kill();
        CHECK_ERROR(gpumem_buffer_take_over(frame, patience), disconnected, "has ended");
        CHECK_STATUS(gpumem_buffer_take_over(frame, 0), disconnected);
        work.set_words(nullptr, frame, 6);
        work.slow_down(nullptr, 40 * millisecond); // past the end of what the partner had queued
        REQUIRE_OK(gpumem_context_wait(work.context, patience));
        CHECK(runs(frame) == Words{6});
    }
}

TEST_CASE("a turn whose work faults is not passed") {
    NEEDS_PAGES();
    const Partner partner;
    const Workspace work;
    const Buffer frame = partner.give_paired(work.filled(3));
    partner.run(Order::fault);
    if (partner.attempt(Order::hand_over_async) != GPUMEM_SUCCESS) { // It has seen the fault.
        CHECK_STATUS(partner.attempt(Order::free), GPUMEM_ERROR_DEVICE_FAULT);
    }
    CHECK_ERROR(gpumem_buffer_take_over(frame, patience), disconnected, "faulted");
    CHECK(runs(frame) == Words{3});
}

TEST_CASE("an asynchronous hand-over does not wait, and the turn passes when the work ends") {
    NEEDS_PAGES();
    const Pair pair;
    Gate gate(pair.work, pair.stream);
    pair.work.increment_words(pair.stream, pair.receiver);
    REQUIRE_OK(gpumem_buffer_hand_over_async(pair.receiver));
    CHECK_STATUS(gpumem_buffer_hand_over(pair.receiver), GPUMEM_ERROR_INVALID_STATE);
    CHECK_ERROR(gpumem_buffer_take_over(pair.sender, 5 * millisecond), GPUMEM_ERROR_TIMEOUT,
                "turn");
    CHECK_STATUS(gpumem_buffer_take_over(pair.receiver, 0), GPUMEM_ERROR_TIMEOUT);
    CHECK(gate.held());
    gate.open();
    REQUIRE_OK(gpumem_buffer_take_over(pair.sender, patience));
    CHECK(runs(pair.sender) == Words{2});
}

TEST_CASE("a free passes a turn that is on its way, and then ends the pair after its work") {
    NEEDS_PAGES();
    for (const bool hands_over : {true, false}) {
        for (const auto free : {gpumem_buffer_free, gpumem_buffer_free_async}) {
            Pair pair;
            pair.work.slow_down(pair.stream);
            pair.work.increment_words(pair.stream, pair.receiver);
            if (hands_over) {
                REQUIRE_OK(gpumem_buffer_hand_over_async(pair.receiver));
            }
            REQUIRE_OK(free(pair.receiver.release()));
            CHECK_STATUS(gpumem_buffer_take_over(pair.sender, patience),
                         hands_over ? GPUMEM_SUCCESS : disconnected);
            CHECK(runs(pair.sender) == Words{2});
            REQUIRE_OK(gpumem_context_wait(pair.work.context, patience));
            if (hands_over) {
                CHECK_STATUS(gpumem_buffer_hand_over(pair.sender), disconnected);
                CHECK_STATUS(gpumem_buffer_hand_over_async(pair.sender), disconnected);
            }
        }
    }
}

TEST_CASE("the sender's free of its paired handle ends the pair, and leaves both their memory") {
    NEEDS_PAGES();
    Pair pair;
    REQUIRE_OK(gpumem_buffer_hand_over(pair.receiver));
    const Buffer slice = make_slice(pair.sender, 0, KiB);
    REQUIRE_OK(pair.sender.free());
    CHECK_STATUS(gpumem_buffer_take_over(pair.receiver, 0), disconnected);
    CHECK((runs(pair.receiver) == Words{1} && runs(slice) == Words{1}));
}

TEST_CASE("a paired message that is never received ends the pair") {
    NEEDS_PAGES();
    const Workspace work;
    Buffer paired;
    {
        const Sockets sockets;
        REQUIRE_OK(
            gpumem_buffer_send_paired(work.filled(1), sockets.sender, nullptr, paired.out()));
        CHECK_STATUS(gpumem_buffer_take_over(paired, 0), GPUMEM_ERROR_TIMEOUT);
    }
    CHECK_STATUS(gpumem_buffer_take_over(paired, patience), disconnected);
}

TEST_CASE("only a paired handle takes turns, and only the side with the turn hands it over") {
    NEEDS_PAGES();
    const Pair pair;
    constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;
    CHECK_ERROR(gpumem_buffer_hand_over(pair.memory), invalid, "not paired");
    CHECK_ERROR(gpumem_buffer_hand_over_async(make_slice(pair.receiver, 0, 4)), invalid, "slices");
    CHECK_ERROR(gpumem_buffer_take_over(passed(pair.work.context, pair.receiver), 0), invalid,
                "not paired");
    CHECK_ERROR(gpumem_buffer_hand_over(pair.sender), GPUMEM_ERROR_INVALID_STATE, "take_over");
    CHECK_OK(gpumem_buffer_take_over(pair.receiver, 0));
    CHECK_OK(gpumem_buffer_take_over(pair.receiver, 0));
}

} // namespace gpumem::testing::sharing

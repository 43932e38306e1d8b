// What the reader gives to C++ callers. test_trace_format.py covers the format, through the tool.
#include "support/catch.h"
#include "trace/reader.h"

#include <sys/mman.h>
#include <unistd.h>

namespace {

using gpumem::trace::Operation;
using gpumem::trace::Trace;

Trace load_text(const std::string &text) {
    const int descriptor = memfd_create("trace", 0);
    REQUIRE(write(descriptor, text.data(), text.size()) == static_cast<ssize_t>(text.size()));
    Trace trace = gpumem::trace::load("/proc/self/fd/" + std::to_string(descriptor));
    close(descriptor);
    return trace;
}

} // namespace

TEST_CASE("sparse ids get dense slots, and a freed slot is reused") {
    const Trace trace = load_text("a 18446744073709551615 1\n"
                                  "a 70000000000 2\n"
                                  "a 5 3\n"
                                  "f 70000000000\n"
                                  "a 6 4\n"
                                  "a 70000000000 5\n");
    std::vector<size_t> slots;
    for (const auto &event : trace.events) {
        slots.push_back(event.slot);
    }
    CHECK(slots == std::vector<size_t>{0, 1, 2, 1, 1, 3});
    CHECK(trace.slot_count == 4);
}

TEST_CASE("a free carries its block's slot and size, and its own line") {
    const Trace trace = load_text("a 1 10\na 9 18446744073709551615\n\n# comment\nf 9\n");
    REQUIRE(trace.events.size() == 3);
    CHECK(trace.events[1].operation == Operation::allocate);
    const auto &event = trace.events[2];
    CHECK(event.operation == Operation::free);
    CHECK(event.slot == 1);
    CHECK(event.bytes == UINT64_MAX);
    CHECK(event.id == 9);
    CHECK(event.line == 5);
}

TEST_CASE("slots are bounded by the blocks live at once, not by the trace's length") {
    std::string text = "a 0 1\n";
    for (int id = 1; id <= 20000; ++id) {
        text += "a " + std::to_string(id) + " 1\nf " + std::to_string(id - 1) + "\n";
    }
    const Trace trace = load_text(text);
    CHECK(trace.events.size() == 40001);
    CHECK(trace.slot_count == 2);
}

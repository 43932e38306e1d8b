// The environment's settings, as people type them. tests/cli/test_settings.py has more.
#include "support/catch.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

namespace gpumem::testing::settings {

gpumem_status_t free_after_overrun() {
    const Context context = make_context();
    Buffer buffer = make_buffer(context, 100, GPUMEM_MEMORY_PINNED);
    static_cast<char *>(address_of(buffer))[100] = 1; // in the block's padding
    return gpumem_buffer_free(buffer.release());
}

TEST_CASE("debug mode takes the usual words for on and off") {
    NEEDS_SIMULATOR();
    for (const std::string word : {"true", " 1 ", "ON", "Yes\r\n", "y", "enabled", "SERIAL"}) {
        CAPTURE(word);
        isolated({"GPUMEM_DEBUG=" + word},
                 [] { CHECK_STATUS(free_after_overrun(), GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE); });
    }
    for (const std::string word : {"false", "\t0", "OFF", "No", "none", "Disabled", "  "}) {
        CAPTURE(word);
        isolated({"GPUMEM_DEBUG=" + word}, [] { CHECK_OK(free_after_overrun()); });
    }
}

TEST_CASE("only the word serial, in any case, makes work end before its call returns") {
    NEEDS_SIMULATOR();
    for (const std::string word : {" SERIAL ", "True"}) {
        CAPTURE(word);
        isolated({"GPUMEM_DEBUG=" + word, "GPUMEM_SIM_SEED=off"}, [&] {
            const Workspace work;
            const Buffer buffer = work.filled(0);
            const Stream stream = make_stream(work.context);
            work.set_words(stream, buffer, 1);
            CHECK((simulator().counts().queued == 0) == (word != "True"));
        });
    }
}

TEST_CASE("the kind of pool is read in any case") {
    NEEDS_SIMULATOR();
    for (const std::string word : {"Slabs", " SLABS ", "PAGES "}) {
        CAPTURE(word);
        isolated({"GPUMEM_POOL=" + word}, [&] {
            const Context context = make_context();
            const Buffer buffer = make_buffer(context, KiB);
            CHECK((stats_of(context).flags == GPUMEM_POOL_USES_SLABS) == (word != "PAGES "));
        });
    }
}

TEST_CASE("a limit can be turned off in words, and 0 still allows nothing") {
    for (const std::string word : {"off", " None", "UNLIMITED", " ", " 0 "}) {
        CAPTURE(word);
        isolated({"GPUMEM_LIMIT=" + word}, [&] {
            CHECK(stats_of(make_context()).limit_bytes == (word == " 0 " ? 0 : UINT64_MAX));
        });
    }
}

TEST_CASE("a limit below one page says so when an allocation fails") {
    for (const std::uint64_t limit : {std::size_t{0}, std::size_t{8}, 2 * MiB - 1}) {
        CAPTURE(limit);
        const Context context = make_context();
        REQUIRE_OK(gpumem_context_set_limit(context, limit));
        Buffer buffer;
        CHECK_ERROR(gpumem_buffer_alloc(context, 1, nullptr, buffer.out()),
                    GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "below one page of 2");
    }
    const Context context = make_context(2 * MiB);
    const Buffer fits = make_buffer(context, 1);
    Buffer buffer;
    CHECK_STATUS(gpumem_buffer_alloc(context, 4 * MiB, nullptr, buffer.out()),
                 GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK(!mentions(gpumem_last_error_message(), "page"));
}

TEST_CASE("the headroom for a rescue is a size, on or off") {
    NEEDS_SIMULATOR();
    const std::map<std::string, std::uint64_t> sizes{
        {"On", GiB}, {"1", GiB}, {"false", 0}, {" 0 ", 0}, {" 64 m ", 64 * MiB}};
    for (const auto &size : sizes) {
        CAPTURE(size.first);
        isolated({"GPUMEM_RESCUE_HEADROOM=" + size.first}, [&] {
            const Context context = make_context();
            CHECK(simulator().counts().device_bytes == size.second);
        });
    }
}

} // namespace gpumem::testing::settings

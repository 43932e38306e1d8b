// What the tests of captures and graphs share.
#pragma once

#include "support/catch.h"
#include "support/handle_types.h"

namespace gpumem::testing::graphs {

constexpr gpumem_status_t wrong_time = GPUMEM_ERROR_INVALID_STATE;

// A workspace with a stream to capture, and another one.
struct GraphRig : Workspace {
    using Workspace::Workspace;

    Buffer ordinary() const {
        return make_buffer(context, default_size, GPUMEM_MEMORY_DEVICE, stream);
    }

    Buffer temporary(std::size_t size = default_size) const {
        auto options = sized<gpumem_buffer_options_t>();
        options.flags = GPUMEM_BUFFER_TEMPORARY;
        options.stream = stream;
        Buffer buffer;
        REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
        return buffer;
    }

    void use_and_drop_temporary() const {
        Buffer buffer = temporary();
        set_words(stream, buffer, 0xBAD);
        REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
    }

    Graph incrementing(gpumem_buffer_t buffer) const {
        return capture(stream, [&] { increment_words(stream, buffer); });
    }

    // Overwrites whatever the pools would hand out next, to either stream.
    void scribble(std::size_t size = default_size) const {
        const std::uint32_t rubbish = 0xBAD;
        std::vector<Buffer> taken;
        for (const std::uint32_t kind : memory_kinds) {
            for (gpumem_stream_t user : std::array<gpumem_stream_t, 4>{stream, stream, other, {}}) {
                taken.push_back(make_buffer(context, size, kind, user));
                REQUIRE_OK(gpumem_buffer_fill(taken.back(), 0, size, &rubbish, sizeof rubbish));
            }
        }
        for (const Buffer &buffer : taken) {
            REQUIRE_OK(gpumem_buffer_wait(buffer, 0));
        }
    }

    Stream stream = make_stream(context);
    Stream other = make_stream(context);
};

inline void replay(gpumem_graph_t graph, gpumem_stream_t stream = nullptr) {
    REQUIRE_OK(gpumem_graph_launch(graph, stream));
}

inline void finish(gpumem_stream_t stream) {
    REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
}

inline void set_all(gpumem_buffer_t buffer, std::uint32_t word) {
    const Words words(info_of(buffer).size / sizeof word, word);
    REQUIRE_OK(gpumem_buffer_write(buffer, 0, words.data(), words.size() * sizeof word));
}

} // namespace gpumem::testing::graphs

// Streams that each take memory in one of the three ways, use it, and free it at once.
#pragma once

#include "support/catch.h"
#include "support/marks.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

namespace gpumem::testing {

enum class Owner { buffer, pointer, device_ordered_pointer };
inline constexpr std::array all_owners{Owner::buffer, Owner::pointer,
                                       Owner::device_ordered_pointer};

inline gpumem_status_t allocate_device_ordered(gpumem_context_t context, std::size_t size,
                                               void *raw_stream, Pointer &out) {
    auto options = sized<gpumem_pointer_options_t>();
    options.flags = GPUMEM_POINTER_DEVICE_ORDERED;
    return gpumem_pointer_alloc_with_options(context, size, raw_stream, &options, out.out());
}

inline Pointer make_device_ordered(gpumem_context_t context, std::size_t size, void *raw_stream) {
    Pointer pointer;
    REQUIRE_OK(allocate_device_ordered(context, size, raw_stream, pointer));
    return pointer;
}

// Memory of any owner, whose free does not wait.
struct Temporary {
    Temporary() = default;
    Temporary(Owner owner, gpumem_context_t context, gpumem_stream_t stream, std::size_t size) {
        REQUIRE_OK(allocate(owner, context, stream, size));
    }

    gpumem_status_t allocate(Owner owner, gpumem_context_t context, gpumem_stream_t stream,
                             std::size_t size) {
        if (owner == Owner::buffer) {
            auto options = sized<gpumem_buffer_options_t>();
            options.stream = stream;
            return gpumem_buffer_alloc(context, size, &options, buffer.out());
        }
        return owner == Owner::pointer
                   ? gpumem_pointer_alloc(context, size, raw_stream_of(stream), pointer.out())
                   : allocate_device_ordered(context, size, raw_stream_of(stream), pointer);
    }

    Target target() const {
        return pointer != nullptr ? Target(static_cast<void *>(pointer))
                                  : Target(static_cast<gpumem_buffer_t>(buffer));
    }

    Owned<gpumem_buffer_t, gpumem_buffer_free_async> buffer;
    Pointer pointer;
};

inline std::vector<Stream> make_streams(gpumem_context_t context, std::size_t count) {
    std::vector<Stream> streams(count);
    for (Stream &stream : streams) {
        stream = make_stream(context);
    }
    return streams;
}

struct StreamJobs {
    explicit StreamJobs(std::size_t stream_count, std::uint64_t limit = no_limit)
        : work(limit), streams(make_streams(work.context, stream_count)) {}

    // Queues a write and a check of new memory, and frees it.
    void run(Owner owner, gpumem_stream_t stream, std::size_t size) {
        const Temporary memory(owner, work.context, stream, size);
        const Marks marks{++tag, size};
        REQUIRE_OK(marker.write(stream, memory.target(), marks));
        REQUIRE_OK(marker.check(stream, memory.target(), marks));
    }

    void wait() const { REQUIRE_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER)); }

    // No later work of `streams` starts until this opens.
    struct Barrier : Gate {
        explicit Barrier(const StreamJobs &jobs) : Gate(jobs.work, nullptr) {
            REQUIRE_OK(gpumem_event_record(jobs.opened, nullptr));
            for (const Stream &stream : jobs.streams) {
                jobs.hold_up(stream);
            }
        }
    };
    // Puts a further stream behind the barrier.
    void hold_up(gpumem_stream_t stream) const {
        REQUIRE_OK(gpumem_stream_wait_event(stream, opened));
    }

    Workspace work;
    Marker marker{work};
    Event opened = make_event(work.context);
    std::vector<Stream> streams;
    std::uint32_t tag = 0;
};

} // namespace gpumem::testing

// A stand-in for a framework, for the tests of pointers without handles.
#pragma once

#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

namespace gpumem::testing {

// Plays a library that has its own streams and takes its memory from `pool`. It touches the first
// KiB of a block.
struct Framework {
    static constexpr std::size_t limit = 64 * MiB;
    // Only one such block fits under the limit, so a second must reuse the memory of the first.
    static constexpr std::size_t large = 40 * MiB;

    static void set(CUstream stream, void *address, std::uint32_t word) {
        REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(address), word, KiB / 4, stream));
    }

    static void finish(CUstream stream) { REQUIRE_CUDA(cuda().cuStreamSynchronize(stream)); }

    // The block's words, once the stream has got this far.
    static Words read(CUstream stream, void *address) {
        Words words(KiB / 4);
        REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(words.data()), device_pointer(address),
                                          KiB, stream));
        finish(stream);
        return runs(words);
    }

    void slow_down(CUstream stream) const {
        Stream borrowed;
        REQUIRE_OK(gpumem_stream_borrow(kernels.context, stream, borrowed.out()));
        kernels.slow_down(borrowed);
        REQUIRE_OK(gpumem_stream_free_async(borrowed.release()));
    }

    // Leaves late work on the stream: a write of 1, a copy of that to `witness`, and a write of 2.
    void use_late(CUstream stream, void *address) const {
        slow_down(stream);
        set(stream, address, 1);
        REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(witness.at()), device_pointer(address),
                                          KiB, stream));
        set(stream, address, 2);
    }

    // Allocates and writes at once, and checks that no late work comes after that.
    void check_reuse(CUstream stream, std::size_t size) const {
        const Pointer fresh = make_pointer(pool, size, stream);
        set(stream, fresh, 3);
        finish(stream);
        REQUIRE_CUDA(cuda().cuCtxSynchronize());
        CHECK(read(stream, fresh) == Words{3});
        CHECK(runs(witness.words()) == Words{1});
    }

    Workspace kernels;
    PrimaryContext current;
    RawMemory witness{KiB, 0};
    // The pool goes first, so these need not be forgotten.
    RawStream first = make_raw_stream();
    RawStream second = make_raw_stream();
    RawStream third = make_raw_stream();
    Context pool = make_context(limit);
};

constexpr std::uint32_t device_ordered = GPUMEM_POINTER_DEVICE_ORDERED;

inline gpumem_pointer_options_t pointer_options(std::uint32_t flags, const char *label = nullptr) {
    return {sizeof(gpumem_pointer_options_t), flags, label, 0, nullptr};
}

inline Pointer make_pointer(gpumem_context_t context, std::size_t size, void *raw_stream,
                            const gpumem_pointer_options_t &options) {
    Pointer pointer;
    REQUIRE_OK(
        gpumem_pointer_alloc_with_options(context, size, raw_stream, &options, pointer.out()));
    return pointer;
}

inline PrivatePool make_private_pool(gpumem_context_t context) {
    PrivatePool pool;
    REQUIRE_OK(gpumem_private_pool_create(context, pool.out()));
    return pool;
}

inline Pointer make_private(gpumem_private_pool_t pool, std::size_t size,
                            CUstream stream = nullptr) {
    Pointer pointer;
    REQUIRE_OK(gpumem_private_pool_alloc(pool, size, stream, pointer.out()));
    return pointer;
}

// Runs `body` on the driver in use, and on the simulator also as a driver before CUDA 12.5.
inline void on_old_and_new_drivers(const std::function<void()> &body) {
    if (on_simulator()) {
        isolated({"GPUMEM_SIM_HIDE=cuCtxRecordEvent"}, body);
    }
    if (!is_isolated()) {
        body();
    }
}

inline void end_foreign_capture(CUstream stream) {
    CUgraph graph = nullptr;
    REQUIRE_CUDA(cuda().cuStreamEndCapture(stream, &graph));
    REQUIRE_CUDA(cuda().cuGraphDestroy(graph));
}

} // namespace gpumem::testing

// Applies a trace's events to a pool of its own.
#pragma once

#include "trace/reader.h"

#include <gpumem.h>

#include <memory>
#include <type_traits>
#include <vector>

namespace gpumem::cli {

class Replayer {
public:
    // `reader` gives the events, and names their lines in messages. Every member throws RunError.
    Replayer(const trace::Reader &reader, const gpumem_context_options_t &options, bool verify);

    void apply(const trace::Event &event);

    // Checks the blocks that are still live, and waits for all the work.
    void finish();

    gpumem_pool_stats_t stats() const;

    // Frees everything, and reports what the destructor could not.
    void close();

private:
    template <auto free_async>
    struct FreeWith {
        void operator()(auto *handle) const { free_async(handle); }
    };
    template <typename Handle, auto free_async>
    using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, FreeWith<free_async>>;

    struct Block {
        Owned<gpumem_buffer_t, gpumem_buffer_free_async> buffer;
        trace::Event allocation{};
    };

    void allocate(const trace::Event &event);
    void free(const trace::Event &event);
    void write_marks(const Block &block) const;
    void check_marks(const Block &block, uint64_t line) const;
    void check_at(uint64_t line, gpumem_status_t status) const;

    const trace::Reader &reader_;
    bool verify_;
    Owned<gpumem_context_t, gpumem_context_free_async> context_;
    Owned<gpumem_stream_t, gpumem_stream_free_async> stream_;
    std::vector<Block> blocks_; // by slot
};

} // namespace gpumem::cli

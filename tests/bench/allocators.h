// gpumem and the driver's pool behind one shape, so that both run the very same workload code.
#pragma once

#include "gpu.h"

namespace bench {

class BufferAllocator {
public:
    using Block = gpumem_buffer_t;

    explicit BufferAllocator(const Context &context)
        : context_(context.get()), stream_(make_stream(context)), options_(options_for(stream_)) {}

    gpumem_stream_t stream() const { return stream_.get(); }

    Block allocate(size_t size) const {
        Block block = nullptr;
        check(gpumem_buffer_alloc(context_, size, &options_, &block));
        return block;
    }
    static void free(Block block) { check(gpumem_buffer_free_async(block)); }
    void finish() const { check(gpumem_stream_wait(stream(), GPUMEM_WAIT_FOREVER)); }

private:
    gpumem_context_t context_;
    Stream stream_;
    gpumem_buffer_options_t options_;
};

/// As a framework would use gpumem: addresses, on a stream that gpumem did not make.
class PointerAllocator {
public:
    using Block = void *;

    explicit PointerAllocator(const Context &context)
        : context_(context.get()), stream_(make_raw_stream().release(), {context_}) {}

    Block allocate(size_t size) const {
        Block block = nullptr;
        check(gpumem_pointer_alloc(context_, size, stream_.get(), &block));
        return block;
    }
    static void free(Block block) { check(gpumem_pointer_free_async(block)); }
    void finish() const { check(raw().cuStreamSynchronize(stream_.get())); }

private:
    struct ForgetAndFree {
        gpumem_context_t context;

        void operator()(CUstream stream) const {
            gpumem_context_forget_stream(context, stream);
            RawFree()(stream);
        }
    };

    gpumem_context_t context_;
    std::unique_ptr<CUstream_st, ForgetAndFree> stream_;
};

/// Needs a RawPool.
class DriverAllocator {
public:
    using Block = CUdeviceptr;

    explicit DriverAllocator(const Context & /*current*/) {}

    CUstream stream() const { return stream_.get(); }

    Block allocate(size_t size) const {
        Block block = 0;
        check(driver_.cuMemAllocAsync(&block, size, stream()));
        return block;
    }
    void free(Block block) const { check(driver_.cuMemFreeAsync(block, stream())); }
    void finish() const { check(driver_.cuStreamSynchronize(stream())); }

private:
    const RawDriver &driver_ = raw();
    RawStream stream_ = make_raw_stream();
};

} // namespace bench

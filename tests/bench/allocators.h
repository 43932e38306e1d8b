// gpumem and the driver's pool behind one shape, so that both run the very same workload code.
#pragma once

#include "gpu.h"

#include <array>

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

protected:
    gpumem_context_t context_;
    Stream stream_;
    gpumem_buffer_options_t options_;
};

/// Each buffer has the next of a few labels.
class LabellingAllocator : public BufferAllocator {
public:
    using BufferAllocator::BufferAllocator;

    Block allocate(size_t size) {
        static constexpr std::array labels{"weights", "gradients", "optimizer state",
                                           "activations of the attention layers"};
        options_.label = labels[made_++ % labels.size()];
        return BufferAllocator::allocate(size);
    }

private:
    size_t made_ = 0;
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

/// Addresses from a private pool, on a stream that gpumem did not make.
class PrivateAllocator {
public:
    using Block = void *;

    explicit PrivateAllocator(const Context &context) {
        gpumem_private_pool_t pool = nullptr;
        check(gpumem_private_pool_create(context.get(), &pool));
        pool_.reset(pool);
    }

    Block allocate(size_t size) const {
        Block block = nullptr;
        check(gpumem_private_pool_alloc(pool_.get(), size, stream_.get(), &block));
        return block;
    }
    static void free(Block block) { check(gpumem_pointer_free_async(block)); }
    void finish() const { check(raw().cuStreamSynchronize(stream_.get())); }

private:
    RawStream stream_ = make_raw_stream();
    std::unique_ptr<gpumem_private_pool, Free> pool_;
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

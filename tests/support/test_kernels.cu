// The kernels of the public-API tests, for a GPU and the simulator alike. Each ends by itself.
#ifndef GPUMEM_SIM
#include <cassert>
#endif

namespace {

__device__ unsigned long long nanoseconds_now() {
#ifdef GPUMEM_SIM
    return clock64();
#else
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#endif
}

// The host writes the flag while the kernel runs. A device atomic could undo that write.
__device__ unsigned load_host_flag(const unsigned *flag) {
#ifdef GPUMEM_SIM
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
#else
    return *static_cast<const volatile unsigned *>(flag);
#endif
}

__device__ unsigned first_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ unsigned thread_count() {
    return gridDim.x * blockDim.x;
}

// Marks are runs of bytes: one at every multiple of `spacing`, and one at the end of the block.
template <typename Visit>
__device__ void for_each_mark(unsigned long long size, unsigned long long spacing, unsigned tag,
                              Visit visit) {
    constexpr unsigned long long run_length = 64;
    const unsigned long long last_run = size > run_length ? size - run_length : 0;
    for (unsigned long long next = first_index() * spacing; next < size + spacing;
         next += thread_count() * spacing) {
        const unsigned long long start = next < size ? next : last_run;
        for (unsigned long long offset = start; offset < start + run_length && offset < size;
             ++offset) {
            const unsigned long long mixed = (offset + tag * 0x1234567ULL) * 0x9E3779B97F4A7C15ULL;
            visit(offset, static_cast<unsigned char>((mixed ^ (mixed << 21)) >> 56));
        }
    }
}

} // namespace

__device__ unsigned counter;
__constant__ unsigned step;

extern "C" __global__ void nothing() {}

extern "C" __global__ void spin(unsigned long long nanoseconds) {
    const unsigned long long start = nanoseconds_now();
    while (nanoseconds_now() - start < nanoseconds) {
        __nanosleep(100000);
    }
}

extern "C" __global__ void wait_for_flag(const unsigned *flag, unsigned *gave_up,
                                         unsigned long long limit_nanoseconds) {
    const unsigned long long start = nanoseconds_now();
    while (load_host_flag(flag) == 0) {
        if (nanoseconds_now() - start > limit_nanoseconds) {
            atomicAdd(gave_up, 1U);
            __threadfence_system();
            return;
        }
        __nanosleep(100000);
    }
}

extern "C" __global__ void add(const float *x, const float *y, float *sum, unsigned count) {
    for (unsigned index = first_index(); index < count; index += thread_count()) {
        sum[index] += x[index] + y[index];
    }
}

extern "C" __global__ void scale(float *values, float factor, unsigned count) {
    for (unsigned index = first_index(); index < count; index += thread_count()) {
        values[index] *= factor;
    }
}

extern "C" __global__ void set_words(unsigned *words, unsigned count, unsigned value) {
    for (unsigned index = first_index(); index < count; index += thread_count()) {
        words[index] = value;
    }
}

extern "C" __global__ void increment_words(unsigned *words, unsigned count) {
    for (unsigned index = first_index(); index < count; index += thread_count()) {
        words[index] += 1;
    }
}

extern "C" __global__ void copy_words(unsigned *destination, const unsigned *source,
                                      unsigned count) {
    for (unsigned index = first_index(); index < count; index += thread_count()) {
        destination[index] = source[index];
    }
}

extern "C" __global__ void write_marks(unsigned char *bytes, unsigned long long size,
                                       unsigned long long spacing, unsigned tag) {
    for_each_mark(size, spacing, tag,
                  [&](unsigned long long offset, unsigned char mark) { bytes[offset] = mark; });
}

// Looks only below `kept`. `findings` takes the number of checks, the number of wrong bytes, and
// the tag and offset of the first wrong byte.
extern "C" __global__ void check_marks(const unsigned char *bytes, unsigned long long size,
                                       unsigned long long spacing, unsigned tag,
                                       unsigned long long kept, unsigned long long *findings) {
    for_each_mark(size, spacing, tag, [&](unsigned long long offset, unsigned char mark) {
        if (offset < kept && bytes[offset] != mark && atomicAdd(&findings[1], 1ULL) == 0) {
            findings[2] = tag;
            findings[3] = offset;
        }
    });
    if (first_index() == 0) {
        atomicAdd(&findings[0], 1ULL);
    }
}

extern "C" __global__ void advance_counter() {
    counter += step;
}

// Parameters of every width, so that their offsets include padding.
extern "C" __global__ void store_arguments(unsigned char one, double *out, unsigned short two,
                                           double eight, float four) {
    out[0] = one;
    out[1] = two;
    out[2] = four;
    out[3] = eight;
}

extern "C" __global__ void store_dimensions(unsigned *out) {
    if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z == 0) {
        out[0] = gridDim.x;
        out[1] = gridDim.y;
        out[2] = gridDim.z;
        out[3] = blockDim.x;
        out[4] = blockDim.y;
        out[5] = blockDim.z;
    }
}

extern "C" __global__ void write_to_address(unsigned *address) {
    *address = 1;
}

extern "C" __global__ void assert_is_zero([[maybe_unused]] unsigned value) {
    assert(value == 0);
}

#ifndef GPUMEM_SIM
extern "C" __global__ void sum_through_shared_memory(unsigned *out, unsigned count) {
    extern __shared__ unsigned scratch[];
    for (unsigned index = threadIdx.x; index < count; index += blockDim.x) {
        scratch[index] = 1;
    }
    __syncthreads();
    for (unsigned index = threadIdx.x; index < count; index += blockDim.x) {
        atomicAdd(out, scratch[count - 1 - index]);
    }
}
#endif

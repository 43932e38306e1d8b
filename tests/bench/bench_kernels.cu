// The benchmarks' kernels.

namespace {

using Word = unsigned long long;

__device__ Word first_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ Word thread_count() {
    return gridDim.x * blockDim.x;
}

__device__ Word nanoseconds_now() {
    Word now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

} // namespace

// These two do next to nothing, so that the launch is what is timed.

extern "C" __global__ void add_first(const float *x, const float *y, float *sum) {
    *sum = *x + *y;
}

extern "C" __global__ void touch(unsigned *block) {
    *block = 1;
}

// The device's side of tests/bench/pattern.h.

extern "C" __global__ void write_pattern(Word *words, Word count, Word first, Word step) {
    for (Word index = first_index(); index < count; index += thread_count()) {
        words[index] = first + index * step;
    }
}

extern "C" __global__ void check_pattern(const Word *words, Word count, Word first, Word step,
                                         unsigned *differs) {
    bool same = true;
    for (Word index = first_index(); index < count; index += thread_count()) {
        same &= words[index] == first + index * step;
    }
    if (!same) {
        *differs = 1;
    }
}

// A pipeline's middle stage. It lasts at least `nanoseconds`, however fast the GPU is.
extern "C" __global__ void add_slowly(const Word *input, Word *output, Word count, Word addend,
                                      Word nanoseconds) {
    const Word start = nanoseconds_now();
    for (Word index = first_index(); index < count; index += thread_count()) {
        output[index] = input[index] + addend;
    }
    while (first_index() == 0 && nanoseconds_now() - start < nanoseconds) {
    }
}

// Lasts at least `nanoseconds` on one thread, which leaves room for other streams' kernels.
extern "C" __global__ void hold_block(unsigned *block, Word nanoseconds, Word *finished) {
    const Word start = nanoseconds_now();
    while (nanoseconds_now() - start < nanoseconds) {
    }
    *block = 1;
    atomicAdd(finished, Word{1});
}

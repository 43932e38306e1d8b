// The common test kernels, and those that probe what the simulator makes of CUDA source.
#include "../support/test_kernels.cu"

// Each thread counts itself in the word that its position names.
extern "C" __global__ void count_positions(unsigned *counts) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    atomicAdd(&counts[block * blockDim.x * blockDim.y * blockDim.z + thread], 1);
}

// The results do not depend on the order of the threads.
extern "C" __global__ void use_atomics(unsigned *words) {
    const unsigned index = threadIdx.x;
    atomicAdd(&words[0], index);
    atomicSub(&words[1], 1);
    atomicMin(&words[2], index + 5);
    atomicMax(&words[3], index * 10);
    atomicAnd(&words[4], ~(1U << index));
    atomicOr(&words[5], 1U << index);
    atomicXor(&words[6], 1U << index);
    atomicInc(&words[7], 102);
    atomicDec(&words[8], 7);
    atomicExch(&words[9], 9);
    __threadfence();
    if (atomicCAS(&words[10], 100, 1) == 100) {
        atomicAdd(&words[11], 1);
    }
}

extern "C" __global__ void write_byte(unsigned char *address) {
    *address = 1;
}

extern "C" __global__ void trap() {
    __trap();
}

#ifdef GPUMEM_SIM
__device__ volatile unsigned stop_looping;

// Calls nothing, so only a signal can end it.
extern "C" __global__ void loop_for_ever(volatile unsigned *started) {
    *started = 1;
    while (stop_looping == 0) {
    }
}

extern "C" __global__ void overflow_stack(unsigned long long depth) {
    volatile unsigned long long frame[64] = {depth};
    if (depth != 0) {
        overflow_stack(depth - 1);
    }
    frame[1] = frame[0];
}
#endif

// The kernels of frames.c.

// Keeps its stream busy, so that whatever forgets to wait for the next kernel comes too early.
extern "C" __global__ void dawdle(long long ticks) {
    const long long start = clock64();
    while (clock64() - start < ticks) {
        __nanosleep(20000);
    }
}

extern "C" __global__ void draw(unsigned *pixels, unsigned count, unsigned frame) {
    for (unsigned index = threadIdx.x; index < count; index += blockDim.x) {
        pixels[index] = frame * count + index;
    }
}

extern "C" __global__ void inspect(const unsigned *pixels, unsigned count, unsigned frame,
                                   unsigned *wrong) {
    for (unsigned index = threadIdx.x; index < count; index += blockDim.x) {
        if (pixels[index] != frame * count + index) {
            atomicAdd(wrong, 1U);
        }
    }
}

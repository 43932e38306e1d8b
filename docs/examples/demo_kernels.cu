// The examples' kernels.

extern "C" __global__ void add(const float *x, const float *y, float *sum, unsigned count) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) {
        sum[index] = x[index] + y[index];
    }
}

// Trusts its index, so a wild one makes it fault.
extern "C" __global__ void mark(float *values, unsigned long long index) {
    values[index] = 1.0F;
}

// The benchmarks' kernels. These two do next to nothing, so that the launch is what is timed.

extern "C" __global__ void add_first(const float *x, const float *y, float *sum) {
    *sum = *x + *y;
}

extern "C" __global__ void touch(unsigned *block) {
    *block = 1;
}

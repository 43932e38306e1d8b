// Launches with <<<>>> and calls CUB on gpumem's buffers, over three streams and with no event.
#include <gpumem.hpp>
#include <gpumem_use.h>

#include <cub/device/device_reduce.cuh>

#include <iostream>

namespace {

constexpr int count = 1 << 20;
constexpr int threads = 256;
constexpr int blocks = count / threads;

__global__ void add(const int *x, const int *y, int *sum) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    sum[index] = x[index] + y[index];
}

void check_cuda(cudaError_t result) {
    if (result != cudaSuccess) {
        throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(result));
    }
}

using Ints = gpumem::Buffer<int>;

void add_in_cpp(const Ints &x, const Ints &y, const Ints &sum, const gpumem::Stream &stream) {
    add<<<blocks, threads, 0, stream.raw()>>>(x.reading(stream), y.reading(stream),
                                              sum.writing(stream));
    check_cuda(cudaGetLastError());
}

void double_in_c(gpumem_buffer_t x, gpumem_buffer_t sum, gpumem_stream_t stream, cudaStream_t raw) {
    gpumem_use_t uses[] = {{x, GPUMEM_ACCESS_READ}, {sum, GPUMEM_ACCESS_READ_WRITE}};
    const gpumem_status_t status = GPUMEM_USE(
        uses, stream,
        add<<<blocks, threads, 0, raw>>>((const int *)uses[0].address, (const int *)uses[0].address,
                                         (int *)uses[1].address));
    gpumem::check(status);
    check_cuda(cudaGetLastError());
}

int total_of(const Ints &values, const gpumem::Stream &stream) {
    std::size_t size = 0;
    check_cuda(cub::DeviceReduce::Sum(nullptr, size, static_cast<const int *>(nullptr),
                                      static_cast<int *>(nullptr), count));
    const gpumem::Buffer<char> scratch(values.context(), size);
    const Ints total(values.context(), 1);

    check_cuda(cub::DeviceReduce::Sum(scratch.writing(stream), size, values.reading(stream).get(),
                                      total.writing(stream).get(), count, stream.raw()));
    return total.to_vector()[0];
}

} // namespace

int main() try {
    const gpumem::Context context;
    const gpumem::Stream first(context), second(context), third(context);
    const Ints x(context, count), y(context, count), sum(context, count);
    for (int round = 1; round <= 20; ++round) {
        x.fill_async(round, third);
        y.fill_async(1, second);
        add_in_cpp(x, y, sum, first);
        double_in_c(sum.handle(), x.handle(), second.handle(), second.raw());
        const int total = total_of(x, third);
        if (const int expected = 2 * (round + 1) * count; total != expected) {
            std::cerr << "round " << round << " gave " << total << ", not " << expected << '\n';
            return 1;
        }
    }
    std::cout << "20 rounds gave the right totals\n";
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

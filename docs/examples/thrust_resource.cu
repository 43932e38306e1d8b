// Thrust on gpumem's memory resource, with a stream that is destroyed unannounced.
#include <gpumem_resource.hpp>

#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/system/cuda/execution_policy.h>

#include <iostream>

namespace {

using VectorAllocator = gpumem::ResourceAllocator<int, thrust::device_ptr>;
using Vector = thrust::device_vector<int, VectorAllocator>;
constexpr int count = 1 << 20;

void expect(const char *what, long long found, long long expected) {
    if (found != expected) {
        throw std::runtime_error(std::string(what) + " is " + std::to_string(found) + ", not " +
                                 std::to_string(expected));
    }
}

int sum_of_threes(const gpumem::Context &context, cudaStream_t stream) {
    const gpumem::MemoryResource resource(context);
    const Vector values(count, 3, VectorAllocator(resource));
    gpumem::ResourceAllocator<char> scratch(resource, stream);
    return thrust::reduce(thrust::cuda::par(scratch).on(stream), values.begin(), values.end());
}

} // namespace

int main() try {
    gpumem::ContextOptions options;
    options.limit_bytes = 64 << 20;
    gpumem::Context context(options);
    for (int round = 0; round < 3; ++round) {
        cudaStream_t stream = nullptr;
        expect("cudaStreamCreate's result", cudaStreamCreate(&stream), cudaSuccess);
        expect("the sum", sum_of_threes(context, stream), 3 * count);
        expect("cudaStreamDestroy's result", cudaStreamDestroy(stream), cudaSuccess);
    }
    expect("the sum on the per-thread stream", sum_of_threes(context, cudaStreamPerThread),
           3 * count);
    expect("the pool's share of the scratch", context.stats().peak_live_bytes > count * sizeof(int),
           true);

    try {
        const Vector too_large(32 * count, 0, VectorAllocator(gpumem::MemoryResource(context)));
        throw std::runtime_error("a vector went past the pool's limit");
    } catch (const std::bad_alloc &error) {
        std::cout << "bad_alloc: " << error.what() << '\n';
    }
    expect("the count of live blocks", context.stats().live_blocks, 0);
    context.close();
    std::cout << "the sums are right\n";
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

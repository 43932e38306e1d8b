// beside_runtime gpumem-first|runtime-first: shares a GPU with NVIDIA's CUDA runtime, which must
// carry on once gpumem's context is freed. Prints only what went wrong.
#include "gpumem.h"

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define EXPECT(condition) expect(condition, #condition)
#define EXPECT_OK(call) expect((call) == GPUMEM_SUCCESS, #call)
#define EXPECT_CUDA(call) expect((call) == cudaSuccess, #call)

namespace {

using Bytes = std::vector<unsigned char>;
constexpr std::size_t size = 4096;

void expect(bool holds, const char *condition) {
    if (!holds) {
        std::fprintf(stderr, "failed: %s\ngpumem: %s\nruntime: %s\n", condition,
                     gpumem_last_error_message(), cudaGetErrorName(cudaPeekAtLastError()));
        std::_Exit(1);
    }
}

void *runtime_memory_of(unsigned char byte, cudaStream_t stream) {
    void *memory = nullptr;
    EXPECT_CUDA(cudaMalloc(&memory, size));
    EXPECT_CUDA(cudaMemsetAsync(memory, byte, size, stream));
    EXPECT_CUDA(cudaStreamSynchronize(stream));
    return memory;
}

Bytes read_by_runtime(const void *memory) {
    Bytes bytes(size);
    EXPECT_CUDA(cudaMemcpy(bytes.data(), memory, size, cudaMemcpyDeviceToHost));
    return bytes;
}

// Each side reads the other's memory, which shows that they share one CUDA context.
void trade_bytes(gpumem_context_t context, void *theirs, unsigned char their_byte) {
    gpumem_buffer_t ours = nullptr;
    gpumem_buffer_t borrowed = nullptr;
    void *address = nullptr;
    EXPECT_OK(gpumem_buffer_alloc(context, size, nullptr, &ours));
    EXPECT_OK(gpumem_buffer_borrow(context, theirs, size, nullptr, &borrowed));
    EXPECT_OK(gpumem_buffer_copy_async(ours, borrowed, nullptr));
    EXPECT_OK(gpumem_buffer_get_address(ours, &address));
    EXPECT(read_by_runtime(address) == Bytes(size, their_byte));
    EXPECT_OK(gpumem_buffer_free(borrowed));
    EXPECT_OK(gpumem_buffer_free(ours));
}

} // namespace

int main(int argc, char **argv) {
    const std::string order = argc == 2 ? argv[1] : "";
    EXPECT(order == "gpumem-first" || order == "runtime-first");
    gpumem_context_t context = nullptr;
    if (order == "gpumem-first") {
        EXPECT_OK(gpumem_context_create(nullptr, &context));
    }
    cudaStream_t stream = nullptr;
    EXPECT_CUDA(cudaStreamCreate(&stream));
    void *const earlier = runtime_memory_of(7, stream);
    if (context == nullptr) {
        EXPECT_OK(gpumem_context_create(nullptr, &context));
    }
    trade_bytes(context, earlier, 7);
    EXPECT_OK(gpumem_context_free(context));

    void *const later = runtime_memory_of(9, stream);
    EXPECT(read_by_runtime(earlier) == Bytes(size, 7));
    EXPECT(read_by_runtime(later) == Bytes(size, 9));
    EXPECT_CUDA(cudaFree(earlier));
    EXPECT_CUDA(cudaFree(later));
    EXPECT_CUDA(cudaStreamDestroy(stream));
    EXPECT_CUDA(cudaDeviceSynchronize());
}

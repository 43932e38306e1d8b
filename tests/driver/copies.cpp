// Facts about strided and batched copies, and about copies from registered memory.
#include "harness.h"

#include <sys/mman.h>

#include <numeric>

#define NEEDS_BATCHES() SKIP_UNLESS(cu().cuMemcpyBatchAsync != nullptr, "needs a CUDA 13 driver")

namespace gpumem::driver_tests {
namespace {

// The first word of each row of a 2 x 2 x 2 cube of words, into four words with no gaps.
CUDA_MEMCPY3D column_copy(CUdeviceptr destination, CUdeviceptr cube) {
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the types are set below
    CUDA_MEMCPY3D box{};
    box.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    box.srcDevice = cube;
    box.srcPitch = 8;
    box.srcHeight = 2;
    box.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    box.dstDevice = destination;
    box.dstPitch = 4;
    box.dstHeight = 2;
    box.WidthInBytes = 4;
    box.Height = 2;
    box.Depth = 2;
    return box;
}

CUresult copy_column(CUdeviceptr destination, CUdeviceptr cube, CUstream stream) {
    const CUDA_MEMCPY3D box = column_copy(destination, cube);
    return cu().cuMemcpy3DAsync(&box, stream);
}

CUdeviceptr counting_words(Gpu &gpu, std::size_t count) {
    const CUdeviceptr pinned = gpu.pinned_words(count);
    std::iota(words_at(pinned), words_at(pinned) + count, 0U);
    return pinned;
}

Words host_words(CUdeviceptr address, std::size_t count) {
    return {words_at(address), words_at(address) + count};
}

CUmemcpyAttributes read_in(CUmemcpySrcAccessOrder order) {
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = order;
    return attributes;
}

struct CopyBatch {
    std::vector<CUdeviceptr> destinations;
    std::vector<CUdeviceptr> sources;
    std::vector<std::size_t> sizes;
    std::vector<CUmemcpyAttributes> attributes{read_in(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)};
    std::vector<std::size_t> firsts{0};

    CUresult queue(CUstream stream) {
        return cu().cuMemcpyBatchAsync(destinations.data(), sources.data(), sizes.data(),
                                       sizes.size(), attributes.data(), firsts.data(),
                                       attributes.size(), stream);
    }
};

} // namespace

TEST_CASE("a strided copy moves a box between offsets and leaves the gaps alone", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the types are set below
    CUDA_MEMCPY3D box{};
    box.srcMemoryType = CU_MEMORYTYPE_HOST;
    box.srcHost = words_at(counting_words(gpu, 64));
    box.srcXInBytes = 8;
    box.srcY = 1;
    box.srcZ = 2;
    box.srcPitch = 16;
    box.srcHeight = 4;
    box.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    box.dstDevice = gpu.device_words(18, 1);
    box.dstXInBytes = 4;
    box.dstY = 1;
    box.dstPitch = 12;
    box.dstHeight = 3;
    box.WidthInBytes = 8;
    box.Height = 2;
    box.Depth = 2;
    STEP(cu().cuMemcpy3DAsync(&box, stream));
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read(box.dstDevice, 18) ==
          Words{1, 1, 1, 1, 38, 39, 1, 42, 43, 1, 1, 1, 1, 54, 55, 1, 58, 59});
}

TEST_CASE("a strided copy needs pitches and heights that hold its box", "[facts]") {
    Gpu gpu;
    const CUDA_MEMCPY3D valid = column_copy(gpu.device_words(4), gpu.device_words(8));
    const auto with = [&](std::size_t CUDA_MEMCPY3D::*field, std::size_t value, std::size_t depth) {
        CUDA_MEMCPY3D box = valid;
        box.Depth = depth;
        box.*field = value;
        return cu().cuMemcpy3DAsync(&box, nullptr);
    };
    int max_pitch = 0;
    STEP(cu().cuDeviceGetAttribute(&max_pitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH, 0));
    constexpr CUresult refused = CUDA_ERROR_INVALID_VALUE;
    CHECK(with(&CUDA_MEMCPY3D::srcPitch, 3, 2) == refused);
    CHECK(with(&CUDA_MEMCPY3D::dstPitch, 3, 2) == refused);
    CHECK(with(&CUDA_MEMCPY3D::srcXInBytes, 5, 1) == refused);
    CHECK(with(&CUDA_MEMCPY3D::srcHeight, 1, 2) == refused);
    CHECK(with(&CUDA_MEMCPY3D::dstHeight, 1, 2) == refused);
    CHECK(with(&CUDA_MEMCPY3D::Depth, 3, 2) == refused);
    SUCCEEDS(with(&CUDA_MEMCPY3D::srcHeight, 0, 1));
    SUCCEEDS(with(&CUDA_MEMCPY3D::dstHeight, 0, 1));
    SUCCEEDS(with(&CUDA_MEMCPY3D::WidthInBytes, 0, 2));

    // Both rows are inside the allocation, so only the pitch can be at fault.
    const auto longest = static_cast<std::size_t>(max_pitch);
    CUDA_MEMCPY3D box = valid;
    STEP(cu().cuMemAlloc(&box.srcDevice, longest + page));
    gpu.at_end([=] { cu().cuMemFree(box.srcDevice); });
    box.Depth = 1;
    box.srcPitch = longest;
    SUCCEEDS(cu().cuMemcpy3DAsync(&box, nullptr));
    if (on_simulator()) {
        // cuda.h forbids it, though a GPU can let it pass.
        box.srcPitch = longest + 1;
        CHECK(cu().cuMemcpy3DAsync(&box, nullptr) == refused);
    }
}

TEST_CASE("a strided copy takes a pageable source at once", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr device = gpu.device_words(4);
    Words cube{0, 1, 2, 3, 4, 5, 6, 7};
    STEP(launch(gpu.kernel("spin"), stream, 5 * millisecond));
    STEP(copy_column(device, address_of(cube.data()), stream));
    std::fill(cube.begin(), cube.end(), 9U);
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read(device, 4) == Words{0, 2, 4, 6});
}

TEST_CASE("a strided copy to pageable memory or within the host ends in its call", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr device = gpu.device_words(8, 7);
    const CUdeviceptr cube = counting_words(gpu, 8);
    const CUdeviceptr pinned = gpu.pinned_words(4);
    Words pageable(4);
    STEP(launch(gpu.kernel("spin"), stream, 5 * millisecond));
    STEP(copy_column(address_of(pageable.data()), device, stream));
    CHECK(pageable == Words(4, 7));
    STEP(launch(gpu.kernel("spin"), stream, 5 * millisecond));
    STEP(copy_column(pinned, cube, stream));
    CHECK(host_words(pinned, 4) == Words{0, 2, 4, 6});
}

TEST_CASE("a captured strided copy reads its source at each replay", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr device = gpu.device_words(4);
    const CUdeviceptr cube = counting_words(gpu, 8);
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    STEP(cu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    SUCCEEDS(copy_column(device, cube, stream));
    STEP(cu().cuStreamEndCapture(stream, &graph));
    STEP(cu().cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(gpu.read(device, 4) == Words(4, 0));
    for (const unsigned value : {10U, 20U}) {
        words_at(cube)[6] = value;
        STEP(cu().cuGraphLaunch(executable, stream));
        STEP(cu().cuStreamSynchronize(stream));
        CHECK(gpu.read(device, 4) == Words{0, 2, 4, value});
    }
    SUCCEEDS(cu().cuGraphExecDestroy(executable));
    SUCCEEDS(cu().cuGraphDestroy(graph));
}

TEST_CASE("the simulator refuses a strided copy that it would have to guess at", "[simulator]") {
    NEEDS_SIMULATOR();
    Gpu gpu;
    const CUDA_MEMCPY3D valid = column_copy(gpu.device_words(4), gpu.device_words(8));
    const auto refuses = [&](void (*change)(CUDA_MEMCPY3D &)) {
        CUDA_MEMCPY3D box = valid;
        change(box);
        return cu().cuMemcpy3DAsync(&box, nullptr) == CUDA_ERROR_INVALID_VALUE;
    };
    CHECK_FALSE(refuses([](auto &) {}));
    CHECK(refuses([](auto &box) { box.srcPitch = 0; }));
    CHECK(refuses([](auto &box) { box.dstHeight = 0; }));
    CHECK(refuses([](auto &box) { box.srcLOD = 1; }));
    CHECK(refuses([](auto &box) { box.srcZ = std::size_t{1} << 63; }));
    CHECK(refuses([](auto &box) { box.srcMemoryType = CU_MEMORYTYPE_ARRAY; }));
    CHECK(refuses([](auto &box) {
        box.srcMemoryType = CU_MEMORYTYPE_HOST;
        box.srcHost = words_at(box.srcDevice);
    }));
    CHECK(cu().cuMemcpy3DAsync(nullptr, nullptr) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("a batch runs in stream order, and reads each source when it was told to", "[facts]") {
    NEEDS_BATCHES();
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr source = gpu.device_words(2, 1);
    const CUdeviceptr device = gpu.device_words(4);
    const CUdeviceptr pinned = gpu.pinned_words(1);
    unsigned fleeting = 5;
    CopyBatch batch{{device, pinned, device + 12},
                    {source, source + 4, address_of(&fleeting)},
                    {8, 4, 4},
                    {read_in(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM),
                     read_in(CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL)},
                    {0, 2}};
    STEP(launch(gpu.kernel("spin"), stream, 5 * millisecond));
    STEP(launch(gpu.kernel("increment_words"), stream, source, 2U));
    STEP(batch.queue(stream));
    fleeting = 0;
    STEP(launch(gpu.kernel("increment_words"), stream, device, 4U));
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read(device, 4) == Words{3, 3, 1, 6});
    CHECK(*words_at(pinned) == 2);
}

TEST_CASE("a batch needs attributes for each copy, and a stream that is not legacy", "[facts]") {
    NEEDS_BATCHES();
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr words = gpu.device_words(4);
    CopyBatch batch{{words, words + 4}, {words + 8, words + 12}, {4, 4}};
    SUCCEEDS(batch.queue(stream));
    CHECK(batch.queue(nullptr) == CUDA_ERROR_INVALID_VALUE);
    CHECK(batch.queue(CU_STREAM_LEGACY) == CUDA_ERROR_INVALID_VALUE);

    using Firsts = std::vector<std::size_t>;
    for (const Firsts &firsts : {Firsts{1}, Firsts{0, 0}, Firsts{0, 2}, Firsts{0, 1, 2}}) {
        CAPTURE(firsts);
        batch.firsts = firsts;
        batch.attributes.assign(firsts.size(), read_in(CU_MEMCPY_SRC_ACCESS_ORDER_STREAM));
        CHECK(batch.queue(stream) == CUDA_ERROR_INVALID_VALUE);
    }
    batch.firsts = {0};
    batch.attributes = {read_in(CU_MEMCPY_SRC_ACCESS_ORDER_INVALID)};
    CHECK(batch.queue(stream) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("a batch cannot be captured", "[facts]") {
    NEEDS_BATCHES();
    Gpu gpu;
    CUstream stream = gpu.stream();
    CopyBatch batch{{gpu.device_words(1)}, {gpu.device_words(1)}, {4}};
    CUgraph graph = nullptr;
    STEP(cu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(batch.queue(stream) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    STEP(cu().cuStreamEndCapture(stream, &graph));
    SUCCEEDS(cu().cuGraphDestroy(graph));
}

TEST_CASE("a simulated batch runs late and last first, or not at all", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr words = gpu.device_words(2, 1);
    unsigned pageable = 2;
    CopyBatch chain{{words, words + 4}, {address_of(&pageable), words}, {4, 4}};
    STEP(chain.queue(stream));
    pageable = 3;
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read(words, 2) == Words{3, 1});

    pageable = 4;
    for (const std::size_t size : {0U, 8U}) {
        chain.sizes[1] = size;
        CHECK(chain.queue(stream) == CUDA_ERROR_INVALID_VALUE);
    }
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read(words, 2) == Words{3, 1});
}

TEST_CASE("registered memory is read in stream order, and unregistering waits", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr device = gpu.device_words(1);
    Words host(2, 1);
    const CUdeviceptr address = address_of(host.data());
    STEP(cu().cuMemHostRegister(host.data(), 8, CU_MEMHOSTREGISTER_PORTABLE));
    const Gate gate(gpu, stream);
    SUCCEEDS(cu().cuMemcpyAsync(device, address, 4, stream));
    SUCCEEDS(cu().cuMemcpyAsync(address + 4, device, 4, stream));
    host[0] = 2;
    gate.open();
    SUCCEEDS(cu().cuMemHostUnregister(host.data()));
    CHECK(host == Words{2, 2});
}

TEST_CASE("registering refuses any overlap, and pages without the rights it needs", "[facts]") {
    Gpu gpu;
    void *pages =
        mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    gpu.at_end([=] { munmap(pages, 3 * page); });
    const auto at = [&](std::size_t offset) { return words_at(address_of(pages) + offset); };

    constexpr CUresult taken = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    STEP(cu().cuMemHostRegister(at(page), page, 0));
    CHECK(cu().cuMemHostRegister(at(page), page, 0) == taken);
    CHECK(cu().cuMemHostRegister(at(0), page + 4, 0) == taken);
    CHECK(cu().cuMemHostRegister(at(2 * page - 4), page, 0) == taken);
    CHECK(cu().cuMemHostRegister(at(0), 3 * page, 0) == taken);
    CHECK(cu().cuMemHostUnregister(at(page + 4)) != CUDA_SUCCESS);
    SUCCEEDS(cu().cuMemHostUnregister(at(page)));

    CHECK(cu().cuMemHostRegister(pages, 0, 0) == CUDA_ERROR_INVALID_VALUE);
    REQUIRE(mprotect(at(page), page, PROT_READ) == 0);
    CHECK(cu().cuMemHostRegister(pages, 2 * page, 0) != CUDA_SUCCESS);
    int can_read_only = 0;
    STEP(cu().cuDeviceGetAttribute(&can_read_only,
                                   CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 0));
    SKIP_UNLESS(can_read_only != 0, "needs read-only registration");
    STEP(cu().cuMemHostRegister(at(page), page, CU_MEMHOSTREGISTER_READ_ONLY));
    SUCCEEDS(cu().cuMemHostUnregister(at(page)));
}

TEST_CASE("a device can lack registration, or only its read-only form", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    const Gpu gpu;
    unsigned word = 0;
    REQUIRE(CONTROL(set_attribute)(0, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 0) ==
            0);
    CHECK(cu().cuMemHostRegister(&word, 4, CU_MEMHOSTREGISTER_READ_ONLY) ==
          CUDA_ERROR_NOT_SUPPORTED);
    REQUIRE(CONTROL(set_attribute)(0, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 0) == 0);
    CHECK(cu().cuMemHostRegister(&word, 4, 0) == CUDA_ERROR_NOT_SUPPORTED);
}

} // namespace gpumem::driver_tests

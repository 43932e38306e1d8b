// Peer access. What needs two devices is checked on the simulator alone.
#include "harness.h"

namespace gpumem::driver_tests {
namespace {

constexpr CUmemLocation on_second_device{CU_MEM_LOCATION_TYPE_DEVICE, 1};

gpumem_sim_options_t two_devices() {
    gpumem_sim_options_t options{};
    options.device_count = 2;
    return options;
}

// Device 1 is current, with one word of its own. Device 0 has a word of each kind.
struct TwoDevices {
    TwoDevices() {
        gpu.fill(mapped, 1, 2);
        STEP(cu().cuCtxCreate(&second, 0, 1));
        STEP(cu().cuMemAlloc(&own, 4));
    }

    unsigned own_word() const {
        unsigned word = 0;
        STEP(cu().cuMemcpyDtoH(&word, own, 4));
        return word;
    }

    FreshSimulator fresh{two_devices()};
    Gpu gpu;
    CUdeviceptr allocated = gpu.device_words(1, 1);
    CUdeviceptr mapped = gpu.mapped_page().address;
    CUcontext second = nullptr;
    CUdeviceptr own = 0;
};

int can_access(CUdevice device, CUdevice peer) {
    int answer = -1;
    SUCCEEDS(cu().cuDeviceCanAccessPeer(&answer, device, peer));
    return answer;
}

} // namespace

TEST_CASE("a device is not its own peer, but can make a peer copy to itself", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CHECK(can_access(0, 0) == 0);
    CHECK(cu().cuCtxEnablePeerAccess(gpu.context(), 0) != CUDA_SUCCESS);

    const CUdeviceptr source = gpu.device_words(1, 4);
    const CUdeviceptr mapped = gpu.mapped_page().address;
    STEP(cu().cuMemcpyPeerAsync(mapped, gpu.context(), source, gpu.context(), 4, stream));
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read_word(mapped) == 4);
}

TEST_CASE("another device's mapping needs access, except for a peer copy", "[simulator]") {
    NEEDS_SIMULATOR();
    TwoDevices both;
    STEP(cu().cuCtxEnablePeerAccess(both.gpu.context(), 0)); // does nothing for mappings
    CHECK(cu().cuMemcpyAsync(both.own, both.mapped, 4, nullptr) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemcpyAsync(both.mapped, both.own, 4, nullptr) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemsetD32Async(both.mapped, 3, 1, nullptr) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemcpyPeerAsync(both.own, both.second, both.mapped, both.second, 4, nullptr) ==
          CUDA_ERROR_INVALID_VALUE);
    STEP(
        cu().cuMemcpyPeerAsync(both.own, both.second, both.mapped, both.gpu.context(), 4, nullptr));
    CHECK(both.own_word() == 2);

    STEP(set_access(both.mapped, page, on_second_device));
    STEP(cu().cuMemsetD32Async(both.mapped, 3, 1, nullptr));
    STEP(cu().cuMemcpyAsync(both.own, both.mapped, 4, nullptr));
    CHECK(both.own_word() == 3);
}

TEST_CASE("another device's allocation can be copied, but a fill needs access", "[simulator]") {
    NEEDS_SIMULATOR();
    TwoDevices both;
    STEP(cu().cuMemcpyAsync(both.own, both.allocated, 4, nullptr));
    CHECK(both.own_word() == 1);
    CHECK(cu().cuMemsetD32Async(both.allocated, 3, 1, nullptr) == CUDA_ERROR_INVALID_VALUE);

    STEP(cu().cuCtxEnablePeerAccess(both.gpu.context(), 0));
    CHECK(cu().cuCtxEnablePeerAccess(both.gpu.context(), 0) ==
          CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    STEP(cu().cuMemsetD32Async(both.allocated, 3, 1, nullptr));
    STEP(cu().cuMemcpyAsync(both.own, both.allocated, 4, nullptr));
    CHECK(both.own_word() == 3);

    // Access goes one way, and ends with the context that had it.
    STEP(cu().cuCtxSetCurrent(both.gpu.context()));
    CHECK(cu().cuMemsetD32Async(both.own, 3, 1, nullptr) == CUDA_ERROR_INVALID_VALUE);
    STEP(cu().cuCtxDestroy(both.second));
    STEP(cu().cuCtxCreate(&both.second, 0, 1));
    CHECK(cu().cuMemsetD32Async(both.allocated, 3, 1, nullptr) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE("with the peer path cut, access is refused and a peer copy still works", "[simulator]") {
    NEEDS_SIMULATOR();
    TwoDevices both;
    CHECK(can_access(1, 0) == 1);
    CHECK(CONTROL(set_peer_path)(0, 0, 0) == -1);
    CHECK(CONTROL(set_peer_path)(0, 2, 0) == -1);
    REQUIRE(CONTROL(set_peer_path)(0, 1, 0) == 0);
    CHECK(can_access(0, 1) == 0);
    CHECK(can_access(1, 0) == 0);
    CHECK(cu().cuCtxEnablePeerAccess(both.gpu.context(), 0) == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    CHECK(set_access(both.mapped, page, on_second_device) == CUDA_ERROR_INVALID_DEVICE);
    STEP(
        cu().cuMemcpyPeerAsync(both.own, both.second, both.mapped, both.gpu.context(), 4, nullptr));
    CHECK(both.own_word() == 2);

    const FreshSimulator again(two_devices());
    CHECK(can_access(1, 0) == 1);
}

} // namespace gpumem::driver_tests

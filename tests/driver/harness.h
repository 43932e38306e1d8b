// The driver that GPUMEM_DRIVER names, opened without gpumem, and a fixture for using it.
#pragma once

#include "gpumem_sim.h"
#include "sim/api.h"
#include "support/catch.h"
#include "support/process.h"
#include "support/simulator.h"

#include <array>
#include <functional>
#include <thread>

// A step that the rest of the test cannot do without, and a fact that it can.
#define STEP(...) REQUIRE((__VA_ARGS__) == CUDA_SUCCESS)
#define SUCCEEDS(...) CHECK((__VA_ARGS__) == CUDA_SUCCESS)

// A function of gpumem_sim.h.
#define CONTROL(name) reinterpret_cast<decltype(&gpumem_sim_##name)>(exported("gpumem_sim_" #name))

namespace gpumem::driver_tests {

using testing::isolated;
using testing::on_simulator;
using testing::Words;

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t gibibyte = std::size_t{1} << 30;
constexpr std::size_t page = 2 * mebibyte;
constexpr unsigned long long millisecond = 1'000'000;

constexpr CUmemLocation on_device{CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemLocation on_host{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};

struct Driver {
#define GPUMEM_DECLARE(name, version, replaced) PFN_##name##_v##version name;
    GPUMEM_SIM_ENTRY_POINTS(GPUMEM_DECLARE)
#undef GPUMEM_DECLARE
};

// None of these calls cuInit.
void *exported(const char *name);
void *entry_point(const char *name, int version);
const Driver &cu();

CUdeviceptr address_of(const void *pointer);
unsigned *words_at(CUdeviceptr address);
CUmemAllocationProp properties_for(CUmemLocation location);
CUresult set_access(CUdeviceptr address, std::size_t size, CUmemLocation location,
                    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
std::string kernel_image();

template <typename... Arguments>
CUresult launch(CUfunction function, CUstream stream, Arguments... arguments) {
    std::array<void *, sizeof...(arguments) + 1> pointers{&arguments...};
    return cu().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, pointers.data(), nullptr);
}

// Catch2's assertions must stay on the test's own thread.
CUresult on_new_thread(const std::function<CUresult()> &call);

// Repeats a query until it is no longer NOT_READY.
CUresult poll_to_end(const std::function<CUresult()> &query);

struct Mapping {
    CUdeviceptr address = 0;
    CUmemGenericAllocationHandle handle = 0;
};

// Makes device 0's primary context current. What it hands out is released at the end, unless the
// test has broken the context.
class Gpu {
public:
    Gpu();
    Gpu(const Gpu &) = delete;
    Gpu &operator=(const Gpu &) = delete;
    ~Gpu();

    CUcontext context() const { return context_; }
    CUfunction kernel(const char *name) const;

    CUstream stream(unsigned flags = CU_STREAM_NON_BLOCKING);
    CUevent event(unsigned flags = CU_EVENT_DISABLE_TIMING);
    CUevent record(CUstream stream);
    CUdeviceptr device_words(std::size_t count, unsigned value = 0);
    CUdeviceptr pinned_words(std::size_t count, unsigned value = 0);
    CUdeviceptr managed(std::size_t size);
    CUdeviceptr reserve(std::size_t size);
    CUmemGenericAllocationHandle create(std::size_t size, CUmemLocation location = on_device);
    void map(CUdeviceptr address, std::size_t size, CUmemGenericAllocationHandle handle);
    Mapping mapped_page(); // with access for the device

    // These use a non-blocking stream of their own, and wait for nothing else.
    Words read(CUdeviceptr address, std::size_t count);
    unsigned read_word(CUdeviceptr address) { return read(address, 1)[0]; }
    void fill(CUdeviceptr address, std::size_t count, unsigned value);

    void at_end(std::function<void()> release) { releases_.push_back(std::move(release)); }

private:
    CUcontext context_ = nullptr;
    CUstream own_stream_ = nullptr;
    std::vector<std::function<void()>> releases_;
};

// A kernel that holds up its stream until the host opens the gate, or a time limit has passed.
// A GPU may wait for it in an allocation, so make everything else first.
class Gate {
public:
    Gate(Gpu &gpu, CUstream stream);
    Gate(const Gate &) = delete;
    Gate &operator=(const Gate &) = delete;
    ~Gate() { open(); }

    void open() const;
    bool gave_up() const;

private:
    CUdeviceptr flags_;
};

// Resets the simulator now and at the end.
class FreshSimulator {
public:
    explicit FreshSimulator(gpumem_sim_options_t options = {});
    FreshSimulator(const FreshSimulator &) = delete;
    FreshSimulator &operator=(const FreshSimulator &) = delete;
    ~FreshSimulator();
};

gpumem_sim_counts_t counts(int device = -1);

} // namespace gpumem::driver_tests

// What the simulator reports where a GPU's behaviour would be undefined, and what it refuses.
#include "harness.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace gpumem::driver_tests {
namespace {

// What waiting for the work that `queue_work` queued gives, on a fresh simulator.
CUresult outcome_of(const std::function<void(Gpu &)> &queue_work) {
    const FreshSimulator fresh;
    Gpu gpu;
    queue_work(gpu);
    return cu().cuCtxSynchronize();
}

struct Refusal {
    CUresult result;
    std::string log;
};

Refusal try_to_load(const void *image) {
    std::array<char, 512> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void *, 2> values{log.data(), words_at(log.size())};
    CUmodule loaded = nullptr;
    const CUresult result =
        cu().cuModuleLoadDataEx(&loaded, image, 2, options.data(), values.data());
    return {result, log.data()};
}

void *map_host_pages(std::size_t size, int protection) {
    void *pages = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    return pages;
}

} // namespace

TEST_CASE("a kernel's illegal accesses become faults, time after time", "[simulator]") {
    NEEDS_SIMULATOR();
    const auto writing_to = [](const std::function<CUdeviceptr(Gpu &)> &choose) {
        return outcome_of(
            [&](Gpu &gpu) { STEP(launch(gpu.kernel("write_to_address"), nullptr, choose(gpu))); });
    };
    constexpr CUresult fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    CHECK(writing_to([](Gpu &) { return 0; }) == fault);
    CHECK(writing_to([](Gpu &) { return 0xDEAD'BEEF'DEAD'BEE0; }) == fault);
    CHECK(writing_to([](Gpu &gpu) { return gpu.reserve(page); }) == fault);
    CHECK(writing_to([](Gpu &gpu) { return gpu.pinned_words(page / 4) + page; }) == fault);
    CHECK(writing_to([](Gpu &gpu) {
              const CUdeviceptr address = gpu.device_words(1);
              STEP(cu().cuMemFree(address));
              return address;
          }) == fault);
    CHECK(writing_to([](Gpu &gpu) {
              const CUdeviceptr address = gpu.mapped_page().address;
              STEP(set_access(address, page, on_device, CU_MEM_ACCESS_FLAGS_PROT_READ));
              return address;
          }) == fault);
    CHECK(outcome_of([](Gpu &gpu) {
              STEP(launch(gpu.kernel("overflow_stack"), nullptr, ~0ULL));
          }) == fault);
    SUCCEEDS(writing_to([](Gpu &gpu) { return gpu.device_words(1); }));
}

TEST_CASE("queued work faults if its pages are unmapped or were not accessible", "[simulator]") {
    NEEDS_SIMULATOR();
    constexpr CUresult fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    CHECK(outcome_of([](Gpu &gpu) {
              const CUdeviceptr address = gpu.mapped_page().address;
              STEP(launch(gpu.kernel("write_to_address"), nullptr, address));
              STEP(cu().cuMemUnmap(address, page));
          }) == fault);
    CHECK(outcome_of([](Gpu &gpu) {
              const CUdeviceptr address = gpu.mapped_page().address;
              STEP(cu().cuMemcpyAsync(gpu.device_words(1), address, 4, nullptr));
              STEP(cu().cuMemUnmap(address, page));
              gpu.map(address, page, gpu.create(page));
              STEP(set_access(address, page, on_device));
          }) == fault);
    CHECK(outcome_of([](Gpu &gpu) {
              const CUdeviceptr address = gpu.reserve(page);
              gpu.map(address, page, gpu.create(page));
              STEP(cu().cuMemsetD8Async(address, 1, 1, nullptr));
              STEP(set_access(address, page, on_device));
          }) == fault);
}

TEST_CASE("the program's own crashes reach its handler while a kernel runs", "[simulator]") {
    NEEDS_SIMULATOR();
    isolated([] {
        static void *const locked = map_host_pages(4096, PROT_NONE);
        struct sigaction unlock {};
        unlock.sa_handler = [](int) { mprotect(locked, 4096, PROT_READ | PROT_WRITE); };
        sigaction(SIGSEGV, &unlock, nullptr);
        const auto is_installed = [&] {
            struct sigaction now {};
            sigaction(SIGSEGV, nullptr, &now);
            return now.sa_handler == unlock.sa_handler;
        };

        Gpu gpu;
        CUstream stream = gpu.stream();
        const Gate gate(gpu, stream);
        CONTROL(start_work)(0);
        while (is_installed()) {
            std::this_thread::yield();
        }
        *static_cast<volatile char *>(locked) = 1;
        gate.open();
        SUCCEEDS(cu().cuStreamSynchronize(stream));
        CHECK(is_installed());
    });
}

TEST_CASE("a crash with no handler still ends the process while a kernel runs", "[simulator]") {
    NEEDS_SIMULATOR();
    isolated([] {
        std::signal(SIGSEGV, SIG_DFL);
        void *locked = map_host_pages(4096, PROT_NONE);
        Gpu gpu;
        const Gate gate(gpu, gpu.stream());
        CONTROL(start_work)(0);
        struct sigaction now {};
        while (sigaction(SIGSEGV, nullptr, &now) == 0 && now.sa_handler == SIG_DFL) {
            std::this_thread::yield();
        }

        const pid_t child = fork(); // it inherits the simulator's handler
        if (child == 0) {
            prctl(PR_SET_DUMPABLE, 0);
            *static_cast<volatile char *>(locked) = 1;
            _exit(0);
        }
        int status = 0;
        REQUIRE(waitpid(child, &status, 0) == child);
        CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV));
    });
}

TEST_CASE("a destroyed stream is refused until a new one takes its address", "[simulator]") {
    NEEDS_SIMULATOR();
    Gpu gpu;
    CUstream earlier = nullptr;
    CUstream later = nullptr;
    STEP(cu().cuStreamCreate(&earlier, 0));
    STEP(cu().cuStreamCreate(&later, 0));
    STEP(cu().cuStreamDestroy(earlier));
    STEP(cu().cuStreamDestroy(later));
    CHECK(gpu.stream() == later);
    CHECK(cu().cuStreamQuery(earlier) == CUDA_ERROR_INVALID_HANDLE);
    CHECK(gpu.stream() == earlier);
    SUCCEEDS(cu().cuStreamQuery(earlier));
}

TEST_CASE("destroyed and made-up handles give errors", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUevent event = gpu.event();
    CUfunction function = gpu.kernel("nothing");
    const CUmemGenericAllocationHandle pages = gpu.create(page);
    constexpr CUresult stale = CUDA_ERROR_INVALID_HANDLE;

    STEP(cu().cuEventDestroy(event));
    STEP(cu().cuStreamDestroy(stream));
    STEP(cu().cuMemRelease(pages));
    CHECK(cu().cuStreamDestroy(stream) == stale);
    CHECK(launch(function, stream) == stale);
    CHECK(cu().cuStreamDestroy(CU_STREAM_LEGACY) == stale);
    CHECK(cu().cuEventQuery(event) == stale);
    CHECK(cu().cuEventQuery(reinterpret_cast<CUevent>(gpu.stream())) == stale);
    CHECK(cu().cuMemRelease(pages) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuCtxPushCurrent(reinterpret_cast<CUcontext>(event)) == CUDA_ERROR_INVALID_CONTEXT);

    stream = gpu.stream();
    CUcontext context = nullptr;
    STEP(cu().cuDevicePrimaryCtxReset(0));
    STEP(cu().cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cu().cuStreamQuery(stream) == stale);
    CHECK(launch(function, nullptr) == stale);
}

TEST_CASE("a module that the simulator cannot run is refused with the reason", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    const Gpu gpu;
    const auto check = [](const char *file, CUresult code, const char *phrase) {
        const Refusal refusal =
            try_to_load(testing::read_file(testing::beside_executable(file)).c_str());
        INFO(refusal.log);
        CHECK(refusal.result == code);
        CHECK(testing::mentions(refusal.log, phrase));
        CHECK(testing::mentions(refusal.log, "gpumem_sim_kernel.h"));
    };
    check("driver_kernels.ptx", CUDA_ERROR_INVALID_PTX, "it is PTX");
    check("../api/test_kernels.cubin", CUDA_ERROR_NO_BINARY_FOR_GPU, "it is a cubin");
    check("../api/test_kernels.fatbin", CUDA_ERROR_NO_BINARY_FOR_GPU, "it is a fatbin");
    check("../api/placeholder_driver.so", CUDA_ERROR_INVALID_IMAGE, "some other");
    CHECK(testing::mentions(try_to_load("").log, "unknown"));
    CHECK(counts().modules == 1);
}

TEST_CASE("a module that is cut short is refused, whatever lies behind it", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    const Gpu gpu;
    const std::string image = kernel_image();
    auto *copy = static_cast<char *>(map_host_pages(2 * image.size(), PROT_READ | PROT_WRITE));
    image.copy(copy, 4096);
    CHECK(testing::mentions(try_to_load(copy).log, "cut short"));
    mprotect(copy + 4096, image.size(), PROT_NONE);
    CHECK(testing::mentions(try_to_load(copy).log, "cut short"));
    munmap(copy, 2 * image.size());
}

} // namespace gpumem::driver_tests

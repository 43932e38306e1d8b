// Cooperative and cluster launches, and the raw handles of modules and kernels. Kernels that rely
// on those attributes need a GPU, and are in tests/project/group_kernels.cu.
#include "framework.h"

using namespace gpumem::testing;

namespace {

struct Incrementer : Workspace {
    gpumem_status_t run(std::uint32_t flags, std::uint32_t blocks, std::uint32_t cluster) const {
        auto options = sized<gpumem_launch_options_t>();
        options.flags = flags;
        options.grid[0] = blocks;
        options.cluster[0] = cluster;
        options.shared_bytes = 50 * KiB;
        const std::uint32_t count = default_size / 4;
        const Arguments arguments{writes(words), value(count)};
        return gpumem_kernel_launch(kernel("increment_words"), &options, arguments.data(), 2);
    }

    const Buffer words = filled(0);
};

} // namespace

TEST_CASE("a cooperative launch runs, unless its grid does not fit at once") {
    const Incrementer work;
    CHECK_OK(work.run(GPUMEM_LAUNCH_COOPERATIVE, 4, 0));
    CHECK_ERROR(work.run(GPUMEM_LAUNCH_COOPERATIVE, 1 << 20, 0), GPUMEM_ERROR_INVALID_ARGUMENT,
                "all running at once");
    CHECK(runs(work.words) == Words{1});
}

TEST_CASE("a launch in clusters runs, unless they are too large or do not divide the grid") {
    SKIP_UNLESS(device_info().compute_major >= 9, "needs compute capability 9.0");
    const Incrementer work;
    CHECK_OK(work.run(0, 4, 2));
    CHECK_ERROR(work.run(0, 3, 2), GPUMEM_ERROR_INVALID_ARGUMENT, "clusters of 2x1x1");
    CHECK_ERROR(work.run(0, 64, 64), GPUMEM_ERROR_INVALID_ARGUMENT, "clusters of 64x1x1");
    CHECK(runs(work.words) == Words{1});
}

TEST_CASE("a device or a driver that lacks an attribute says so, and still launches without") {
    NEEDS_SIMULATOR();
    for (const bool lacks_symbol : {false, true}) {
        isolated([&] {
            if (lacks_symbol) {
                setenv("GPUMEM_SIM_HIDE", "cuLaunchKernelEx", 1);
            }
            const Incrementer work;
            if (!lacks_symbol) {
                const auto set = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
                    driver_symbol("gpumem_sim_set_attribute"));
                REQUIRE(set(0, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 0) == 0);
                REQUIRE(set(0, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 0) == 0);
            }
            CHECK_ERROR(work.run(GPUMEM_LAUNCH_COOPERATIVE, 2, 0), GPUMEM_ERROR_UNSUPPORTED,
                        "cooperative");
            CHECK_ERROR(work.run(0, 2, 2), GPUMEM_ERROR_UNSUPPORTED, "clusters");
            CHECK_OK(work.run(0, 2, 0));
            CHECK(runs(work.words) == Words{1});
        });
    }
}

TEST_CASE("the driver takes the raw handles of a module and a kernel") {
    const Workspace work;
    const PrimaryContext current;
    auto module = sized<gpumem_module_info_t>();
    auto kernel = sized<gpumem_kernel_info_t>();
    REQUIRE_OK(gpumem_module_get_info(work.module, &module));
    REQUIRE_OK(gpumem_kernel_get_info(work.kernel("increment_words"), &kernel));
    CUfunction found = nullptr;
    REQUIRE_CUDA(
        cuda().cuModuleGetFunction(&found, static_cast<CUmodule>(module.raw), "increment_words"));

    const Buffer words = work.filled(0);
    void *address = address_of(words);
    std::uint32_t count = Workspace::default_size / 4;
    std::array<void *, 2> parameters{&address, &count};
    for (CUfunction function : {found, static_cast<CUfunction>(kernel.raw)}) {
        REQUIRE_CUDA(cuda().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr,
                                           parameters.data(), nullptr));
    }
    REQUIRE_CUDA(cuda().cuStreamSynchronize(nullptr));
    CHECK(runs(words) == Words{2});
}

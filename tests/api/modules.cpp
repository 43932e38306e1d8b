// Modules, their globals, and launches.
#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

using namespace gpumem::testing;

namespace {

constexpr gpumem_status_t bad_argument = GPUMEM_ERROR_INVALID_ARGUMENT;

std::vector<std::string> module_files() {
    if (on_simulator()) {
        return {module_path()};
    }
    std::vector<std::string> paths{beside_executable("test_kernels.ptx"),
                                   beside_executable("test_kernels.fatbin")};
    if (module_path().ends_with(".cubin")) {
        paths.push_back(module_path());
    } else {
        report_skip("the cubin is for another kind of GPU");
    }
    return paths;
}

// From a block of exactly the image's size, which is wiped afterwards.
gpumem_status_t load(gpumem_context_t context, const std::string &image, Module &module) {
    Bytes copy(image.begin(), image.end());
    const gpumem_status_t status =
        gpumem_module_load(context, copy.data(), copy.size(), module.out());
    std::fill(copy.begin(), copy.end(), 0xFF);
    return status;
}

void check_runs(gpumem_context_t context, gpumem_module_t module) {
    const Buffer buffer = make_buffer(context, Bytes{41, 0, 0, 0});
    CHECK_OK(launch(get_kernel(module, "increment_words"), nullptr, {writes(buffer), value(1U)}));
    CHECK(runs(buffer) == Words{42});
}

Buffer get_global(gpumem_module_t module, const char *name, std::uint32_t kernel_access) {
    Buffer buffer;
    REQUIRE_OK(gpumem_module_get_global(module, name, kernel_access, buffer.out()));
    return buffer;
}

} // namespace

TEST_CASE("a module of every format loads from a file and from memory") {
    const Context context = make_context();
    for (const std::string &path : module_files()) {
        CAPTURE(path);
        Module module;
        REQUIRE_OK(gpumem_module_load_file(context, path.c_str(), module.out()));
        check_runs(context, module);
        REQUIRE_OK(load(context, read_file(path), module));
        check_runs(context, module);
        if (path.ends_with(".ptx")) {
            REQUIRE_OK(load(context, read_file(path) + '\0', module));
            check_runs(context, module);
        }
    }
}

TEST_CASE("a truncated or corrupt image is refused, and the context carries on") {
    // A driver that reads past the end of an image can crash.
    isolated([] {
        const Context context = make_context();
        Module module;
        for (const std::string &path : module_files()) {
            const std::string image = read_file(path);
            // PTX that is cut between two kernels is still whole, so cut inside one.
            const std::size_t most = path.ends_with(".ptx") ? image.rfind('}') : image.size() - 9;
            for (const std::size_t size : {std::size_t{3}, std::size_t{20}, most}) {
                CAPTURE(path, size);
                CHECK_ERROR(load(context, image.substr(0, size), module),
                            GPUMEM_ERROR_INVALID_MODULE);
            }
            CAPTURE(path);
            const std::string garbled = image.substr(0, 4) + std::string(image.size(), '\xFF');
            CHECK_ERROR(load(context, garbled, module), GPUMEM_ERROR_INVALID_MODULE);
        }
        const Bytes random = noise(1000);
        CHECK_ERROR(load(context, {random.begin(), random.end()}, module),
                    GPUMEM_ERROR_INVALID_MODULE);
        CHECK_OK(gpumem_context_status(context));
        check_runs(context, load_module(context));
    });
}

TEST_CASE("an error in PTX comes with the compiler's log") {
    NEEDS_GPU();
    const Context context = make_context();
    Module module;
    CHECK_ERROR(load(context,
                     ".version 7.0\n.target sm_75\n.address_size 64\n"
                     ".visible .entry broken() {\n  frobnicate.u32 %r1;\n  ret;\n}\n",
                     module),
                GPUMEM_ERROR_INVALID_MODULE, "frobnicate", "line 5");
    CHECK(last_error().driver_code == CUDA_ERROR_INVALID_PTX);
}

TEST_CASE("the simulator says that it cannot run PTX") {
    NEEDS_SIMULATOR();
    const std::string path = beside_executable("test_kernels.ptx");
    CHECK_ERROR(gpumem_module_load_file(make_context(), path.c_str(), Module().out()),
                GPUMEM_ERROR_INVALID_MODULE, "simulator");
}

TEST_CASE("a missing file, kernel or global is named") {
    const Workspace work;
    const std::string missing = beside_executable("no_such_module.ptx");
    const std::string folder = beside_executable(".");
    CHECK_ERROR(gpumem_module_load_file(work.context, missing.c_str(), Module().out()),
                GPUMEM_ERROR_IO, missing, "no such file");
    CHECK_ERROR(gpumem_module_load_file(work.context, folder.c_str(), Module().out()),
                GPUMEM_ERROR_IO, "directory");
    CHECK_ERROR(gpumem_module_get_kernel(work.module, "subtract", Kernel().out()),
                GPUMEM_ERROR_NOT_FOUND, "subtract");
    CHECK_ERROR(gpumem_module_get_global(work.module, "tally", 0, Buffer().out()),
                GPUMEM_ERROR_NOT_FOUND, "tally");
}

TEST_CASE("a global is a buffer that is ordered with the module's launches") {
    const Workspace work;
    const Stream kernels = make_stream(work.context);
    const Stream copies = make_stream(work.context);
    const Buffer counter = get_global(work.module, "counter", GPUMEM_ACCESS_READ_WRITE);
    const Buffer step = get_global(work.module, "step", GPUMEM_ACCESS_READ);
    CHECK(info_of(counter).size == 4);
    CHECK(info_of(counter).ownership == GPUMEM_OWNERSHIP_MODULE);
    CHECK(runs(counter) == Words{0});

    // A launch from this module would itself use the globals, so another module's holds things up.
    const Workspace brake;
    for (const std::uint32_t amount : {5, 30}) {
        brake.slow_down(copies);
        REQUIRE_OK(gpumem_buffer_fill_async(step, 0, 4, &amount, 4, copies));
        REQUIRE_OK(launch(work.kernel("advance_counter"), kernels, {}));
    }
    CHECK(runs(counter) == Words{35});

    brake.slow_down(kernels);
    REQUIRE_OK(launch(work.kernel("advance_counter"), kernels, {}));
    const std::uint32_t too_late = 1000;
    REQUIRE_OK(gpumem_buffer_write(step, 0, &too_late, 4));
    CHECK(runs(counter) == Words{65});
}

TEST_CASE("a global waits for launches that were pending before it was asked for") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const std::uint32_t amount = 5;
    REQUIRE_OK(gpumem_buffer_write(get_global(work.module, "step", GPUMEM_ACCESS_READ), 0, &amount,
                                   sizeof amount));
    work.slow_down(stream);
    REQUIRE_OK(launch(work.kernel("advance_counter"), stream, {}));
    CHECK(runs(get_global(work.module, "counter", GPUMEM_ACCESS_READ_WRITE)) == Words{5});
}

TEST_CASE("a global keeps its module alive, and each load has its own") {
    const Context context = make_context();
    const Buffer first = get_global(load_module(context), "counter", GPUMEM_ACCESS_READ_WRITE);
    const Buffer second = get_global(load_module(context), "counter", GPUMEM_ACCESS_READ_WRITE);
    REQUIRE_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));
    const std::uint32_t word = 7;
    REQUIRE_OK(gpumem_buffer_write(first, 0, &word, sizeof word));
    CHECK(runs(first) == Words{7});
    CHECK(runs(second) == Words{0});
}

TEST_CASE("a module's unload is put off until the context is waited for") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        CHECK_OK(load_module(context).free());
        CHECK(simulator().counts().modules == 1);
        REQUIRE_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));
        CHECK(simulator().counts().modules == 0);
    });
}

TEST_CASE("arguments of every width arrive, and are copied at the launch") {
    const Workspace work;
    const Buffer whole = work.filled(0);
    const Buffer out = make_slice(whole, 64, 4 * sizeof(double));
    double eight = 8.25;
    work.slow_down(nullptr);
    REQUIRE_OK(launch(work.kernel("store_arguments"), nullptr,
                      {value(std::uint8_t{201}), writes(out), value(std::uint16_t{60'002}),
                       value(eight), value(4.5F)}));
    eight = 0;
    std::vector<double> stored(4, eight);
    REQUIRE_OK(gpumem_buffer_read(whole, 64, stored.data(), 4 * sizeof(double)));
    CHECK(stored == std::vector<double>{201, 60'002, 4.5, 8.25});
}

TEST_CASE("a launch has the grid and block asked for, where zero means one") {
    const Workspace work;
    const Buffer out = work.filled(0, GPUMEM_MEMORY_DEVICE, 24);
    const gpumem_argument_t argument = writes(out);
    gpumem_kernel_t kernel = work.kernel("store_dimensions");
    REQUIRE_OK(gpumem_kernel_launch(kernel, nullptr, &argument, 1));
    CHECK(words_of(out) == Words{1, 1, 1, 1, 1, 1});

    gpumem_launch_options_t options{sizeof options, 0, {2, 0, 3}, {4, 5, 0}, 0, nullptr, {}, 0};
    REQUIRE_OK(gpumem_kernel_launch(kernel, &options, &argument, 1));
    CHECK(words_of(out) == Words{2, 1, 3, 4, 5, 1});

    options.block[0] = 4096;
    CHECK_ERROR(gpumem_kernel_launch(kernel, &options, &argument, 1), bad_argument, "4096");
    CHECK_OK(gpumem_context_status(work.context));
    CHECK(words_of(out) == Words{2, 1, 3, 4, 5, 1});
}

TEST_CASE("the limit on dynamic shared memory is raised as needed") {
    NEEDS_GPU();
    const Workspace work;
    const Kernel kernel = get_kernel(work.module, "sum_through_shared_memory");
    for (const std::uint32_t count : {16 * KiB, KiB, 16 * KiB}) {
        const Buffer sum = work.filled(0, GPUMEM_MEMORY_DEVICE, 4);
        const Arguments arguments{writes(sum), value(count)};
        gpumem_launch_options_t options{sizeof options,       0,       {}, {256},
                                        count * sizeof count, nullptr, {}, 0};
        REQUIRE_OK(gpumem_kernel_launch(kernel, &options, arguments.data(), arguments.size()));
        CHECK(runs(sum) == Words{count});
    }
}

TEST_CASE("more shared memory than any device has is refused") {
    const Workspace work;
    auto options = sized<gpumem_launch_options_t>();
    for (const std::size_t bytes : {GiB, 4 * GiB}) {
        options.shared_bytes = bytes;
        CHECK_ERROR(gpumem_kernel_launch(work.kernel("nothing"), &options, nullptr, 0),
                    bad_argument, "shared");
    }
}

TEST_CASE("a wrong argument is refused before the launch, by its number") {
    const Workspace work;
    const std::vector<float> ones(4, 1.0F);
    Buffer values;
    REQUIRE_OK(gpumem_buffer_from_host(work.context, ones.data(), 16, nullptr, values.out()));
    gpumem_buffer_t freed = work.filled(0).release();
    REQUIRE_OK(gpumem_buffer_free(freed));
    const auto scale = [&](const Arguments &arguments) {
        return launch(work.kernel("scale"), nullptr, arguments);
    };
    const float two = 2;
    const std::uint32_t count = 4;
    constexpr gpumem_status_t mismatch = GPUMEM_ERROR_SIZE_MISMATCH;

    CHECK_ERROR(scale({writes(values), value(2.0), value(count)}), mismatch, "scale", "argument 1",
                "8", "4");
    CHECK_ERROR(scale({writes(values), value(two), reads(values)}), mismatch, "argument 2");
    CHECK_ERROR(scale({writes(values), value(two)}), mismatch, "scale", "2", "3");
    CHECK_ERROR(scale({writes(values), value(two), value(count), value(count)}), mismatch, "4",
                "3");
    CHECK_ERROR(scale({writes(values), value(two), indirect(values)}), mismatch, "2", "3");
    CHECK_ERROR(scale({writes(freed), value(two), value(count)}), GPUMEM_ERROR_INVALID_HANDLE,
                "argument 0");
    CHECK_ERROR(scale({writes(values), value(two), value(count), indirect(freed)}),
                GPUMEM_ERROR_INVALID_HANDLE, "argument 3");

    const std::vector<gpumem_argument_t> malformed{
        {0, 0, nullptr, &two, 4},
        {99, 0, nullptr, &two, 4},
        {GPUMEM_ARGUMENT_VALUE, 0, nullptr, nullptr, 4},
        {GPUMEM_ARGUMENT_VALUE, 0, values, &two, 4},
        {GPUMEM_ARGUMENT_VALUE, GPUMEM_ACCESS_READ, nullptr, &two, 4}};
    for (std::size_t index = 0; index < malformed.size(); ++index) {
        CAPTURE(index);
        CHECK_ERROR(scale({writes(values), malformed[index], value(count)}), bad_argument,
                    "argument 1");
    }
    CHECK_ERROR(scale({{GPUMEM_ARGUMENT_BUFFER, 99, values, nullptr, 0}, value(two), value(count)}),
                bad_argument, "argument 0", "access");
    CHECK_ERROR(scale({{GPUMEM_ARGUMENT_BUFFER, 0, values, &two, 0}, value(two), value(count)}),
                bad_argument, "argument 0");
    CHECK_ERROR(scale({{GPUMEM_ARGUMENT_BUFFER, 0, values, nullptr, 8}, value(two), value(count)}),
                bad_argument, "argument 0");

    REQUIRE_OK(scale({writes(values), value(two), value(count)}));
    std::vector<float> result(4);
    REQUIRE_OK(gpumem_buffer_read(values, 0, result.data(), 16));
    CHECK(result == std::vector<float>(4, 2.0F));
}

TEST_CASE("one launch can name a buffer twice, and many buffers") {
    const Workspace work;
    const Stream other = make_stream(work.context);
    std::vector<Buffer> buffers(100);
    Arguments arguments;
    for (Buffer &buffer : buffers) {
        buffer = make_buffer(work.context, 4);
        arguments.push_back(indirect(buffer, GPUMEM_ACCESS_READ));
    }
    const std::uint32_t one = 1;
    arguments.insert(arguments.end(), {writes(buffers.back()), value(one), value(one)});
    work.slow_down(other);
    REQUIRE_OK(launch(work.kernel("set_words"), other, arguments));
    CHECK(runs(buffers.back()) == Words{1});
}

TEST_CASE("a kernel tells the sizes of as many parameters as there is room for") {
    const Context context = make_context();
    const Kernel kernel = get_kernel(load_module(context), "store_arguments");
    std::vector<std::size_t> sizes(6, 99);
    std::size_t count = 0;
    CHECK_OK(gpumem_kernel_get_parameter_sizes(kernel, nullptr, 0, &count));
    CHECK(count == 5);
    CHECK_OK(gpumem_kernel_get_parameter_sizes(kernel, sizes.data(), 2, &count));
    CHECK(sizes == std::vector<std::size_t>{1, 8, 99, 99, 99, 99});
    CHECK_OK(gpumem_kernel_get_parameter_sizes(kernel, sizes.data(), sizes.size(), &count));
    CHECK(sizes == std::vector<std::size_t>{1, 8, 2, 8, 4, 99});
    CHECK(gpumem_kernel_get_parameter_sizes(kernel, nullptr, 1, &count) == bad_argument);
    CHECK(count == 0);
}

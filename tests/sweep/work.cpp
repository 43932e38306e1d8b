// Modules, launches and graphs.
#include "sweep/steps.h"

#include <cstdio>

namespace gpumem::sweep {
namespace {

void refuse_wrong_arguments() {
    gpumem_context_t context = make_context();
    gpumem_kernel_t scale = get_kernel(load_module(context), "scale");
    gpumem_buffer_t buffer = make_buffer(context);
    std::size_t count = 0;
    MUST(gpumem_kernel_get_parameter_sizes(scale, nullptr, 0, &count));
    CHECK(count == 3);
    const gpumem_argument_t values = writes(buffer);
    const gpumem_argument_t length = by_value(few_words);
    constexpr gpumem_status_t mismatch = GPUMEM_ERROR_SIZE_MISMATCH;
    EXPECT(launch(scale, nullptr, {values, by_value(2.0), length}), mismatch);
    EXPECT(launch(scale, nullptr, {values, by_value(2.0F)}), mismatch);
    EXPECT(launch(scale, nullptr, {values, by_value(2.0F), length, length}), mismatch);
    FREE(gpumem_buffer_free(buffer));
    EXPECT(launch(scale, nullptr, {values, by_value(2.0F), length}), GPUMEM_ERROR_INVALID_HANDLE);
    finish();
}

void use_globals_and_shared_memory() {
    std::vector<char> image(4 * mebibyte);
    std::FILE *file = std::fopen(GPUMEM_BUILD_FOLDER "/tests/api/test_kernels.sim.so", "rb");
    CHECK(file != nullptr);
    image.resize(std::fread(image.data(), 1, image.size(), file));
    std::fclose(file);

    gpumem_context_t context = make_context();
    gpumem_module_t module = nullptr;
    gpumem_buffer_t step = nullptr;
    gpumem_buffer_t counter = nullptr;
    MUST(gpumem_module_load(context, image.data(), image.size(), &module));
    MUST(gpumem_module_get_global(module, "step", GPUMEM_ACCESS_READ, &step));
    MUST(gpumem_module_get_global(module, "counter", GPUMEM_ACCESS_READ_WRITE, &counter));
    gpumem_kernel_t advance = get_kernel(module, "advance_counter");
    unsigned value = 5;
    MUST(gpumem_buffer_fill_async(step, 0, sizeof value, &value, sizeof value, nullptr));
    const gpumem_launch_options_t roomy{.struct_size = sizeof roomy, .shared_bytes = 100'000};
    MUST(gpumem_kernel_launch(advance, &roomy, nullptr, 0));
    value = 0;
    MUST(gpumem_buffer_read(counter, 0, &value, sizeof value));
    CHECK(value == 5);
    finish();
}

void launch_cooperatively_and_in_clusters() {
    gpumem_context_t context = make_context();
    gpumem_module_t module = load_module(context);
    gpumem_kernel_t increment = get_kernel(module, "increment_words");
    gpumem_module_info_t module_info{.struct_size = sizeof module_info};
    gpumem_kernel_info_t kernel_info{.struct_size = sizeof kernel_info};
    MUST(gpumem_module_get_info(module, &module_info));
    MUST(gpumem_kernel_get_info(increment, &kernel_info));
    CHECK(module_info.raw != nullptr && kernel_info.raw != nullptr);

    gpumem_buffer_t buffer = make_words(context, 1);
    const std::array arguments{writes(buffer), by_value(few_words)};
    const gpumem_launch_options_t options{.struct_size = sizeof options,
                                          .flags = GPUMEM_LAUNCH_COOPERATIVE,
                                          .grid = {4},
                                          .cluster = {2}};
    MUST(gpumem_kernel_launch(increment, &options, arguments.data(), arguments.size()));
    check_words(buffer, 2);
    finish();
}

void capture_and_replay() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_kernel_t increment = get_kernel(load_module(context), "increment_words");
    gpumem_buffer_t result = make_buffer(context);

    MUST(gpumem_stream_begin_capture(stream));
    gpumem_buffer_t temporary =
        make_buffer(context, few_bytes, {.flags = GPUMEM_BUFFER_TEMPORARY, .stream = stream});
    MUST(gpumem_buffer_write_async(temporary, 0, Words(few_words, 1).data(), few_bytes, stream));
    MUST(launch(increment, stream, {writes(temporary), by_value(few_words)}));
    MUST(gpumem_buffer_copy_async(result, temporary, stream));
    FREE(gpumem_buffer_free_async(temporary));
    gpumem_graph_t graph = nullptr;
    ONCE(gpumem_stream_end_capture(stream, &graph));

    MUST(gpumem_graph_launch(graph, stream));
    FREE(gpumem_graph_free_async(graph));
    check_words(result, 2);
    finish();
}

// Whether or not the end of a capture succeeds, its stream is then an ordinary one.
void end_and_drop_captures() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_buffer_t buffer = make_buffer(context);
    MUST(gpumem_stream_begin_capture(stream));
    fill_words(buffer, 1, stream);
    gpumem_graph_t graph = nullptr;
    FREE(gpumem_stream_end_capture(stream, &graph));
    FREE(gpumem_graph_free(graph));
    fill_words(buffer, 2, stream);
    check_words(buffer, 2);

    MUST(gpumem_stream_begin_capture(stream));
    fill_words(buffer, 3, stream);
    FREE(gpumem_stream_free(stream));
    finish();
}

} // namespace

Subjects work_subjects() {
    return {
        {"launches", "refuse-wrong-arguments", refuse_wrong_arguments},
        {"launches", "use-globals-and-shared-memory", use_globals_and_shared_memory},
        {"launches", "launch-cooperatively-and-in-clusters", launch_cooperatively_and_in_clusters},
        {"launches", "capture-and-replay", capture_and_replay},
        {"launches", "end-and-drop-captures", end_and_drop_captures},
    };
}

} // namespace gpumem::sweep

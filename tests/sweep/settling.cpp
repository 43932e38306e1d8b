// Work that is asked for once, and may be queued though its call fails. Whatever became of it, no
// byte may change after a wait has succeeded, nor after the memory has a new owner.
#include "sweep/steps.h"

namespace gpumem::sweep {
namespace {

struct Scene {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_buffer_t source = make_words(context, 2);
    gpumem_buffer_t target = make_words(context, 1, GPUMEM_MEMORY_PINNED);
};

using Work = void (*)(Scene &);

#define TRY(call) gave(call, GPUMEM_SUCCESS, #call)

void queue_a_download(Scene &scene) {
    TRY(gpumem_buffer_copy_async(scene.target, scene.source, scene.stream));
}

void make_a_blocking_copy(Scene &scene) {
    TRY(gpumem_buffer_copy(scene.target, scene.source));
}

// The second takes the first's place in the order, even if it fails.
void write_on_two_streams(Scene &scene) {
    queue_a_download(scene);
    const unsigned value = 3;
    TRY(gpumem_buffer_fill_async(scene.target, 0, few_bytes, &value, sizeof value, nullptr));
}

// The last ones share an event, which the free must record.
void free_a_stream_after_a_run(Scene &scene) {
    for (const unsigned value : {3U, 4U, 5U}) {
        TRY(gpumem_buffer_fill_async(scene.target, 0, few_bytes, &value, sizeof value,
                                     scene.stream));
    }
    FREE(gpumem_stream_free_async(scene.stream));
}

void declare_outside_work(Scene &scene) {
    gpumem_stream_info_t info{.struct_size = sizeof info};
    void *address = nullptr;
    MUST(gpumem_stream_get_info(scene.stream, &info));
    MUST(gpumem_buffer_begin_use(scene.target, GPUMEM_ACCESS_READ_WRITE, scene.stream, &address));
    other(cuda().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(address), 3, few_words,
                                  static_cast<CUstream>(info.raw)));
    TRY(gpumem_buffer_end_use(scene.target, GPUMEM_ACCESS_READ_WRITE, scene.stream));
}

template <Work work, bool waits_for_the_context = false>
void wait_after() {
    Scene scene;
    void *address = nullptr;
    MUST(gpumem_buffer_get_address(scene.target, &address));
    work(scene);
    MUST(waits_for_the_context ? gpumem_context_wait(scene.context, GPUMEM_WAIT_FOREVER)
                               : gpumem_buffer_wait(scene.target, GPUMEM_WAIT_FOREVER));
    check_settled(address, few_bytes);
    finish();
}

template <Work work>
void reuse_after() {
    Scene scene;
    work(scene);
    FREE(gpumem_buffer_free_async(scene.target));
    gpumem_buffer_t next = make_buffer(
        scene.context, few_bytes, {.flags = GPUMEM_BUFFER_ZEROED, .kind = GPUMEM_MEMORY_PINNED});
    void *address = nullptr;
    MUST(gpumem_buffer_get_address(next, &address));
    check_settled(address, few_bytes);
    check_words(next, 0);
    finish();
}

void read_into_the_callers_pinned_memory() {
    Scene scene;
    void *address = nullptr;
    MUST(gpumem_buffer_get_address(scene.target, &address));
    TRY(gpumem_buffer_read(scene.source, 0, address, few_bytes));
    check_settled(address, few_bytes);
    finish();
}

// A download that is left running must not land in the staging memory of the next copy.
template <bool is_pitched>
void stage_after_a_staged_download() {
    Scene scene;
    Words words(few_words, 0);
    const gpumem_place_t host{.host = words.data()};
    const gpumem_pitched_copy_t rows{.struct_size = sizeof rows,
                                     .width = 8,
                                     .height = few_bytes / 16,
                                     .destination = host,
                                     .source = {.buffer = scene.source},
                                     .source_row_pitch = 16};
    const gpumem_copy_t whole{host, {.buffer = scene.source}, few_bytes};
    TRY(is_pitched ? gpumem_copy_pitched(&rows) : gpumem_copy_batch(&whole, 1));
    gpumem_buffer_t next = make_buffer(scene.context);
    MUST(gpumem_buffer_write_async(next, 0, Words(few_words, 7).data(), few_bytes, scene.stream));
    fill_words(scene.source, 8); // Its wait runs that download, ahead of the upload.
    check_words(scene.source, 8);
    check_words(next, 7);
    finish();
}

// The larger pointer takes the freed one's pages to a new address. They must not go back to the
// driver, nor lose their old address, while the fill has yet to write them.
template <std::uint32_t flags>
void trim_after_moving_a_pointers_pages() {
    Scene scene;
    const gpumem_pointer_options_t options{.struct_size = sizeof options, .flags = flags};
    gpumem_stream_info_t info{.struct_size = sizeof info};
    std::array<void *, 3> pointers{};
    MUST(gpumem_stream_get_info(scene.stream, &info));
    const auto allocate = [&](std::size_t size, void **out) {
        return gpumem_pointer_alloc_with_options(scene.context, size, info.raw, &options, out);
    };
    MUST(allocate(4 * mebibyte, &pointers[0]));
    MUST(allocate(2 * mebibyte, &pointers[1]));
    other(cuda().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(pointers[0]), 3, few_words,
                                  static_cast<CUstream>(info.raw)));
    FREE(gpumem_pointer_free_async(pointers[0]));
    if (TRY(allocate(6 * mebibyte, &pointers[2]))) {
        FREE(gpumem_pointer_free_async(pointers[2]));
    }
    MUST(gpumem_context_trim(scene.context, 0));
    other(cuda().cuCtxSynchronize());
    finish();
}

#undef TRY

} // namespace

Subjects settling_subjects() {
    return {
        {"settling", "wait-after-a-download", wait_after<queue_a_download>},
        {"settling", "wait-after-a-blocking-copy", wait_after<make_a_blocking_copy>},
        {"settling", "wait-for-all-after-a-blocking-copy", wait_after<make_a_blocking_copy, true>},
        {"settling", "wait-after-two-streams", wait_after<write_on_two_streams>},
        {"settling", "wait-after-a-freed-stream", wait_after<free_a_stream_after_a_run>},
        {"settling",
         "wait-after-a-freed-stream-on-an-old-driver",
         wait_after<free_a_stream_after_a_run>,
         {"GPUMEM_SIM_HIDE=cuCtxRecordEvent"}},
        {"settling", "wait-after-outside-work", wait_after<declare_outside_work>},
        {"settling", "reuse-after-a-download", reuse_after<queue_a_download>},
        {"settling", "reuse-after-a-blocking-copy", reuse_after<make_a_blocking_copy>},
        {"settling", "read-into-the-callers-pinned-memory", read_into_the_callers_pinned_memory},
        {"settling", "stage-after-a-pitched-download", stage_after_a_staged_download<true>},
        {"settling", "stage-after-a-batched-download", stage_after_a_staged_download<false>},
        {"settling", "trim-after-moving-a-pointer", trim_after_moving_a_pointers_pages<0>},
        {"settling", "trim-after-moving-a-device-ordered-pointer",
         trim_after_moving_a_pointers_pages<GPUMEM_POINTER_DEVICE_ORDERED>},
    };
}

} // namespace gpumem::sweep

// Faults, foreign memory, a sum, the heap, and frees in the wrong order.
#include "sweep/steps.h"

namespace gpumem::sweep {
namespace {

#define FREE_FAULTED(call) gave(call, GPUMEM_ERROR_DEVICE_FAULT, #call)

void free_everything_after_a_fault() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_module_t module = load_module(context);
    gpumem_buffer_t device = make_buffer(context);
    gpumem_buffer_t pinned = make_buffer(context, few_bytes, {.kind = GPUMEM_MEMORY_PINNED});
    gpumem_buffer_t managed = make_buffer(context, few_bytes, {.kind = GPUMEM_MEMORY_MANAGED});
    launch_fault(module, stream, device);
    CHECK(gpumem_buffer_free(device) != GPUMEM_SUCCESS);
    FREE_FAULTED(gpumem_buffer_free(pinned));
    FREE_FAULTED(gpumem_buffer_free(managed));
    FREE_FAULTED(gpumem_module_free(module));
    FREE_FAULTED(gpumem_stream_free(stream));
    FREE_FAULTED(gpumem_context_free(context));
    finish();
}

// What a Rust panic or a Python exception does: every free is the asynchronous one.
void drop_everything_after_an_assertion() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_module_t module = load_module(context);
    gpumem_kernel_t kernel = get_kernel(module, "assert_is_zero");
    gpumem_buffer_t buffer = make_buffer(context);
    ONCE(launch(kernel, stream, {by_value(1U)}));
    EXPECT(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER), GPUMEM_ERROR_DEVICE_FAULT);
    const std::string first = gpumem_last_error_message();
    FREE_FAULTED(gpumem_buffer_free_async(buffer));
    FREE_FAULTED(gpumem_kernel_free_async(kernel));
    FREE_FAULTED(gpumem_module_free_async(module));
    FREE_FAULTED(gpumem_stream_free_async(stream));
    FREE_FAULTED(gpumem_context_free_async(context));
    CHECK(first == gpumem_last_error_message());
    finish();
}

void ask_for_health() {
    MUST(gpumem_fault_set_callback([](void *, int32_t, gpumem_status_t status,
                                      const char *message) { CHECK(status != 0 && *message != 0); },
                                   nullptr));
    gpumem_context_t context = make_context({.limit_bytes = 4 * mebibyte});
    gpumem_buffer_t buffer = make_buffer(context);
    gpumem_buffer_t refused = nullptr;
    EXPECT(gpumem_buffer_alloc(context, 4 * mebibyte, nullptr, &refused),
           GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    MUST(gpumem_context_status(context));
    launch_fault(load_module(context), nullptr, buffer);
    EXPECT(gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER), GPUMEM_ERROR_DEVICE_FAULT);
    EXPECT(gpumem_context_status(context), GPUMEM_ERROR_DEVICE_FAULT);
    gpumem_error_info_t cause{.struct_size = sizeof cause};
    MUST(gpumem_fault_get(0, nullptr, 0, &cause));
    CHECK(cause.status == GPUMEM_ERROR_DEVICE_FAULT);
    EXPECT(gpumem_buffer_alloc(context, 1, nullptr, &refused), GPUMEM_ERROR_DEVICE_FAULT);
    finish();
}

void fault_with_callbacks_pending() {
    start_other_library();
    auto *memory = reinterpret_cast<void *>(make_other_words(1));
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    void *release = new_callback();
    void *completion = new_callback();
    gpumem_buffer_t adopted = nullptr;
    MUST(gpumem_buffer_adopt(context, memory, few_bytes, nullptr, count_run, release, &adopted));
    launch_fault(load_module(context), stream, adopted);
    ONCE(gpumem_stream_add_callback(stream, count_run, completion));
    gpumem_buffer_free_async(adopted); // The callback's polling may have met the fault by now.
    CHECK(await_callback(completion) == GPUMEM_ERROR_DEVICE_FAULT);
    CHECK(await_callback(release) == GPUMEM_ERROR_DEVICE_FAULT);
    finish();
}

void process_frame(gpumem_context_t context, CUdeviceptr frame) {
    gpumem_buffer_t wrapper = nullptr;
    MUST(gpumem_buffer_borrow(context, reinterpret_cast<void *>(frame), few_bytes, nullptr,
                              &wrapper));
    fill_words(wrapper, 2);
    ONCE(gpumem_buffer_free(wrapper));
    check_other_words(frame, 2);
}

void borrow_frames() {
    start_other_library();
    const CUdeviceptr frames = make_other_words(1);
    gpumem_context_t context = make_context();
    process_frame(context, frames + few_bytes);
    check_other_words(frames, 1);
    process_frame(context, frames);

    CUcontext owner = nullptr;
    other(cuda().cuCtxCreate(&owner, 0, 0));
    at_end([owner] { cuda().cuCtxDestroy(owner); });
    process_frame(context, make_other_words(1));
    finish();
}

void add_vectors() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_kernel_t add = get_kernel(load_module(context), "add");
    const std::vector<float> ones(few_words, 1);
    for (int round = 0; round < 2; ++round) {
        gpumem_buffer_t x = nullptr;
        gpumem_buffer_t y = nullptr;
        MUST(gpumem_buffer_from_host(context, ones.data(), few_bytes, nullptr, &x));
        MUST(gpumem_buffer_from_host(context, ones.data(), few_bytes, nullptr, &y));
        gpumem_buffer_t sum = make_buffer(context, few_bytes, {.flags = GPUMEM_BUFFER_ZEROED});
        // A launch that failed and yet ran would make its second try add twice.
        MUST(launch(add, stream, {reads(x), reads(y), writes(sum), by_value(few_words)}));
        FREE(gpumem_buffer_free_async(x));
        FREE(gpumem_buffer_free_async(y));
        check_words(sum, 0x40000000); // 2.0F
        FREE(gpumem_buffer_free(sum));
    }
    finish();
}

// heap_test_kernels.cu has the same formula.
unsigned char first_byte_of(unsigned block) {
    return (block + 1) * 0x9E3779B1U >> 24;
}

struct FilledHeap {
    static constexpr unsigned threads = 4;
    static constexpr std::uint64_t block_size = 24;

    gpumem_heap_t heap = nullptr;
    gpumem_buffer_t list = nullptr;
    std::array<void *, threads> blocks{};

    // The last thread asks for more than there is.
    FilledHeap(gpumem_context_t context, std::uint32_t kind) {
        gpumem_kernel_t kernel =
            get_kernel(load_module(context, "api/heap_test_kernels"), "allocate");
        const std::array<std::uint64_t, threads> wanted{block_size, block_size, block_size,
                                                        mebibyte};
        gpumem_buffer_t sizes = nullptr;
        gpumem_buffer_t memory = nullptr;
        MUST(gpumem_heap_create(context, 1 << 16, nullptr, &heap));
        MUST(gpumem_heap_get_buffer(heap, &memory));
        MUST(gpumem_buffer_from_host(context, wanted.data(), sizeof wanted, nullptr, &sizes));
        list = make_buffer(context, sizeof blocks, {.kind = kind});
        MUST(launch(kernel, nullptr,
                    {writes(memory), writes(list), by_value(threads), reads(sizes),
                     by_value(threads), by_value(true)},
                    threads));
        MUST(gpumem_buffer_read(list, 0, blocks.data(), sizeof blocks));
        CHECK(blocks.back() == nullptr);
    }

    gpumem_heap_stats_t stats() const {
        gpumem_heap_stats_t stats{.struct_size = sizeof stats};
        MUST(gpumem_heap_get_stats(heap, &stats));
        return stats;
    }
};

void read_heap_blocks() {
    const FilledHeap filled(make_context(), GPUMEM_MEMORY_PINNED);
    CHECK(filled.stats().failed_requests == 1);
    unsigned char byte = 0;
    MUST(gpumem_heap_read_block(filled.heap, filled.blocks[1], &byte, 1));
    CHECK(byte == first_byte_of(1));
    FREE(gpumem_heap_free(filled.heap));
    finish();
}

void view_and_release_heap_blocks() {
    const FilledHeap filled(make_context(), GPUMEM_MEMORY_DEVICE);
    gpumem_buffer_t view = nullptr;
    unsigned char byte = 0;
    MUST(gpumem_heap_view_block(filled.heap, filled.blocks[2], &view));
    MUST(gpumem_buffer_read(view, 0, &byte, 1));
    CHECK(byte == first_byte_of(2));
    ONCE(gpumem_heap_release_block(filled.heap, filled.blocks[0]));
    MUST(gpumem_heap_reset(filled.heap, nullptr));
    CHECK(filled.stats().live_bytes == 0);
    FREE(gpumem_heap_free_async(filled.heap));
    finish();
}

void gather_heap_blocks() {
    const FilledHeap filled(make_context(), GPUMEM_MEMORY_MANAGED);
    const gpumem_gather_options_t options{.struct_size = sizeof options,
                                          .flags = GPUMEM_GATHER_ALLOW_NULL};
    gpumem_buffer_t bytes = nullptr;
    gpumem_buffer_t offsets = nullptr;
    unsigned char byte = 0;
    MUST(gpumem_heap_gather(filled.heap, filled.list, &options, &bytes, &offsets));
    MUST(gpumem_buffer_read(bytes, 2 * FilledHeap::block_size, &byte, 1));
    CHECK(byte == first_byte_of(2));
    finish();
}

void free_the_context_first() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    gpumem_module_t module = load_module(context);
    gpumem_buffer_t buffer = make_buffer(context);
    FREE(gpumem_context_free(context));
    gpumem_kernel_t kernel = get_kernel(module, "set_words");
    MUST(launch(kernel, stream, {writes(buffer), by_value(few_words), by_value(3U)}));
    check_words(buffer, 3);
    FREE(gpumem_buffer_free(buffer));
    FREE(gpumem_module_free(module));
    FREE(gpumem_kernel_free(kernel));
    FREE(gpumem_stream_free(stream));
    finish();
}

} // namespace

Subjects founding_subjects() {
    return {
        {"faults", "free-everything-after-a-fault", free_everything_after_a_fault},
        {"faults", "drop-everything-after-an-assertion", drop_everything_after_an_assertion},
        {"faults", "ask-for-health", ask_for_health},
        {"faults", "fault-with-callbacks-pending", fault_with_callbacks_pending},
        {"faults", "fault-in-debug-mode", free_everything_after_a_fault, {"GPUMEM_DEBUG=1"}},
        {"neighbours", "borrow-frames", borrow_frames},
        {"basics", "add-vectors", add_vectors},
        {"basics", "free-the-context-first", free_the_context_first},
        {"heaps", "read-heap-blocks", read_heap_blocks},
        {"heaps", "view-and-release-heap-blocks", view_and_release_heap_blocks},
        {"heaps", "gather-heap-blocks", gather_heap_blocks},
    };
}

} // namespace gpumem::sweep

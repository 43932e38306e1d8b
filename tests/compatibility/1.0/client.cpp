// client MODULE: a C++ program of release 1.0.
#include <gpumem.hpp>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#define CHECK(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

using gpumem::Buffer;
using gpumem::Context;
using gpumem::Stream;
using Words = std::vector<unsigned>;

constexpr std::size_t mebibyte = 1 << 20;
constexpr std::chrono::seconds patience(60);
int check_count = 0;

void expect(bool holds, const char *text, int line) {
    ++check_count;
    if (!holds) {
        std::fprintf(stderr, "line %d: %s\n", line, text);
        std::exit(EXIT_FAILURE);
    }
}

template <typename Function>
gpumem_status_t status_of(Function function) {
    try {
        function();
        return GPUMEM_SUCCESS;
    } catch (const gpumem::Error &error) {
        CHECK(!error.is_fatal() && !error.is_asynchronous() && error.what()[0] != '\0');
        return error.status();
    }
}

void use_limits() {
    gpumem::ContextOptions options;
    options.limit_bytes = 64 * mebibyte;
    Context small(options);
    Buffer<char> first(small, 40 * mebibyte);
    CHECK(status_of([&] { Buffer<char>(small, 40 * mebibyte); }) ==
          GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK(small.stats(gpumem::Memory::device).live_bytes == 40 * mebibyte);
    first.close();
    small.trim();
    small.reset_peaks();
    small.set_limit(std::nullopt);
    CHECK(!first && small.stats().peak_reserved_bytes == 0 && small.wait_for(patience));
    small.check_health();
    small.close();
}

void use_buffers(const Context &context, const Stream &stream) {
    auto values = Buffer<unsigned>::from_host(context, Words{1, 2, 3, 4});
    const auto pinned =
        Buffer<unsigned>::zeroed(context, 4, {gpumem::Memory::pinned, stream, "pinned"});
    values.slice(2, 2).fill_async(7, stream);
    values.write_async(Words{9}, 1, {});
    pinned.copy_from_async(values, stream);
    const gpumem::HostView<unsigned> view = pinned.host_view();
    CHECK(Words(view.begin(), view.end()) == Words{1, 9, 7, 7});
    CHECK(pinned.kind() == gpumem::Memory::pinned && std::string(pinned.info().label) == "pinned");

    values.resize(6, stream);
    values.write(std::array<unsigned, 2>{5, 6}, 4);
    std::array<unsigned, 3> tail{};
    values.read(tail, 3);
    CHECK(tail[0] == 7 && tail[2] == 6 && values.size() == 6 && values.size_bytes() == 24);
    CHECK(status_of([&] { values.copy_from(pinned); }) == GPUMEM_ERROR_SIZE_MISMATCH);

    const unsigned *address = nullptr;
    values.use(gpumem::Access::read, stream, [&](unsigned *first) { address = first; });
    CHECK(values.wait_for(patience) && address == values.address());
    auto borrowed = Buffer<unsigned>::borrow(context, address + 1, 2);
    CHECK(borrowed.to_vector() == Words{9, 7});
    CHECK(status_of([&] { borrowed.fill(0); }) == GPUMEM_ERROR_READ_ONLY);
    borrowed.close();

    const gpumem::Rescued<unsigned> rescued = pinned.rescue();
    CHECK(rescued.values == Words{1, 9, 7, 7} && rescued.state == gpumem::RescueState::unknown);
    const Buffer<unsigned> taken(values.release());
    gpumem::check(gpumem_buffer_wait(taken.handle(), GPUMEM_WAIT_FOREVER));
    CHECK(!values && taken.size() == 6);

    const gpumem::Allocator<float> allocator(context, stream.raw());
    const std::uint64_t before = context.stats().live_blocks;
    float *floats = allocator.allocate(10);
    CHECK(context.stats().live_blocks == before + 1);
    allocator.deallocate(floats, 10);
}

void use_kernels(const Context &context, const Stream &stream, const gpumem::Module &module) {
    const gpumem::Kernel scale = module.kernel("scale");
    const auto in = Buffer<unsigned>::from_host(context, Words{1, 2, 3});
    const auto bias = module.global<unsigned>("bias", gpumem::Access::read);
    const Buffer<unsigned> out(context, 3);
    const gpumem::Event start(context, gpumem::Timing::on);
    const gpumem::Event end(context, gpumem::Timing::on);
    start.record(stream);
    scale.launch({1, {4, 1, 1}, stream, 0}, out, gpumem::untracked(in.address()), 3U, 3U,
                 gpumem::indirect(in, gpumem::Access::read));
    CHECK(out.to_vector() == Words{3, 6, 9});

    const gpumem::Graph graph = stream.capture([&] {
        scale.launch({1, 4, stream}, out, gpumem::read_only(in), 2U, 3U);
    });
    bias.fill(100);
    graph.launch(stream);
    end.record(stream);
    Stream borrowed = Stream::borrow(context, stream.raw());
    borrowed.wait_event(end);
    borrowed.close();
    CHECK(end.is_done() && end.elapsed_since(start).count() >= 0);
    CHECK(out.to_vector() == Words{102, 104, 106});
}

void use_heap(const Context &context, const Stream &stream, const gpumem::Module &module) {
    gpumem::Heap heap(context, mebibyte, {stream, "heap"});
    const Buffer<unsigned char *> blocks(context, 3);
    module.kernel("make_blocks").launch({1, 32}, heap, blocks, 3U);
    const gpumem::Gathered gathered = heap.gather(blocks, {gpumem::Memory::pinned});
    CHECK(gathered.offsets.to_vector() == std::vector<std::uint64_t>{0, 1, 39, 114});
    CHECK(gathered.bytes.host_view()[39] == std::byte{2});

    const unsigned char *second = blocks.to_vector()[1];
    CHECK(heap.view_block(second).to_vector() == std::vector<unsigned char>(38, 1));
    heap.release_block(second);
    CHECK(heap.stats().live_bytes == 76 && heap.buffer().size() > mebibyte);
    heap.reset(stream);
    CHECK(heap.stats().live_bytes == 0);
    heap.close();
}

} // namespace

int main(int argc, char **argv) {
    CHECK(argc == 2 && gpumem::device_count() > 0 && gpumem::device_info().total_bytes > 0);
    use_limits();
    Context context;
    const Stream stream(context, {"compute"});
    const auto module = gpumem::Module::load_file(context, argv[1]);
    use_buffers(context, stream);
    use_kernels(context, stream, module);
    use_heap(context, stream, module);
    context.close();
    CHECK(stream.wait_for(patience) && !gpumem::take_deferred_error());
    std::printf("%d checks passed\n", check_count);
}

// Recovers a large state under a real keeper. Each round is a new process, which times its recovery
// once its context is ready, checks the bytes, and is then killed.
#include "benchmarks.h"
#include "pattern.h"

#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace bench {
namespace {

constexpr size_t kept_buffers = 1000;
constexpr size_t kept_buffer_bytes = (16 * gibibyte / kept_buffers + 255) / 256 * 256;

template <typename Visit>
void for_each_end(const std::vector<Buffer> &buffers, Visit visit) {
    for (size_t index = 0; index < buffers.size(); ++index) {
        for (const size_t offset : {size_t{0}, kept_buffer_bytes - sizeof(uint64_t)}) {
            visit(buffers[index].get(), offset, pattern_word(index * kept_buffer_bytes + offset));
        }
    }
}

void keep_buffers(const Context &context) {
    std::vector<Buffer> buffers;
    std::vector<gpumem_state_item_t> items(kept_buffers);
    for (gpumem_state_item_t &item : items) {
        item.buffer = buffers.emplace_back(make_buffer(context, kept_buffer_bytes)).get();
    }
    for_each_end(buffers, [](gpumem_buffer_t buffer, size_t offset, uint64_t stamp) {
        check(gpumem_buffer_write(buffer, offset, &stamp, sizeof stamp));
    });
    gpumem_state_t state = nullptr;
    check(gpumem_state_keep(context.get(), "bench", items.data(), items.size(), nullptr, &state));
}

Times time_recovery(const Context &context) {
    constexpr size_t pinned_bytes = 256 * mebibyte;
    const RawPinned pinned = make_raw_pinned(pinned_bytes);
    const Buffer target = make_buffer(context, pinned_bytes);
    const CUdeviceptr address = address_of(target);
    const RawStream stream = make_raw_stream();
    const double upload = seconds_of([&] {
        for (size_t done = 0; done < 16 * gibibyte; done += pinned_bytes) {
            check(raw().cuMemcpyHtoDAsync(address, pinned.get(), pinned_bytes, stream.get()));
        }
        check(raw().cuStreamSynchronize(stream.get()));
    });

    std::vector<Buffer> buffers;
    const double recovery = seconds_of([&] {
        gpumem_state_t state = nullptr;
        check(gpumem_state_recover(context.get(), "bench", nullptr, &state));
        for (size_t index = 0; index < kept_buffers; ++index) {
            gpumem_buffer_t buffer = nullptr;
            check(gpumem_state_get_buffer(state, index, &buffer));
            buffers.emplace_back(buffer);
        }
    });
    for_each_end(buffers, [](gpumem_buffer_t buffer, size_t offset, uint64_t stamp) {
        uint64_t found = 0;
        check(gpumem_buffer_read(buffer, offset, &found, sizeof found));
        if (found != stamp) {
            throw std::runtime_error("a recovered buffer has wrong bytes");
        }
    });
    return {recovery, upload};
}

} // namespace

void keep_or_recover() {
    const char *restarts = std::getenv("GPUMEM_RESTART_COUNT");
    const int round = std::stoi(restarts != nullptr ? restarts : "0");
    const Context context = make_context();
    if (round == 0) {
        keep_buffers(context);
    } else {
        const Times times = time_recovery(context);
        std::printf("%.9f %.9f\n", times.ours, times.baseline);
    }
    if (round < recovery_rounds && std::fflush(stdout) == 0) {
        static_cast<void>(std::raise(SIGKILL));
    }
}

} // namespace bench

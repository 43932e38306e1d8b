// A context with the kernels of tests/support/test_kernels.cu, and ways to hold work back.
//
// To test that B waits for A: call slow_down on A's stream, queue A and B, then wait for B's stream
// FIRST. A GPU is then still busy before A, and the simulator has had no reason to run A.
#pragma once

#include "support/objects.h"

#include <map>

namespace gpumem::testing {

using Arguments = std::vector<gpumem_argument_t>;

gpumem_argument_t reads(gpumem_buffer_t buffer);
gpumem_argument_t writes(gpumem_buffer_t buffer);
gpumem_argument_t indirect(gpumem_buffer_t buffer, std::uint32_t access = GPUMEM_ACCESS_READ_WRITE);

// Points at `object`, so a temporary is good only within the expression of the launch.
template <typename Type>
gpumem_argument_t value(const Type &object) {
    return {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &object, sizeof(Type)};
}

// With `threads` threads in one block.
gpumem_status_t launch(gpumem_kernel_t kernel, gpumem_stream_t stream, const Arguments &arguments,
                       std::uint32_t threads = 1);

// For kernels that stride over their data. The simulator runs threads one after another.
std::uint32_t threads_for_data();

// The test kernels' file, in the form that the driver in use loads fastest.
std::string module_path();
Module load_module(gpumem_context_t context);
Kernel get_kernel(gpumem_module_t module, const char *name);

struct Workspace {
    static constexpr std::size_t default_size = 4 * KiB;
    // The long one outlasts a busy host too, but a GPU has no time for it in every test.
    static constexpr std::uint64_t short_delay = 10 * millisecond;
    static constexpr std::uint64_t long_delay = 200 * millisecond;

    explicit Workspace(std::uint64_t limit_bytes = 0, std::int32_t device = 0);

    gpumem_kernel_t kernel(const char *name) const { return kernels.at(name); }

    // A buffer whose every word is already `word`.
    Buffer filled(std::uint32_t word, std::uint32_t kind = GPUMEM_MEMORY_DEVICE,
                  std::size_t size = default_size) const;

    // Each queues one kernel.
    void set_words(gpumem_stream_t stream, gpumem_buffer_t buffer, std::uint32_t word) const;
    void increment_words(gpumem_stream_t stream, gpumem_buffer_t buffer) const;
    void copy_words(gpumem_stream_t stream, gpumem_buffer_t destination,
                    gpumem_buffer_t source) const;
    void slow_down(gpumem_stream_t stream, std::uint64_t on_gpu = short_delay) const;

    // Queues a kernel that uses `buffer` and makes an illegal access. Only for `isolated` bodies.
    void fault(gpumem_stream_t stream, gpumem_buffer_t buffer) const;

    Context context;
    Module module;
    // All are loaded at once, since a GPU waits for the whole device in a kernel's first load.
    std::map<std::string, Kernel> kernels;
};

// Blocks a stream until the host opens it. Its kernel gives up after a time limit, so a call that
// wrongly waits for the stream shows as `!held()` and not as a hang.
class Gate {
public:
    Gate(const Workspace &workspace, gpumem_stream_t stream);
    Gate(const Gate &) = delete;
    Gate &operator=(const Gate &) = delete;
    ~Gate() { open(); }

    void open();
    bool held() const;

private:
    Buffer flags_;
    std::uint32_t *is_open_;
    std::uint32_t *gave_up_;
};

} // namespace gpumem::testing

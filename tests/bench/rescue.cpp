// Rescue and debug mode. A fault lasts as long as its process, and GPUMEM_DEBUG is read once, so
// each measurement has a process of its own, which prints its seconds.
#include "benchmarks.h"
#include "pattern.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

namespace bench {
namespace {

constexpr size_t rescued_buffers = 1000;
constexpr size_t rescued_bytes = 8 * gibibyte;

gpumem_argument_t word_argument(const uint64_t &word) {
    return {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &word, sizeof word};
}

void make_a_kernel_fault(const Context &context, const Kernel &touch) {
    const uint64_t unmapped_address = 16;
    const gpumem_argument_t argument = word_argument(unmapped_address);
    gpumem_kernel_launch(touch.get(), nullptr, &argument, 1); // it may report the fault already
    if (gpumem_context_wait(context.get(), GPUMEM_WAIT_FOREVER) != GPUMEM_ERROR_DEVICE_FAULT) {
        throw std::runtime_error("the kernel did not fault");
    }
}

void rescue_each(std::vector<gpumem_rescue_item_t> &items) {
    for (gpumem_rescue_item_t &item : items) {
        check(gpumem_buffer_rescue(item.buffer, 0, item.destination, item.size, &item.state));
    }
}

Times time_rescue(bool one_by_one) {
    const Context context = make_context();
    const Kernel touch = load_kernel(context, "touch");
    std::vector<std::byte> host(rescued_bytes);
    write_pattern(host.data(), host.size(), 0);

    std::vector<Buffer> buffers;
    std::vector<gpumem_rescue_item_t> items(rescued_buffers);
    const auto boundary = [](size_t index) { return index * rescued_bytes / rescued_buffers; };
    for (size_t index = 0; index < items.size(); ++index) {
        gpumem_rescue_item_t &item = items[index];
        item.size = boundary(index + 1) - boundary(index);
        item.destination = &host[boundary(index)];
        item.buffer = buffers.emplace_back(make_buffer(context, item.size)).get();
        check(gpumem_buffer_write(item.buffer, 0, item.destination, item.size));
    }
    const auto checked_seconds_of = [&](const auto &work) {
        std::memset(host.data(), 0, host.size());
        const double seconds = seconds_of(work);
        check_pattern(host.data(), host.size(), 0);
        return seconds;
    };

    const double baseline = checked_seconds_of([&] {
        for (const gpumem_rescue_item_t &item : items) {
            check(gpumem_buffer_read(item.buffer, 0, item.destination, item.size));
        }
    });
    make_a_kernel_fault(context, touch);
    const double ours = checked_seconds_of([&] {
        one_by_one ? rescue_each(items)
                   : check(gpumem_rescue_batch(items.data(), items.size(), nullptr));
    });
    if (std::any_of(items.begin(), items.end(),
                    [](const auto &item) { return item.state != GPUMEM_RESCUED_CLEAN; })) {
        throw std::runtime_error("a rescued buffer is not reported as clean");
    }
    return {ours, baseline};
}

double time_short_kernels() {
    constexpr uint64_t rounds = 15;
    constexpr uint64_t kernels = 1000;
    const uint64_t one = 1;
    const uint64_t nanoseconds = 20'000;
    const Context context = make_context();
    const Kernel kernel = load_kernel(context, "add_slowly");
    uint64_t count = 0;
    const Buffer counter = make_buffer(context, sizeof count);
    check(gpumem_buffer_write(counter.get(), 0, &count, sizeof count));
    const std::array arguments{buffer_argument(counter.get(), GPUMEM_ACCESS_READ),
                               buffer_argument(counter.get(), GPUMEM_ACCESS_READ_WRITE),
                               word_argument(one), word_argument(one), word_argument(nanoseconds)};

    std::vector<double> times(rounds);
    for (double &time : times) {
        time = seconds_of([&] {
            for (uint64_t launch = 0; launch < kernels; ++launch) {
                check(gpumem_kernel_launch(kernel.get(), nullptr, arguments.data(),
                                           arguments.size()));
            }
            check(gpumem_buffer_wait(counter.get(), GPUMEM_WAIT_FOREVER));
        });
    }
    check(gpumem_buffer_read(counter.get(), 0, &count, sizeof count));
    if (count != rounds * kernels) {
        throw std::runtime_error("not every kernel ran");
    }
    return median(times);
}

/// What this program prints when it is run for `part` alone.
std::istringstream output_of_part(const std::string &part, bool debug,
                                  const std::vector<std::string> &launcher = {}) {
    std::vector<std::string> words{"env", debug ? "GPUMEM_DEBUG=1" : "--unset=GPUMEM_DEBUG",
                                   built_file("gpumem_bench"), part_option, part};
    words.insert(words.begin(), launcher.begin(), launcher.end());
    std::vector<char *> arguments(words.size() + 1);
    std::transform(words.begin(), words.end(), arguments.begin(),
                   [](std::string &word) { return word.data(); });
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw std::runtime_error("cannot make a pipe");
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child = 0;
    const int error =
        posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    std::string output;
    for (char letter = 0; read(ends[0], &letter, 1) == 1;) {
        output += letter;
    }
    close(ends[0]);
    int status = 0;
    if (error != 0 || waitpid(child, &status, 0) != child || status != 0) {
        throw std::runtime_error("the process for " + part + " failed");
    }
    return std::istringstream(output);
}

double next_seconds(std::istringstream &output) {
    double seconds = 0;
    if (!(output >> seconds)) {
        throw std::runtime_error("a benchmark's process printed no time");
    }
    return seconds;
}

} // namespace

void run_part(const std::string &part) {
    if (part == "short_kernels") {
        std::printf("%.9f\n", time_short_kernels());
    } else if (part == "rescue" || part == "rescue_one_by_one") {
        const Times times = time_rescue(part != "rescue");
        std::printf("%.9f %.9f\n", times.ours, times.baseline);
    } else if (part == "recover") {
        keep_or_recover();
    } else if (part == receiver_part) {
        receive_shares();
    } else {
        throw std::runtime_error("there is no part called " + part);
    }
}

void rescues(Harness &harness) {
    for (const char *name : {"rescue", "rescue_one_by_one"}) {
        if (harness.wants(name)) {
            std::istringstream output = output_of_part(name, false);
            const Times times{next_seconds(output), next_seconds(output)};
            harness.report(name, times.ours, times.baseline);
            harness.add({"extra_seconds", times.ours - times.baseline});
        }
    }
    if (harness.wants("recover")) {
        std::istringstream output =
            output_of_part("recover", false,
                           {built_file("../../src/cli/gpumem"), "run", "--no-frameworks",
                            "--restarts", std::to_string(recovery_rounds), "--"});
        std::vector<double> ours;
        std::vector<double> baseline;
        for (int round = 0; round < recovery_rounds; ++round) {
            ours.push_back(next_seconds(output));
            baseline.push_back(next_seconds(output));
        }
        harness.report("recover", median(ours), median(baseline));
    }
    if (harness.wants("debug_launches")) {
        std::istringstream with = output_of_part("short_kernels", true);
        std::istringstream without = output_of_part("short_kernels", false);
        const Times times{next_seconds(with), next_seconds(without)};
        harness.report("debug_launches", times.ours, times.baseline);
        harness.add({"slowdown", times.ours / times.baseline});
    }
}

} // namespace bench

// All the targets are in one program, which is built in a fraction of the time that one
// for each would take.
#include "fuzz/target.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <sys/mman.h>

namespace gpumem::fuzz {
namespace {

using Target = bool (*)(std::string_view input);

Target chosen_target() {
    const char *setting = std::getenv("GPUMEM_FUZZ_TARGET");
    const std::string_view choice = setting != nullptr ? setting : "";
    for (const auto &[name, target] : {std::pair{"answer", &check_answer_input},
                                       {"image", &check_image_input},
                                       {"keeper", &check_keeper_input},
                                       {"message", &check_message_input},
                                       {"recording", &check_recording_input},
                                       {"request", &check_request_input},
                                       {"size", &check_size_input},
                                       {"trace", &check_trace_input}}) {
        if (choice == name) {
            return target;
        }
    }
    std::fputs("GPUMEM_FUZZ_TARGET must name a folder of tests/fuzz/corpus\n", stderr);
    std::exit(2);
}

} // namespace

bool run_target(std::string_view input) {
    static const Target target = chosen_target();
    return target(input);
}

void fail_property(const char *file, int line, const char *condition) {
    std::fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    std::abort();
}

Descriptor file_holding(std::string_view bytes) {
    Descriptor file(memfd_create("fuzz", MFD_CLOEXEC));
    EXPECT(file && file.write(bytes));
    return file;
}

std::string path_of(const Descriptor &file) {
    return "/proc/self/fd/" + std::to_string(file.get());
}

} // namespace gpumem::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    gpumem::fuzz::run_target({reinterpret_cast<const char *>(data), size});
    return 0;
}

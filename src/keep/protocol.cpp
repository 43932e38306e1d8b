#include "keep/protocol.h"

#include "base/error.h"

namespace gpumem::keep {

void Greeting::check(const share::Received &received, size_t size) const {
    if (received.size < sizeof(Greeting) || mark != expected_mark) {
        share::refuse_message("it is not one between a program and its keeper");
    }
    if (version != current_version) {
        fail(GPUMEM_ERROR_VERSION_MISMATCH, "a program and its keeper speak versions ", version,
             " and ", current_version, ". Start it with the `gpumem run` of its own release");
    }
    if (received.size != size) {
        share::refuse_message(text("it has ", received.size, " bytes in place of ", size));
    }
    if (received.lost_files) {
        share::fail_for_open_files();
    }
    if (received.had_more_files) {
        share::refuse_message("it came with too many descriptors");
    }
}

} // namespace gpumem::keep

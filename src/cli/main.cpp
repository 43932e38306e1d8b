// The `gpumem` tool. It uses the library through the public header alone.
#include "cli/commands.h"
#include "cli/failure.h"
#include "trace/input_error.h"

#include <cstdio>
#include <new>

namespace gpumem::cli {
namespace {

constexpr int exit_run_failed = 1;
constexpr int exit_wrong_input = 2;

void run(const Arguments &arguments) {
    switch (arguments.command) {
    case Command::help:
        print_help();
        break;
    case Command::version:
        std::printf("gpumem %s\n", gpumem_version_string());
        break;
    case Command::info:
        run_info(arguments);
        break;
    case Command::replay:
        run_replay(arguments);
        break;
    case Command::report:
        run_report(arguments);
        break;
    case Command::run:
        run_program(arguments);
    case Command::rescue_helper:
        run_rescue_helper();
        break;
    }
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
        throw RunError("cannot write to standard output");
    }
}

int report(const char *message, int exit_status, const char *advice = "") {
    std::fprintf(stderr, "gpumem: %s\n%s", message, advice);
    return exit_status;
}

} // namespace
} // namespace gpumem::cli

int main(int argc, char **argv) {
    using namespace gpumem::cli;
    try {
        run(parse_arguments({argv + 1, argv + argc}));
        return 0;
    } catch (const UsageError &error) {
        return report(error.what(), exit_wrong_input, "Try 'gpumem --help'.\n");
    } catch (const StartError &error) {
        return report(error.what(), error.exit_status);
    } catch (const gpumem::trace::Error &error) {
        return report(error.what(), exit_wrong_input);
    } catch (const std::bad_alloc &) {
        return report("out of host memory, whose use grows with the blocks live at once",
                      exit_run_failed);
    } catch (const std::exception &error) {
        return report(error.what(), exit_run_failed);
    }
}

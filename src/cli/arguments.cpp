#include "cli/arguments.h"

#include "base/setting_text.h"
#include "cli/failure.h"

#include <cstdio>
#include <filesystem>
#include <vector>

namespace gpumem::cli {
namespace {

constexpr const char *help_text = R"(Usage:
  gpumem info [--json]
  gpumem replay TRACE [--json] [--limit SIZE] [--verify] [--device N]
  gpumem report TRACE [--text | --json | --html] [-o FILE]
  gpumem run [--restarts N] [--save DIR] [--no-frameworks] -- COMMAND...
  gpumem --version | --help

info shows the driver and its devices, and whether their memory can be rescued after a fault.

replay runs an allocation trace through the pool and reports its peak memory. TRACE is a
file, plain or gzipped, or - for standard input. A program records one if it is run with
GPUMEM_TRACE=FILE. A plain one has one event a line: 'a ID BYTES' allocates and 'f ID' frees.

report sums a trace up: what was live at the peak, leaks, and any fault. It prints text, or
with -o writes an HTML page that also draws memory over time. It needs no GPU.

run starts a command. In every Python process from there on down, PyTorch and CuPy allocate
from gpumem's pool, with no change to the program. It also holds the GPU memory that the
command asks it to keep, so that the command finds it again after a crash.

rescue-helper is started by the library to read memory after a fault. Do not run it by hand.

Options:
  --json         print the result as JSON
  --text, --html give the report as text or as a page, wherever it goes
  --limit SIZE   the most memory the pool may hold, such as 16GiB or 80%
  --verify       mark both ends of each block, and check the marks at its free
  --device N     the device's ordinal (default: 0)
  -o, --output FILE
                 the file that report writes, or - for standard output. It gets a page,
                 unless it ends in .txt or .json or an option asks for another format
  --restarts N   start the command again up to N times if it fails (default: 0)
  --save DIR     if the last try fails, write what is kept to safetensors files in DIR
  --no-frameworks
                 leave PyTorch and CuPy on their own allocators

Environment:
  GPUMEM_DRIVER  'sim' for the simulator, or a driver's path (default: NVIDIA's driver)
  GPUMEM_LIMIT   the default of --limit

Exit status: 0 for success, 1 if the run failed, 2 if the command line or the trace is wrong.
run gives its command's status, or 126 if that cannot be started and 127 if it is not found.
)";

constexpr const char *expected_commands = "expected 'info', 'replay', 'report' or 'run'";

bool asks_for_help(const std::string &word) {
    return word == "--help" || word == "-h";
}

Command parse_command(const std::string &word) {
    if (asks_for_help(word) || word == "help") {
        return Command::help;
    }
    if (word == "--version") {
        return Command::version;
    }
    if (word == "info") {
        return Command::info;
    }
    if (word == "replay") {
        return Command::replay;
    }
    if (word == "report") {
        return Command::report;
    }
    if (word == "run") {
        return Command::run;
    }
    if (word == "rescue-helper") {
        return Command::rescue_helper;
    }
    throw UsageError("unknown command '" + word + "': " + expected_commands);
}

std::string take_word(std::span<char *const> &words) {
    std::string word = words.front();
    words = words.subspan(1);
    return word;
}

// The value of `name`, given as "name=VALUE" or "name VALUE". Nothing if `word` is another option.
std::optional<std::string> take_value(const std::string &name, const std::string &word,
                                      std::span<char *const> &words) {
    if (word.starts_with(name + "=")) {
        return word.substr(name.size() + 1);
    }
    if (word != name) {
        return std::nullopt;
    }
    if (words.empty()) {
        throw UsageError(name + " needs a value");
    }
    return take_word(words);
}

int32_t parse_device(const std::string &text) {
    const std::optional<uint64_t> device = read_count(text, INT32_MAX);
    if (!device) {
        throw UsageError("--device: '" + text + "' is not a device's ordinal, such as 0");
    }
    return static_cast<int32_t>(*device);
}

uint64_t parse_restarts(const std::string &text) {
    const std::optional<uint64_t> count = read_count(text, UINT64_MAX);
    if (!count) {
        throw UsageError("--restarts: '" + text + "' is not a count, such as 3");
    }
    return *count;
}

// False if `word` names no format.
bool take_format(const std::string &word, Arguments &arguments) {
    for (const auto &[name, format] :
         {std::pair("--text", Format::text), std::pair("--json", Format::json),
          std::pair("--html", Format::html)}) {
        if (word == name) {
            if (arguments.format.value_or(format) != format) {
                throw UsageError("choose one of --text, --json and --html");
            }
            arguments.format = format;
            return true;
        }
    }
    return false;
}

Format format_for_output(const std::string &output) {
    const std::string extension = std::filesystem::path(output).extension();
    if (output.empty() || is_word(extension, ".txt")) {
        return Format::text;
    }
    return is_word(extension, ".json") ? Format::json : Format::html;
}

// False if `word` is not an option of the command.
bool take_option(const std::string &word, std::span<char *const> &words, Arguments &arguments) {
    if (arguments.command == Command::report) {
        const auto output = take_value(word == "-o" ? "-o" : "--output", word, words);
        if (output && output->empty()) {
            throw UsageError("missing output: name a file, as in -o page.html");
        }
        arguments.output = output.value_or(arguments.output);
        return output || take_format(word, arguments);
    }
    const bool replays = arguments.command == Command::replay;
    if (word == "--json" && (replays || arguments.command == Command::info)) {
        return take_format(word, arguments);
    }
    if (!replays) {
        return false;
    }
    if (word == "--verify") {
        arguments.verify = true;
    } else if (const auto limit = take_value("--limit", word, words)) {
        parse_limit(*limit, 100); // so that a wrong one is reported even with no driver
        arguments.limit = limit;
    } else if (const auto device = take_value("--device", word, words)) {
        arguments.device = parse_device(*device);
    } else {
        return false;
    }
    return true;
}

// The options end where the program's words begin, so that its own are never taken for ours.
Arguments parse_run(std::span<char *const> words) {
    Arguments arguments;
    arguments.command = Command::run;
    while (!words.empty() && words.front()[0] == '-') {
        const std::string word = take_word(words);
        if (word == "--") {
            break;
        }
        if (asks_for_help(word)) {
            return Arguments{};
        }
        if (word == "--no-frameworks") {
            arguments.frameworks = false;
        } else if (const auto restarts = take_value("--restarts", word, words)) {
            arguments.restarts = parse_restarts(*restarts);
        } else if (const auto folder = take_value("--save", word, words)) {
            if (folder->empty() || *folder == "--") {
                throw UsageError("missing folder: name one, as in --save saved");
            }
            arguments.save_folder = *folder;
        } else {
            throw UsageError("unknown option '" + word + "'");
        }
    }
    if (words.empty()) {
        throw UsageError("missing program: name one, as in 'gpumem run -- python train.py'");
    }
    arguments.program.assign(words.begin(), words.end());
    return arguments;
}

} // namespace

Arguments parse_arguments(std::span<char *const> words) {
    if (words.empty()) {
        throw UsageError(std::string("missing command: ") + expected_commands);
    }
    Arguments arguments;
    arguments.command = parse_command(take_word(words));
    if (arguments.command == Command::help) {
        return arguments;
    }
    if (arguments.command == Command::run) {
        return parse_run(words);
    }

    std::vector<std::string> operands;
    bool options_ended = false;
    while (!words.empty()) {
        const std::string word = take_word(words);
        if (options_ended || word == "-" || !word.starts_with('-')) {
            operands.push_back(word);
        } else if (word == "--") {
            options_ended = true;
        } else if (asks_for_help(word)) {
            return Arguments{};
        } else if (!take_option(word, words, arguments)) {
            throw UsageError("unknown option '" + word + "'");
        }
    }

    const bool reports = arguments.command == Command::report;
    const size_t expected = reports || arguments.command == Command::replay ? 1 : 0;
    if (operands.size() > expected) {
        throw UsageError("unexpected argument '" + operands[expected] + "'");
    }
    if (operands.size() < expected) {
        throw UsageError("missing trace: name a file, or - for standard input");
    }
    if (reports) {
        arguments.format = arguments.format.value_or(format_for_output(arguments.output));
        arguments.output = arguments.output.empty() ? "-" : arguments.output;
    }
    if (!operands.empty()) {
        arguments.trace = operands.front();
    }
    return arguments;
}

uint64_t parse_limit(const std::string &text, uint64_t device_bytes) {
    uint64_t bytes = UINT64_MAX;
    if (!means_no_limit(text) &&
        gpumem_size_parse(text.c_str(), device_bytes, &bytes) != GPUMEM_SUCCESS) {
        throw UsageError(std::string("--limit: ") + gpumem_last_error_message());
    }
    return bytes;
}

void print_help() {
    std::fputs(help_text, stdout);
}

} // namespace gpumem::cli

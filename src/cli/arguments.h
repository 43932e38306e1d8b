// The tool's command line.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gpumem::cli {

enum class Command : uint8_t { help, version, info, replay, report, run, rescue_helper };

enum class Format : uint8_t { text, json, html };

struct Arguments {
    Command command = Command::help;
    std::optional<Format> format;
    bool verify = false;
    bool frameworks = true;
    int32_t device = 0;
    std::optional<std::string> limit; // as text, since a percentage needs the device's size
    std::string trace;
    std::string output;          // "-" is standard output
    std::vector<char *> program; // its name and arguments
    uint64_t restarts = 0;
    std::string save_folder;
};

// `words` are those after the program's name. Throws UsageError.
Arguments parse_arguments(std::span<char *const> words);

// Throws UsageError.
uint64_t parse_limit(const std::string &text, uint64_t device_bytes);

void print_help();

} // namespace gpumem::cli

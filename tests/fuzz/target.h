// What the fuzz targets share. A target aborts if a property fails, and otherwise says whether the
// parser accepted its input.
#pragma once

#include "base/descriptor.h"

#include <string>
#include <string_view>

#define EXPECT(condition)                                                                          \
    ((condition) ? void() : ::gpumem::fuzz::fail_property(__FILE__, __LINE__, #condition))

namespace gpumem::fuzz {

bool check_answer_input(std::string_view input);
bool check_image_input(std::string_view input);
bool check_keeper_input(std::string_view input);
bool check_message_input(std::string_view input);
bool check_recording_input(std::string_view input);
bool check_request_input(std::string_view input);
bool check_size_input(std::string_view input);
bool check_trace_input(std::string_view input);

// Runs the target that GPUMEM_FUZZ_TARGET names.
bool run_target(std::string_view input);

[[noreturn]] void fail_property(const char *file, int line, const char *condition);

inline bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

// A file in memory.
Descriptor file_holding(std::string_view bytes);
std::string path_of(const Descriptor &file);

} // namespace gpumem::fuzz

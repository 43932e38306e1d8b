// `gpumem run --save`: writes the kept states to safetensors files. docs/keeping.md has the format.
#pragma once

#include <filesystem>
#include <functional>

namespace gpumem::cli {

// Makes the folder, and reports one that cannot be written before any work is spent. Throws
// RunError.
void prepare_save_folder(const std::filesystem::path &folder);

// Says on standard error what became of each state. This is where the keeper first uses CUDA.
void save_states(const std::filesystem::path &folder, const std::function<bool()> &must_stop);

} // namespace gpumem::cli

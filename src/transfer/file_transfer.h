// Blocking copies between buffers and files.
#pragma once

#include "transfer/part.h"

namespace gpumem {

struct FileCopy {
    Part part;
    uint64_t file_offset;
};

void write_from_file(const FileCopy &copy, const char *path);

/// The descriptor stays the caller's, and its position is not used.
void copy_batch_from_file(std::span<const FileCopy> copies, int descriptor);

/// The file appears whole or not at all.
void read_to_file(const Part &source, const char *path);

} // namespace gpumem

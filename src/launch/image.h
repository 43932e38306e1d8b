// A module's bytes, made safe to hand to the driver.
#pragma once

#include <string>
#include <string_view>

namespace gpumem {

/// The driver takes no size: it believes the lengths in a binary's headers, and reads PTX up to a
/// NUL. So this checks those lengths, and returns an aligned copy that ends in a NUL.
std::string checked_image(std::string_view bytes);

/// Up to 4 GiB from a regular file, and 256 MiB from any other.
std::string read_image_file(const char *path);

} // namespace gpumem

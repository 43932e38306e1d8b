#pragma once

#include <stdexcept>

namespace gpumem::trace {

// A trace that cannot be read, or a wrong line in one. The message names the trace and the cause.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

} // namespace gpumem::trace

// A launch's arguments, checked and laid out for the driver.
#pragma once

#include "launch/loaded_code.h"
#include "memory/buffer.h"

namespace gpumem {

/// Refuses a value that is not a GPUMEM_ACCESS_* constant.
Access access_from(uint32_t access);

/// Keeps the buffers alive for as long as it lives.
class Arguments {
public:
    /// `sizes` has the kernel's parameter sizes, or is null if the driver cannot tell them.
    Arguments(std::span<const gpumem_argument_t> given, const std::vector<uint32_t> *sizes,
              const Stream &stream);

    void **parameters() noexcept { return parameters_.begin(); }
    UseList &uses() noexcept { return uses_; }

private:
    void add(const gpumem_argument_t &argument, const std::vector<uint32_t> *sizes,
             const Stream &stream);
    uint64_t add_buffer(const gpumem_argument_t &argument, const Stream &stream);

    SmallVector<Ref<Buffer>, 8> buffers_;
    SmallVector<uint64_t, 16> addresses_; // never grows: `parameters_` points into it
    SmallVector<void *, 16> parameters_;
    UseList uses_;
};

} // namespace gpumem

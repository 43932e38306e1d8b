// The one exception type. The API layer turns it into a status.
#pragma once

#include "base/text.h"

#include <exception>
#include <gpumem.h>
#include <memory>

namespace gpumem {

/// Copying an Error never allocates, so it can be stored and passed on where nothing may fail.
class Error : public std::exception {
public:
    Error() noexcept = default;
    Error(gpumem_status_t status, std::string message, int32_t driver_code = 0);

    /// An error whose message is static, for when the host has no memory to spare.
    static Error literal(gpumem_status_t status, const char *message) noexcept;

    /// The exception that is being handled, whatever its type.
    static Error current() noexcept;

    const char *what() const noexcept override { return owned_ ? owned_->c_str() : literal_; }
    gpumem_status_t status() const noexcept { return status_; }
    int32_t driver_code() const noexcept { return driver_code_; }
    bool is_fatal() const noexcept;
    /// Whether it means that none of the device's work can touch memory any more.
    bool ends_all_work() const noexcept {
        return status_ == GPUMEM_ERROR_DEVICE_FAULT || status_ == GPUMEM_ERROR_CONTEXT_LOST;
    }

    /// Whether the cause is earlier work on the GPU rather than the call that failed.
    bool is_asynchronous() const noexcept { return status_ == GPUMEM_ERROR_DEVICE_FAULT; }

    /// The same error, with `prefix` before its message.
    Error prefixed(std::string_view prefix) const;

private:
    gpumem_status_t status_ = GPUMEM_SUCCESS;
    int32_t driver_code_ = 0;
    const char *literal_ = "";
    std::shared_ptr<const std::string> owned_;
};

bool is_fatal(gpumem_status_t status) noexcept;
const char *status_name(gpumem_status_t status) noexcept;

/// Throws an Error whose message is the parts joined. Kept out of line, and given its parts by
/// value, so that a check on a hot path costs a compare and a branch.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void
fail(gpumem_status_t status, Parts... parts) { // NOLINT(performance-unnecessary-value-param)
    throw Error(status, text(parts...));
}

} // namespace gpumem

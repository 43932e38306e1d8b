#include "api/call.h"

namespace gpumem::api {

gpumem_status_t report_current_error() noexcept {
    const Error error = Error::current();
    set_last_error(error);
    return error.status();
}

} // namespace gpumem::api

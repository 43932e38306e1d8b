// The version, statuses and errors. None of it needs the driver.
#include "api/structs.h"
#include "base/settings.h"
#include "base/wait_callback.h"
#include "device/fault_registry.h"

#include <cstring>

using namespace gpumem;
using namespace gpumem::api;

namespace {

void write_error(const Error &error, gpumem_error_info_t *out) {
    gpumem_error_info_t info{};
    info.status = error.status();
    info.driver_code = error.driver_code();
    info.flags = error.is_asynchronous() ? uint32_t{GPUMEM_DETAIL_ASYNCHRONOUS} : 0;
    info.message_size = std::strlen(error.what()) + 1;
    write_resized(&info, sizeof info, out);
}

template <typename Source>
gpumem_status_t copy_error(char *message, size_t capacity, gpumem_error_info_t *out,
                           Source &&source) noexcept {
    try {
        // An exit handler is where the errors of destructors get printed.
        process::require_not_forked();
        require_bytes(message, capacity, "message");
        require_result(out);
        const Error error = source();
        write_error(error, out);
        if (capacity != 0) {
            message[std::string_view(error.what()).copy(message, capacity - 1)] = '\0';
        }
        return GPUMEM_SUCCESS;
    } catch (...) {
        return report_current_error();
    }
}

} // namespace

uint32_t gpumem_version() {
    return GPUMEM_VERSION_MAJOR * 10000 + GPUMEM_VERSION_MINOR * 100 + GPUMEM_VERSION_PATCH;
}

const char *gpumem_version_string() {
    return GPUMEM_BUILD_VERSION;
}

const char *gpumem_status_name(gpumem_status_t status) {
    return status_name(status);
}

int32_t gpumem_status_is_fatal(gpumem_status_t status) {
    return is_fatal(status) ? 1 : 0;
}

const char *gpumem_last_error_message() {
    return last_error().what();
}

gpumem_status_t gpumem_last_error_get(gpumem_error_info_t *out) {
    try {
        require_result(out);
        write_error(last_error(), out);
        return GPUMEM_SUCCESS;
    } catch (...) {
        return GPUMEM_ERROR_INVALID_ARGUMENT;
    }
}

gpumem_status_t gpumem_fault_get(int32_t device, char *message, size_t message_capacity,
                                 gpumem_error_info_t *out) {
    return copy_error(message, message_capacity, out, [&] { return fault_registry::read(device); });
}

gpumem_status_t gpumem_deferred_error_take(char *message, size_t message_capacity,
                                           gpumem_error_info_t *out) {
    return copy_error(message, message_capacity, out, take_deferred_error);
}

gpumem_status_t gpumem_fault_set_callback(gpumem_fault_callback_t callback, void *user_data) {
    return call([&] { fault_registry::set_callback(callback, user_data); });
}

gpumem_status_t gpumem_wait_set_callback(gpumem_wait_callback_t callback, void *user_data) {
    return call([&] { wait_callback::set(callback, user_data); });
}

gpumem_status_t gpumem_size_parse(const char *text, uint64_t whole, uint64_t *out) {
    return produce(out, [&] { return parse_size(require(text, "text"), whole); });
}

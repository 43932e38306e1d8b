#include "base/handle_table.h"

#include "base/immortal.h"
#include "base/lock_order.h"
#include "base/process.h"

#include <list>

namespace gpumem {
namespace {

constexpr std::array type_names{"context", "stream", "event",        "buffer", "module", "kernel",
                                "graph",   "heap",   "private_pool", "state",  "region"};

const char *name_of(HandleType type) {
    return type_names.at(static_cast<size_t>(type) - 1);
}

struct FreedLabels {
    Mutex<LockRank::leaf> mutex;
    std::list<std::pair<uint64_t, std::string>> latest; // an empty deque would need memory
};

FreedLabels &freed_labels() noexcept {
    static Immortal<FreedLabels> instance;
    return *instance;
}

std::string fate_of(Handle handle) {
    if (!process::is_forked()) { // The lock may have been held at the fork.
        const std::lock_guard lock(freed_labels().mutex);
        for (const auto &[bits, label] : freed_labels().latest) {
            if (bits == handle.bits) {
                return text("\"", label, "\" was already freed");
            }
        }
    }
    return "it was already freed, or never given out";
}

} // namespace

void remember_freed(Handle handle, const char *label) {
    constexpr size_t most_remembered = 4096;
    const std::lock_guard lock(freed_labels().mutex);
    freed_labels().latest.emplace_back(handle.bits, label);
    if (freed_labels().latest.size() > most_remembered) {
        freed_labels().latest.pop_front();
    }
}

void throw_invalid_handle(Handle handle, HandleType expected) {
    const char *name = name_of(expected);
    if (handle.bits == 0) {
        fail(GPUMEM_ERROR_INVALID_HANDLE, "the ", name, " handle is NULL");
    }
    const std::string subject = text("invalid ", name, " handle ", Hex{handle.bits}, ": ");
    if (handle.has_type(expected)) {
        fail(GPUMEM_ERROR_INVALID_HANDLE, subject, fate_of(handle));
    }
    for (size_t number = 1; number <= type_names.size(); ++number) {
        if (const auto type = static_cast<HandleType>(number); handle.has_type(type)) {
            fail(GPUMEM_ERROR_INVALID_HANDLE, subject, "its type is ", name_of(type));
        }
    }
    fail(GPUMEM_ERROR_INVALID_HANDLE, subject, "it is not a gpumem handle");
}

} // namespace gpumem

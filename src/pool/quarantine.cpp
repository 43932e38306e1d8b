#include "pool/quarantine.h"

#include "base/address_space.h"
#include "base/error_store.h"
#include "base/process.h"
#include "device/buffer_registry.h"

namespace gpumem {

void Quarantine::add(Range addresses) {
    // The pools and the host need addresses too.
    const uint64_t most_bytes = std::min(uint64_t{1} << 40, address_allowance());
    const std::lock_guard lock(mutex_);
    ranges_.push_back(addresses);
    bytes_ += addresses.size();
    while (ranges_.size() > buffer_registry::remembered_frees || bytes_ > most_bytes) {
        free_oldest();
    }
}

Quarantine::~Quarantine() {
    while (!ranges_.empty()) {
        free_oldest();
    }
}

void Quarantine::free_oldest() noexcept {
    const Range oldest = ranges_.front();
    ranges_.pop_front();
    bytes_ -= oldest.size();
    if (process::is_running()) {
        deferring_errors([&] {
            driver_.check(driver_.cuMemAddressFree(oldest.begin, oldest.size()),
                          "cuMemAddressFree");
        });
    }
}

} // namespace gpumem

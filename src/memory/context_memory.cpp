#include "memory/context_memory.h"

#include "base/diagnostics.h"
#include "base/worker.h"
#include "device/per_device.h"
#include "driver/device_query.h"
#include "stream/callback.h"

namespace gpumem {
namespace {

thread_local bool in_pressure_callback = false;

PoolSettings unlimited(PoolSettings settings) noexcept {
    settings.limit = PoolSettings::no_limit;
    settings.reuse = Arena::Reuse::holding_back;
    settings.is_main = false;
    return settings;
}

/// Mapped host pages are open only to the devices that they were granted to, and any other would
/// fault on their address. A slab is open to all.
PoolSettings reachable_from_all_devices(PoolSettings settings, const Device &device) {
    settings.slabs_only = settings.slabs_only || device_count(device.driver()) > 1;
    return settings;
}

} // namespace

ContextMemory::ContextMemory(std::shared_ptr<Device> device, PoolSettings settings,
                             std::function<void()> release_other,
                             std::function<void()> release_retired)
    : device_(std::move(device)),
      quarantine_(diagnostics.debug ? shared_on<Quarantine>(device_, device_->driver()) : nullptr),
      streams_(device_), pools_{{{*device_, MemoryKind::device, settings, *this},
                                 {*device_, MemoryKind::pinned,
                                  reachable_from_all_devices(unlimited(settings), *device_), *this},
                                 {*device_, MemoryKind::managed, unlimited(settings), *this},
                                 {*device_, MemoryKind::device, unlimited(settings), *this},
                                 {*device_, MemoryKind::pinned, unlimited(settings), *this}}},
      default_stream_arena_(
          pool(MemoryKind::device).open_arena(streams_.default_stream().tail().timeline)),
      release_other_(std::move(release_other)), release_retired_(std::move(release_retired)) {}

void ContextMemory::set_pressure_callback(gpumem_pressure_callback_t callback, void *user_data) {
    const std::lock_guard lock(mutex_);
    pressure_callback_ = {callback, user_data};
}

void ContextMemory::release_elsewhere(const Pool &needy) {
    const auto is_on_host = [](const Pool &pool) { return pool.kind() == MemoryKind::pinned; };
    for (Pool &pool : pools_) {
        if (&pool != &needy && is_on_host(pool) == is_on_host(needy)) {
            pool.trim(0);
        }
    }
    if (!is_on_host(needy)) {
        release_other_();
    }
}

bool ContextMemory::ask_user(MemoryKind kind, uint64_t size) {
    std::vector<PressureCallback> callbacks = list_collectors();
    if (const std::lock_guard lock(mutex_); pressure_callback_.function != nullptr) {
        // First, since what it lets go of may be left for a collector to free.
        callbacks.insert(callbacks.begin(), pressure_callback_);
    }
    if (callbacks.empty() || in_pressure_callback) {
        return false;
    }
    in_pressure_callback = true;
    for (const PressureCallback &callback : callbacks) {
        deferring_errors(
            [&] { callback.function(callback.user_data, static_cast<uint32_t>(kind), size); });
    }
    in_pressure_callback = false;
    if (diagnostics.guards()) { // What it freed is held until its margins are checked.
        wait_for_unmapping(Deadline::interruptible());
    }
    return true;
}

void ContextMemory::wait_for_unmapping(const Deadline &deadline) {
    if (!ReleaseScope::is_holding_a_task()) {
        unmappings_.wait(deadline);
    }
}

void ContextMemory::wait_for_releases(const Deadline &deadline) {
    if (!ReleaseScope::is_holding_a_task() && !is_in_callback()) {
        releases_.wait(deadline);
    }
}

void ContextMemory::add_mapping(uint64_t begin, PageMapping &mapping) {
    const std::lock_guard lock(mappings_mutex_);
    for (const std::shared_ptr<Device> &peer : peers_) {
        mapping.open_to_peer(*peer);
    }
    mappings_[begin] = &mapping;
}

void ContextMemory::remove_mapping(uint64_t begin) noexcept {
    const std::lock_guard lock(mappings_mutex_);
    mappings_.erase(begin);
}

bool ContextMemory::visit_page_at(uint64_t address, const PageVisitor &visit) {
    if (pool(MemoryKind::device).visit_page_at(address, visit)) {
        return true;
    }
    const std::lock_guard lock(mappings_mutex_);
    const auto next = mappings_.upper_bound(address);
    return next != mappings_.begin() && std::prev(next)->second->visit_page_at(address, visit);
}

void ContextMemory::enable_peer(int ordinal) {
    const Driver &driver = device_->driver();
    const CUdevice raw_peer = device_at(driver, ordinal);
    device_->probe();
    if (ordinal == device_->ordinal()) {
        return;
    }
    int has_path = 0;
    driver.check(driver.cuDeviceCanAccessPeer(&has_path, raw_peer, device_->raw()),
                 "cuDeviceCanAccessPeer");
    if (has_path == 0) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "device ", ordinal, " has no peer path to device ",
             device_->ordinal(), "; copies between the two still work");
    }
    std::shared_ptr<Device> peer = DeviceOrder::acquire_device(ordinal);
    if (has_peer(*peer)) {
        return;
    }

    // Slabs are opened context to context, and pages one by one.
    {
        const DeviceScope scope(*peer);
        const CUresult result = driver.cuCtxEnablePeerAccess(device_->raw_context(), 0);
        peer->check(result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result,
                    "cuCtxEnablePeerAccess");
    }
    for (Pool &pool : pools_) {
        pool.for_each_part([raw_peer](Pool &part) {
            part.with_pages([raw_peer](Pages *pages) {
                if (pages != nullptr) {
                    pages->add_peer(raw_peer);
                }
            });
        });
    }
    const std::lock_guard mappings_lock(mappings_mutex_);
    for (const auto &[begin, mapping] : mappings_) {
        mapping->open_to_peer(*peer);
    }
    const std::lock_guard lock(mutex_);
    peers_.push_back(std::move(peer));
}

std::vector<std::shared_ptr<Device>> ContextMemory::peers() {
    const std::lock_guard lock(mutex_);
    return peers_;
}

bool ContextMemory::has_peer(const Device &other) {
    const std::lock_guard lock(mutex_);
    return std::any_of(peers_.begin(), peers_.end(),
                       [&](const auto &peer) { return peer.get() == &other; });
}

} // namespace gpumem

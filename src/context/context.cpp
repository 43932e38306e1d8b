#include "context/context.h"

#include "base/immortal.h"
#include "base/settings.h"

namespace gpumem {
namespace {

struct SharedContexts {
    std::mutex mutex;
    std::map<int, std::weak_ptr<Context>> by_device;
};

std::shared_ptr<Context> create(std::shared_ptr<Device> device, const ContextSettings &settings) {
    const std::optional<uint64_t> limit =
        settings.limit ? settings.limit : read_size_setting("GPUMEM_LIMIT", device->total_bytes());
    auto context = std::make_unique<Context>(std::move(device), limit.value_or(Pool::no_limit));
    std::shared_ptr<Context> shared(context.release(), [](Context *unowned) {
        ReleaseScope::release(std::unique_ptr<Task>(unowned), Worker::releases());
    });
    for (Pool &pool : shared->home().pools()) {
        pool.arenas().set_owner(shared);
    }
    return shared;
}

} // namespace

std::shared_ptr<Context> Context::open(const ContextSettings &settings) {
    const std::shared_ptr<Device> device = Device::acquire(settings.device);
    if (!settings.shared) {
        return create(device, settings);
    }

    static Immortal<SharedContexts> shared;
    const std::lock_guard lock(shared->mutex);
    std::weak_ptr<Context> &known = shared->by_device[settings.device];
    std::shared_ptr<Context> context = known.lock();
    if (!context || &context->home().device() != device.get()) {
        known = context = create(device, settings);
    }
    const uint64_t limit = context->home().pool(MemoryKind::device).limit();
    if (settings.limit && *settings.limit != limit) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the shared context of device ", settings.device,
             " already exists with ",
             limit == Pool::no_limit ? "no limit" : text("a limit of ", limit),
             ", so it cannot have a limit of ", *settings.limit);
    }
    return context;
}

Context::Context(std::shared_ptr<Device> device, uint64_t limit)
    : home_(std::move(device), limit, [this] { retired_code_.unload(); }) {}

void Context::wait(const Deadline &deadline) {
    home_.streams().timelines().tails().wait(deadline);
    home_.device().probe();
}

void Context::release_put_off() {
    retired_code_.unload();
    for (Pool &pool : home_.pools()) {
        pool.shed_excess();
    }
}

void Context::trim(uint64_t keep_bytes) {
    Device &device = home_.device();
    deferring_errors([&] { device.probe(); });
    for (Pool &pool : home_.pools()) {
        pool.trim(keep_bytes);
    }
    retired_code_.unload();
    device.require_alive();
}

/// Its memory and modules may also be in use on other contexts' streams.
bool Context::is_ready() {
    const std::span<Pool> pools = home_.pools();
    return home_.streams().timelines().tails().have_ended() && retired_code_.have_ended() &&
           std::all_of(pools.begin(), pools.end(),
                       [](Pool &pool) { return pool.pending_marks().have_ended(); });
}

} // namespace gpumem

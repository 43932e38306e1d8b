#include "memory/detached.h"

#include "base/immortal.h"
#include "base/lock_order.h"

namespace gpumem {
namespace {

struct Detached {
    Mutex<LockRank::leaf> mutex;
    std::map<uint64_t, Ref<Buffer>> buffers;
};

Detached &detached() noexcept {
    static Immortal<Detached> instance;
    return *instance;
}

} // namespace

uint64_t detach_buffer(Handle handle) {
    const Ref<Buffer> buffer = HandleTable<Buffer>::find(handle);
    if (buffer->is_slice() || buffer->ownership() != Ownership::pool) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT,
             "only a whole pool buffer can be detached, and this is ",
             buffer->is_slice() ? "a slice" : "foreign memory");
    }
    buffer->wait(Deadline::interruptible());
    buffer->expose();

    // The view is made now so that attaching cannot fail, and its address names an empty buffer.
    Ref<Buffer> view = Buffer::view(buffer, buffer->range(), false);
    const uint64_t address = buffer->size() == 0 ? to_address(&*view) : buffer->address();
    std::map<uint64_t, Ref<Buffer>> entry;
    entry.emplace(address, std::move(view));
    HandleTable<Buffer>::close(handle);

    const std::lock_guard lock(detached().mutex);
    detached().buffers.merge(entry);
    return address;
}

Ref<Buffer> attach_buffer(uint64_t address, uint64_t size) {
    const std::lock_guard lock(detached().mutex);
    const auto found = detached().buffers.find(address);
    if (found == detached().buffers.end()) {
        fail(GPUMEM_ERROR_NOT_FOUND, Hex{address},
             " is not the pointer of a detached buffer, or was already taken back");
    }
    if (found->second->size() != size) {
        fail(GPUMEM_ERROR_SIZE_MISMATCH, "the detached buffer has ", found->second->size(),
             " bytes, not ", size);
    }
    return std::move(detached().buffers.extract(found).mapped());
}

} // namespace gpumem

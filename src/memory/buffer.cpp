#include "memory/buffer.h"

namespace gpumem {
static_assert(sizeof(Slot<Buffer>) == 128);

Buffer::Buffer(const AnyRef &context, Home &home, MemoryKind kind, Arena &arena, Request request)
    : home_(&home), kind_(kind) {
    home.device().require_alive();
    if (request.label != nullptr) {
        copy_label(request.label);
    }
    if (request.size == 0) {
        keeper_ = context;
    } else {
        request.label = label_;
        allocation_ = home.pool(kind).allocate(arena, request, own_work_);
        place(request.size);
    }
}

Buffer::Buffer(AnyRef keeper, Home &home, const ForeignMemory &memory)
    : keeper_(std::move(keeper)), home_(&home), range_(memory.range),
      work_(&home.device().foreign_work()), kind_(memory.kind), ownership_(memory.ownership),
      read_only_(memory.read_only) {
    if (memory.label != nullptr) {
        copy_label(memory.label);
    }
}

Buffer::Buffer(AnyRef keeper, const Buffer &viewed, Range part, bool is_slice) noexcept
    : keeper_(std::move(keeper)), home_(viewed.home_), range_(part), work_(viewed.work_),
      kind_(viewed.kind_), ownership_(viewed.ownership_), read_only_(viewed.read_only_),
      is_slice_(is_slice), is_view_(true), label_(viewed.label_) {}

Ref<Buffer> Buffer::view(const Ref<Buffer> &parent, Range part, bool is_slice) {
    // A view of a view holds the owner directly, so that chains of slices stay one link long.
    AnyRef owner = parent->is_view_ ? parent->keeper_ : static_cast<const AnyRef &>(parent);
    return make_ref<Buffer>(std::move(owner), *parent, part, is_slice);
}

void Buffer::wait(const Deadline &deadline) const {
    Use{&device(), work_, range_, Access::write}.wait(deadline);
}

std::string Buffer::describe(const char *noun) const {
    return *label_ == '\0' ? noun : text(noun, " \"", label_, "\"");
}

void Buffer::release_with(std::unique_ptr<Task> task) {
    extras().release = std::move(task);
}

Buffer::Extras &Buffer::extras() {
    if (!extras_) {
        extras_.reset(std::make_unique<Extras>().release());
    }
    return *extras_;
}

void Buffer::Finish::operator()(Extras *extras) const noexcept {
    const std::unique_ptr<Extras> owned(extras);
    if (owned->release) {
        ReleaseScope::release(std::move(owned->release), Worker::callbacks());
    }
}

void Buffer::copy_label(const char *label) {
    label_ = extras().label.assign(label).c_str();
}

void Buffer::refuse_write() const {
    fail(GPUMEM_ERROR_READ_ONLY, describe(), " is read-only");
}

void Buffer::refuse_device(const Device &other) const {
    device().require_alive();
    other.require_alive();
    fail(GPUMEM_ERROR_INVALID_ARGUMENT, describe(), " is on device ", device().ordinal(),
         " and cannot be used on device ", other.ordinal());
}

} // namespace gpumem

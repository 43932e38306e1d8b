#include "memory/buffer.h"

namespace gpumem {
namespace {

std::string describe(const Buffer &buffer) {
    return *buffer.label() == '\0' ? "the buffer" : text("the buffer \"", buffer.label(), "\"");
}

} // namespace

Buffer::Buffer(AnyRef keeper, Home &home, const ForeignMemory &memory)
    : keeper_(std::move(keeper)), home_(home), range_(memory.range),
      ordering_(&home.device().foreign_ordering()), kind_(memory.kind),
      ownership_(memory.ownership), read_only_(memory.read_only) {
    if (memory.label != nullptr) {
        copy_label(memory.label);
    }
}

Buffer::Buffer(AnyRef keeper, const Buffer &viewed, Range part, bool is_slice) noexcept
    : keeper_(std::move(keeper)), home_(viewed.home_), range_(part), ordering_(viewed.ordering_),
      kind_(viewed.kind_), ownership_(viewed.ownership_), read_only_(viewed.read_only_),
      is_slice_(is_slice), is_view_(true), label_(viewed.label_) {}

Ref<Buffer> Buffer::view(const Ref<Buffer> &parent, Range part, bool is_slice) {
    // A view of a view holds the owner directly, so that chains of slices stay one link long.
    AnyRef owner = parent->is_view_ ? parent->keeper_ : static_cast<const AnyRef &>(parent);
    return make_ref<Buffer>(std::move(owner), *parent, part, is_slice);
}

void Buffer::wait(const Deadline &deadline) const {
    ordering_->conflicts(range_, Access::write).wait(deadline);
    device().probe();
}

void Buffer::copy_label(const char *label) {
    label_storage_ = std::make_unique<const std::string>(label);
    label_ = label_storage_->c_str();
}

void Buffer::refuse_write() const {
    fail(GPUMEM_ERROR_READ_ONLY, describe(*this), " is read-only");
}

void Buffer::refuse_device(const Device &other) const {
    device().require_alive();
    other.require_alive();
    fail(GPUMEM_ERROR_INVALID_ARGUMENT, describe(*this), " is on device ", device().ordinal(),
         " and cannot be used on device ", other.ordinal());
}

} // namespace gpumem

#include "memory/buffer.h"

namespace gpumem {

static_assert(sizeof(Slot<Buffer>) == 128);

struct Buffer::Extras {
    std::shared_ptr<void> context; // for pool memory with no counted block to hold it
    std::string label;
    std::unique_ptr<Backing> backing;
    std::optional<Arena::StatisticsEntry> entry;
    std::shared_ptr<void> token;
    Pool *region_part = nullptr; // for a buffer that has no block to tell it
    bool has_fixed_address = false;
};

Buffer::Buffer(ContextMemory &context_memory, const Description &description, AnyRef parent)
    : parent_(std::move(parent)), context_memory_(&context_memory), range_(description.range),
      kind_(description.kind), ownership_(description.ownership), read_only_(description.read_only),
      alignment_bits_(std::countr_zero(description.alignment)) {
    set_label(description.label);
    if (ownership_ != Ownership::pool) {
        work_ = &DeviceOrder::of(device()).foreign_work();
    }
}

Ref<Buffer> Buffer::allocate(ContextMemory &context_memory, Pool &pool, Arena &arena,
                             Request request) {
    context_memory.device().require_alive();
    Ref<Buffer> buffer = make_ref<Buffer>(
        context_memory,
        Description{.kind = pool.kind(), .label = request.label, .alignment = request.alignment});
    if (request.size == 0 || request.hidden) {
        buffer->hold_context();
    }
    if (request.size != 0) {
        request.label = buffer->label_;
        buffer->allocation_ = pool.allocate(arena, request, buffer->own_work_);
        buffer->place(request.size);
    }
    buffer->note_region(pool);
    return buffer;
}

Buffer::Buffer(AnyRef parent, const Buffer &viewed, Range part, bool is_slice) noexcept
    : parent_(std::move(parent)), context_memory_(viewed.context_memory_), range_(part),
      work_(viewed.work_), kind_(viewed.kind_), ownership_(viewed.ownership_),
      read_only_(viewed.read_only_), is_slice_(is_slice), is_view_(true),
      is_in_region_(viewed.is_in_region_), alignment_bits_(viewed.alignment_bits_),
      label_(viewed.label_) {}

Ref<Buffer> Buffer::view(const Ref<Buffer> &parent, Range part, bool is_slice) {
    // A view of a view holds the owner directly, so that chains of slices stay one link long.
    AnyRef owner = parent->is_view_ ? parent->parent_ : static_cast<const AnyRef &>(parent);
    Ref<Buffer> view = make_ref<Buffer>(std::move(owner), *parent, part, is_slice);
    if (parent->is_view_ && parent->extras_) {
        view->set_label(parent->label_); // The parent's own label may go before the view does.
        if (parent->extras_->token) {
            view->keep(parent->extras_->token);
        }
    }
    return view;
}

/// No address has a handle's top bit, and no later buffer has the same handle.
Use Buffer::use_without_bytes(Access access) const noexcept {
    const Buffer &owner = root();
    const uint64_t place = HandleTable<Buffer>::handle_of(owner).bits;
    return {&device(),           &DeviceOrder::of(device()).foreign_work(),
            {place, place + 1},  access,
            slot_holding(owner), label_};
}

void Buffer::note_without_bytes(const MarkSet &work) const {
    const Use place = use_without_bytes(Access::read);
    const OrderingLocks locks({&place, 1});
    for (const Mark mark : work) {
        place.work->declare(place.range, place.access, mark);
    }
}

void Buffer::remember_work() const {
    note_without_bytes(all_work().conflicts());
}

void Buffer::wait(const Deadline &deadline) const {
    if (range_.empty() || !is_slice_) {
        use_without_bytes(Access::write).conflicts().wait(deadline);
    }
    all_work().wait(deadline);
}

std::string Buffer::describe(const char *noun) const {
    return *label_ == '\0' ? noun : text(noun, " \"", label_, "\"");
}

void Buffer::set_backing(std::unique_ptr<Backing> backing) {
    if (ownership_ == Ownership::pool) {
        hold_context();
    }
    extras().backing = std::move(backing);
}

const Backing *Buffer::backing() const noexcept {
    return extras_ ? extras_->backing.get() : nullptr;
}

void Buffer::keep(std::shared_ptr<void> token) {
    extras().token = std::move(token);
}

Buffer::Extras &Buffer::extras() {
    if (!extras_) {
        extras_.reset(std::make_unique<Extras>().release());
    }
    return *extras_;
}

void Buffer::Finish::operator()(Extras *extras) const noexcept {
    std::default_delete<Extras>()(extras);
}

void Buffer::release_memory() noexcept {
    if (diagnostics.debug && *label_ != '\0') {
        deferring_errors([this] { remember_freed(HandleTable<Buffer>::handle_of(*this), label_); });
    }
    if (!extras_) {
        return;
    }
    // These go first, since the addresses may be another buffer's as soon as the memory has gone.
    extras_->entry.reset();
    extras_->token.reset();
    if (Worker *worker = extras_->backing ? extras_->backing->begin_release(own_work_) : nullptr) {
        ReleaseScope::release(std::move(extras_->backing), *worker);
    }
}

void Buffer::become_view() {
    if (is_view_) {
        return;
    }
    const Ref<Buffer> root = make_ref<Buffer>(
        *context_memory_, Description{.range = range_, .kind = kind_, .alignment = alignment()});
    root->label_ = label_;
    root->is_in_region_ = is_in_region_;
    root->extras_ = std::move(extras_);
    root->allocation_ = std::exchange(allocation_, {});
    root->own_work_ = std::move(own_work_);
    view_instead(root, range_);
}

Buffer &Buffer::root() const noexcept {
    return *Ref<Buffer>::in(is_view_ ? parent_.slot() : slot_holding(*this));
}

void Buffer::view_instead(const Ref<Buffer> &root, Range part) noexcept {
    if (is_exposed()) {
        root->expose();
    }
    deferring_errors(
        [&] { root->note_without_bytes(use_without_bytes(Access::write).conflicts()); });
    range_ = part;
    work_ = root->work_;
    label_ = root->label_;
    is_view_ = true;
    parent_ = root;
}

GrowableMapping *Buffer::growable_mapping() const noexcept {
    return extras_ && extras_->backing ? extras_->backing->growable_mapping() : nullptr;
}

bool Buffer::has_fixed_address() const noexcept {
    return extras_ && extras_->has_fixed_address;
}

void Buffer::fix_address() {
    extras().has_fixed_address = true;
}

void Buffer::note_region(Pool &part) {
    if (part.region() != nullptr) {
        if (!allocation_) {
            extras().region_part = &part;
        }
        is_in_region_ = true;
    }
}

Pool &Buffer::region_part() const noexcept {
    const Buffer &owner = root();
    return owner.allocation_ ? owner.allocation_.arena->pool() : *owner.extras_->region_part;
}

RegionState *Buffer::find_region() const noexcept {
    return region_part().region();
}

void Buffer::prepare_statistics_entry(Arena &arena) {
    extras().entry.emplace(arena, label_);
}

void Buffer::count_as(Range range) noexcept {
    if (extras_ && extras_->entry) {
        extras_->entry->show(range);
        context_memory_->pool(kind_).arenas().note_growth(extras_->entry->arena());
    }
}

void Buffer::hold_context() {
    extras().context = context_memory_->pool(kind_).arenas().common().owner();
}

void Buffer::hide() noexcept {
    extras_->entry.reset();
    if (allocation_) {
        allocation_.arena->hide(allocation_.block);
    }
}

bool Buffer::resize_block(uint64_t size) {
    if (!allocation_ || size >= Request::size_limit ||
        !allocation_.arena->resize(allocation_.block, size, own_work_)) {
        return false;
    }
    place(size);
    note_growth();
    return true;
}

void Buffer::set_label(const char *label) {
    label_ = label == nullptr || *label == '\0' ? "" : extras().label.assign(label).c_str();
}

void Buffer::refuse_write() const {
    fail(GPUMEM_ERROR_READ_ONLY, describe(), " is read-only");
}

void Buffer::require_peer(const Device &other) const {
    device().require_alive();
    other.require_alive();
    if (!is_mapped_by_gpumem()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, describe(), " is foreign memory of device ",
             device().ordinal(), " and cannot be used on device ", other.ordinal());
    }
    if (!context_memory_->has_peer(other)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, describe(), " is on device ", device().ordinal(),
             " and cannot be used on device ", other.ordinal(),
             " without gpumem_context_enable_peer");
    }
    root().admit(other);
}

void Buffer::admit(const Device &peer) const {
    if (extras_ && extras_->backing) {
        extras_->backing->admit(peer);
    }
}

} // namespace gpumem

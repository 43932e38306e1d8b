#include "launch/capture.h"

namespace gpumem {
namespace {

Ref<Buffer> leased_view(Temporaries::Lease lease, uint64_t size) {
    const Buffer &owner = *Ref<Buffer>::in(lease.owner);
    Ref<Buffer> view =
        Buffer::view(Ref<Buffer>::to(owner), {owner.address(), owner.address() + size}, false);
    view->keep(std::move(lease.token));
    return view;
}

} // namespace

bool Capture::Before::operator()(const Use &left, const Use &right) const noexcept {
    const auto key = [](const Use &use) {
        return std::tuple(to_address(use.work), use.access, use.range.begin, use.range.end);
    };
    return key(left) < key(right);
}

void Capture::note(std::span<const Use> uses) {
    const std::lock_guard lock(mutex_);
    for (Use use : uses) {
        owners_.try_emplace(use.owner, AnyRef::to(use.owner));
        use.label = use.label != nullptr ? labels_.emplace(use.label).first->c_str() : nullptr;
        uses_.insert(use);
    }
}

void Capture::note_code(LoadedCode &code) {
    const std::lock_guard lock(mutex_);
    code_.insert(&code);
}

Ref<Buffer> Capture::add_temporary(const Ref<Buffer> &buffer) {
    const std::lock_guard lock(mutex_);
    owners_.try_emplace(buffer.slot(), buffer);
    return leased_view(temporaries_.add(buffer.slot(), buffer->range()), buffer->size());
}

Ref<Buffer> Capture::reuse_temporary(const Request &request) {
    const std::lock_guard lock(mutex_);
    std::optional<Temporaries::Lease> lease =
        temporaries_.reuse(request.size, request.alignment, [this](const SlotHeader *owner) {
            return owners_.at(owner).is_only_reference();
        });
    if (!lease) {
        return {};
    }
    Ref<Buffer> view = leased_view(std::move(*lease), request.size);
    view->set_label(request.label);
    return view;
}

Capture::Contents Capture::take_contents() {
    const std::lock_guard lock(mutex_);
    Contents contents;
    for (const Use &use : uses_) {
        Use *last = contents.uses.empty() ? nullptr : &contents.uses.back();
        if (last != nullptr && last->work == use.work && last->access == use.access &&
            use.range.begin <= last->range.end) {
            last->range.end = std::max(last->range.end, use.range.end);
        } else {
            contents.uses.push_back(use);
        }
    }
    for (const auto &owner : owners_) {
        contents.owners.push_back(owner.second);
    }
    contents.code = code_;
    contents.labels = std::move(labels_);
    return contents;
}

} // namespace gpumem

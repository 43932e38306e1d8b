#include "rescue/read_ahead.h"

#include "driver/device_query.h"
#include "rescue/target.h"
#include "share/pages.h"

namespace gpumem::rescue {
namespace {

/// A call that starts no further than this beyond the last one's end counts as following it.
constexpr uint64_t widest_gap = 8 * mebibyte;

/// Another device's work could still write to this one's memory.
bool is_only_device(const Device &device) {
    const int count = device_count(device.driver());
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        if (const std::shared_ptr<Device> held = Device::find(ordinal); held && &*held != &device) {
            return false;
        }
    }
    return true;
}

} // namespace

bool ReadAhead::serve(Helper &helper, Source &source) {
    Item &item = *source.item;
    ContextMemory &context_memory = *source.context_memory;
    if (device_.lock() != context_memory.shared_device()) {
        forget();
        device_ = context_memory.shared_device();
    }
    if (!may_serve(source)) {
        return false;
    }
    Target target(item.destination, item.path);
    for (uint64_t address = item.range.begin; address < item.range.end;) {
        if (!window_at(address)) {
            forget();
            ask_for(helper, 0, context_memory, address);
        }
        const std::optional<size_t> half = window_at(address);
        if (!half) {
            return false;
        }
        const Window &window = windows_[*half];
        if (windows_[1 - *half].range.begin != window.range.end) {
            ask_for(helper, 1 - *half, context_memory, window.range.end);
        }
        helper.await_until(window.request);
        const uint64_t end = std::min(window.range.end, item.range.end);
        target.append(helper.shared_area() + *half * batch_bytes + (address - window.range.begin),
                      end - address);
        address = end;
    }
    target.finish();
    source.is_finished = true;
    note(source);
    return true;
}

bool ReadAhead::may_serve(const Source &source) const {
    const Device &device = source.context_memory->device();
    const uint64_t begin = source.item->range.begin;
    const bool follows = last_end_ != 0 && begin >= last_end_ && begin - last_end_ <= widest_gap;
    return device.is_dead() && source.item->state != GPUMEM_RESCUED_UNKNOWN &&
           (follows || window_at(begin)) && is_only_device(device);
}

std::optional<size_t> ReadAhead::window_at(uint64_t address) const noexcept {
    for (size_t half = 0; half < windows_.size(); ++half) {
        if (windows_[half].range.contains({address, address + 1})) {
            return half;
        }
    }
    return std::nullopt;
}

/// The window ends early at an address with no page, or with one that cannot be exported.
void ReadAhead::ask_for(Helper &helper, size_t half, ContextMemory &context_memory,
                        uint64_t begin) {
    windows_[half] = {{begin, begin}};
    Request request{.kind = Request::copy};
    std::vector<share::PrivateDescriptor> files;
    files.reserve(most_pages);
    uint64_t size = 0;
    while (files.size() < most_pages && size < batch_bytes) {
        std::optional<share::ExportedPage> page;
        try {
            page = share::export_page_at(context_memory, begin + size);
        } catch (const Error &) { // A call that needs the page will report this.
        }
        if (!page) {
            break;
        }
        const uint64_t length = std::min(page->range.end - (begin + size), batch_bytes - size);
        request.add_piece(request.add_page(page->range.size()), begin + size - page->range.begin,
                          length, half * batch_bytes + size);
        files.push_back(std::move(page->file));
        size += length;
    }
    if (size != 0) {
        const uint64_t number = helper.send(request, share::numbers_of(files));
        helper.rest(); // No further call may ever come.
        windows_[half] = {{begin, begin + size}, number};
    }
}

} // namespace gpumem::rescue

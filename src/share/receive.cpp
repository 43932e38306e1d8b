#include "share/receive.h"

#include "pointer/pointers.h"
#include "share/turns.h"

namespace gpumem::share {
namespace {

class ReceivedBacking final : public Backing {
public:
    ReceivedBacking(std::shared_ptr<Arrival> arrival, Use all_work, std::string metadata,
                    Pointers *device_order) noexcept
        : arrival_(std::move(arrival)), all_work_(all_work), metadata_(std::move(metadata)),
          device_order_(device_order) {}

    const std::shared_ptr<Arrival> &arrival() const noexcept { return arrival_; }
    std::string_view metadata() const noexcept { return metadata_; }

    Worker *begin_release(PendingWork & /*work*/) noexcept override {
        token_ = arrival_->context_memory().unmapping_token();
        return &Worker::releases();
    }

    void admit(const Device &peer) override { arrival_->admit(peer); }

private:
    bool find_work(MarkSet &out) override {
        if (device_order_ != nullptr && !mark_device()) {
            return false;
        }
        if (!device_work_.empty() &&
            ReleaseScope::is_holding_a_task()) { // The free is a blocking one.
            device_work_.wait_until_ended(Deadline::interruptible());
        }
        out.add(device_work_);
        all_work_.collect_conflicts(out);
        return true;
    }

    /// False while a capture is in the way. A trim must not wait for that, so the token goes.
    bool mark_device() {
        if (!device_order_->try_marking(*device_order_->device_work(), device_work_)) {
            token_.reset();
            return false;
        }
        device_order_ = nullptr;
        token_ = token_ ? token_ : arrival_->context_memory().unmapping_token();
        return true;
    }

    std::shared_ptr<void> token_; // goes after the memory has
    std::shared_ptr<Arrival> arrival_;
    Use all_work_; // in the device's record of foreign memory, which outlives the buffer
    std::string metadata_;
    Pointers *device_order_; // until the device has been marked
    MarkSet device_work_;
};

const ReceivedBacking *received_backing(const Buffer &buffer) noexcept {
    return dynamic_cast<const ReceivedBacking *>(buffer.root().backing());
}

void require_device(const DeviceUuid &uuid, const Device &device) {
    if (uuid == uuid_of(device)) {
        return;
    }
    const std::optional<int> ordinal = ordinal_with(uuid);
    refuse_message(text("its memory is on ",
                        ordinal ? text("device ", *ordinal)
                                : "another device, which this process does not see",
                        ", and the context is on device ", device.ordinal()));
}

/// The pool's comes with its peers. A context that keeps its own memory in slabs can still receive.
VirtualMemory memory_for_importing(ContextMemory &context_memory) {
    std::optional<VirtualMemory> memory =
        context_memory.pool(MemoryKind::device).with_pages([](const Pages *pages) {
            return pages != nullptr ? std::optional(pages->memory()) : std::nullopt;
        });
    memory = memory ? memory : VirtualMemory::find(context_memory.device(), MemoryKind::device);
    if (!memory) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "device ", context_memory.device().ordinal(),
             " or its driver cannot map pages, so it cannot receive any");
    }
    return *memory;
}

} // namespace

Arrival::Arrival(AnyRef context, ContextMemory &context_memory, Parcel &parcel)
    : context_(std::move(context)), context_memory_(context_memory),
      files_(std::move(parcel.pages)) {
    require_device(parcel.manifest.device, context_memory.device());
    holds_.reserve(parcel.holds.size());
    for (PrivateDescriptor &hold : parcel.holds) {
        // An owner that has died reuses nothing, and its hold need not be passed on.
        if (Link link(std::move(hold)); link.join()) {
            holds_.push_back(std::move(link));
        }
    }
    if (!files_.empty()) {
        map(parcel.manifest);
        address_ = pages_->range().addresses().begin;
        context_memory_.add_mapping(address_, *this);
    }
}

Arrival::~Arrival() {
    if (pages_) {
        context_memory_.remove_mapping(address_);
    }
}

void Arrival::map(const Manifest &manifest) {
    VirtualMemory memory = memory_for_importing(context_memory_);
    if (std::ranges::all_of(manifest.buffers, &Manifest::Entry::is_read_only)) {
        memory.forbid_writes();
    }
    for (const uint64_t size : manifest.page_sizes) {
        if (size % memory.granularity() != 0) {
            refuse_message(text("the device has no pages of ", Bytes{size}));
        }
    }
    try {
        pages_.emplace(memory, manifest.page_sizes, files_);
    } catch (const Error &error) {
        if (error.driver_code() == 0 || error.driver_code() == CUDA_ERROR_OUT_OF_MEMORY ||
            error.is_fatal()) {
            throw;
        }
        throw Error(GPUMEM_ERROR_INVALID_MESSAGE,
                    text("the message cannot be received: the driver does not take its "
                         "descriptors for the pages that it lists (",
                         error.what(), ")"),
                    error.driver_code());
    }
}

void Arrival::admit(const Device &peer) {
    const std::lock_guard lock(mutex_);
    if (pages_) {
        pages_->range().admit(peer);
    }
}

bool Arrival::visit_page_at(uint64_t address, const PageVisitor &visit) {
    const std::lock_guard lock(mutex_);
    const MappedPage *page = pages_->range().page_at(address);
    if (page != nullptr) {
        visit(pages_->range().memory(), *page);
    }
    return page != nullptr;
}

std::vector<Ref<Buffer>> open_parcel(const AnyRef &context, ContextMemory &context_memory,
                                     Parcel parcel, Pointers *device_order) {
    const auto arrival = std::make_shared<Arrival>(context, context_memory, parcel);
    std::vector<Ref<Buffer>> buffers;
    buffers.reserve(parcel.manifest.buffers.size());
    for (Manifest::Entry &entry : parcel.manifest.buffers) {
        Ref<Buffer> buffer =
            make_ref<Buffer>(context_memory,
                             Buffer::Description{.range = {arrival->address() + entry.range.begin,
                                                           arrival->address() + entry.range.end},
                                                 .ownership = Ownership::received,
                                                 .read_only = entry.is_read_only,
                                                 .label = entry.label.c_str()},
                             context);
        buffer->set_backing(std::make_unique<ReceivedBacking>(
            arrival, buffer->all_work(), std::move(entry.metadata), device_order));
        buffers.push_back(parcel.pair ? make_paired(buffer, std::move(parcel.pair), true)
                                      : std::move(buffer));
    }
    return buffers;
}

Ref<Buffer> receive_buffer(const AnyRef &context, ContextMemory &context_memory, int socket,
                           const ReceiveOptions &options) {
    require_parcel_socket(socket);
    context_memory.device().probe(); // before a message is taken that another context could use
    Parcel parcel = Parcel::receive(socket, Deadline::interruptible(options.timeout_ns));
    if (const size_t count = parcel.manifest.buffers.size(); count != 1) {
        refuse_message(text("it has ", count, " buffers, and this call takes one"));
    }
    return std::move(
        open_parcel(context, context_memory, std::move(parcel), options.device_order).front());
}

Ref<Buffer> fetch_buffer(const AnyRef &context, ContextMemory &context_memory, const Ticket &ticket,
                         const ReceiveOptions &options) {
    context_memory.device().probe();
    const PrivateDescriptor socket = ask_owner(ticket, Deadline::interruptible(options.timeout_ns));
    return receive_buffer(context, context_memory, socket.get(), {0, options.device_order});
}

std::shared_ptr<Arrival> arrival_of(const Buffer &buffer) noexcept {
    const ReceivedBacking *backing = received_backing(buffer);
    return backing != nullptr ? backing->arrival() : nullptr;
}

std::string_view metadata_of(const Buffer &buffer) noexcept {
    const ReceivedBacking *backing = received_backing(buffer);
    return backing != nullptr ? backing->metadata() : std::string_view();
}

} // namespace gpumem::share

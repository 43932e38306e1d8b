// The handles by which torch.multiprocessing passes tensors between processes.
#pragma once

#include "layout.hpp"

namespace gpumem_torch {

/// A handle is a ticket and then one of these letters. gpumem/torch/_sharing.py reads it too.
/// PyTorch's own allocator takes the ticket's first letter for a version that it does not know.
enum class Offered : char { tensor = 't', segment = 's' };

inline bool is_ticket(const std::string &handle) {
    return handle.size() != CUDA_IPC_HANDLE_SIZE && handle.rfind("gpumem", 0) == 0;
}

/// A sent tensor that has been deleted is kept by PyTorch until it next looks at the receivers'
/// counts. Its own allocator makes it look before taking more memory.
inline void collect_sent_tensors(void * /*unused*/, uint32_t /*kind*/, uint64_t /*size*/) noexcept {
    try {
        for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
            c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
        }
    } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the shortage is reported
    }
}

/// The driver's bare handle of a whole slab, which every release of PyTorch opens by itself.
inline caching::ShareableHandle share_in_slab(DevicePool &pool, void *address) {
    for (const gpumem_range_t &slab : reserved_ranges(pool)) {
        if (const uintptr_t offset = number_of(address) - slab.address; offset < slab.size) {
            cudaIpcMemHandle_t handle{};
            C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, static_cast<char *>(address) - offset));
            return {static_cast<ptrdiff_t>(offset), std::string(handle.reserved, sizeof handle)};
        }
    }
    C10_THROW_ERROR(Error, "gpumem cannot send this tensor: the device cannot share its memory");
}

/// `start` is the pointer of gpumem's in which the tensor lies. This waits for the stream, so that
/// no receiver's GPU need wait for a process that may die.
inline caching::ShareableHandle share(DevicePool &pool, void *start, Offered kind, void *address,
                                      cudaStream_t stream) {
    check(gpumem_collector_add(collect_sent_tensors, nullptr));
    std::string handle(GPUMEM_TICKET_SIZE, '\0');
    const gpumem_status_t status =
        gpumem_pointer_offer(start, stream, handle.data(), handle.size());
    if (status == GPUMEM_ERROR_UNSUPPORTED) {
        return share_in_slab(pool, address);
    }
    check(status);
    return {static_cast<char *>(address) - static_cast<char *>(start),
            handle + static_cast<char>(kind)};
}

/// Other processes' memory that is mapped here. All the tensors of a segment use one mapping.
class OpenHandles {
public:
    std::shared_ptr<void> open(DevicePool &pool, const std::string &handle) {
        if (std::shared_ptr<void> known = find(handle)) {
            return known;
        }
        auto options = sized<gpumem_receive_options_t>();
        options.flags = GPUMEM_SHARE_DEVICE_ORDERED;
        gpumem_buffer_t buffer = nullptr;
        check(gpumem_buffer_fetch(pool.context(), handle.data(), handle.size() - 1, &options,
                                  &buffer));
        // It waits, as PyTorch's does, so the sender can reuse the memory once a tensor has gone.
        const std::shared_ptr<void> owner(buffer, gpumem_buffer_free);
        void *address = nullptr;
        check(gpumem_buffer_get_address(buffer, &address));
        std::shared_ptr<void> opened(owner, address);
        remember(handle, opened);
        return opened;
    }

private:
    std::shared_ptr<void> find(const std::string &handle) {
        const std::lock_guard lock(mutex_);
        const auto found = opened_.find(handle);
        return found != opened_.end() ? found->second.lock() : nullptr;
    }

    void remember(const std::string &handle, const std::shared_ptr<void> &memory) {
        const std::lock_guard lock(mutex_);
        if (opened_.size() >= size_to_prune_at_) {
            for (auto each = opened_.begin(); each != opened_.end();) {
                each = each->second.expired() ? opened_.erase(each) : std::next(each);
            }
            size_to_prune_at_ = 2 * opened_.size() + 64;
        }
        opened_[handle] = memory;
    }

    std::mutex mutex_;
    std::map<std::string, std::weak_ptr<void>> opened_;
    size_t size_to_prune_at_ = 0;
};

} // namespace gpumem_torch

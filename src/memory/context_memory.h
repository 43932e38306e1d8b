// What a buffer needs of its context.
#pragma once

#include "base/lock_order.h"
#include "memory/collectors.h"
#include "memory/tokens.h"
#include "pool/pool.h"
#include "pool/quarantine.h"
#include "stream/stream_set.h"

namespace gpumem {

/// Device pages at addresses that are not the pool's.
class PageMapping {
public:
    /// False if it has no page there.
    virtual bool visit_page_at(uint64_t address, const PageVisitor &visit) = 0;
    /// For each of the context's peers, whose work may reach the memory by its address alone.
    virtual void open_to_peer(const Device & /*peer*/) {}

protected:
    ~PageMapping() = default;
};

class ContextMemory final : PressureRelief {
public:
    /// `release_other` frees device memory that is cached outside these pools.
    ContextMemory(std::shared_ptr<Device> device, PoolSettings settings,
                  std::function<void()> release_other, std::function<void()> release_retired);

    Device &device() const noexcept { return *device_; }
    const std::shared_ptr<Device> &shared_device() const noexcept { return device_; }
    StreamSet &streams() noexcept { return streams_; }
    Pool &pool(MemoryKind kind) noexcept { return pools_[static_cast<int>(kind)]; }
    /// Device or pinned memory for the library's own use. It is outside the limit and the
    /// statistics, and brings no work with it.
    Pool &scratch_pool(MemoryKind kind) noexcept { return pools_[3 + static_cast<int>(kind)]; }
    std::span<Pool> pools() noexcept { return pools_; }

    /// For the device buffers that name the default stream. Those that name none have the common
    /// one.
    Arena &default_stream_arena() const noexcept { return default_stream_arena_; }

    void set_pressure_callback(gpumem_pressure_callback_t callback, void *user_data);

    void enable_peer(int ordinal);
    bool has_peer(const Device &other);
    std::vector<std::shared_ptr<Device>> peers();

    /// Where the addresses of freed mappings go in debug mode. Otherwise null.
    const std::shared_ptr<Quarantine> &quarantine() const noexcept { return quarantine_; }

    /// Lists a mapping, so that `visit_page_at` finds its pages.
    void add_mapping(uint64_t begin, PageMapping &mapping);
    void remove_mapping(uint64_t begin) noexcept;
    /// Visits the device page that is mapped at `address`, by the pool or by a listed mapping.
    bool visit_page_at(uint64_t address, const PageVisitor &visit);

    /// Held by whatever still has freed memory mapped or registered.
    std::shared_ptr<void> unmapping_token() noexcept { return unmappings_.take(); }
    /// Waits for the tokens that have been given out so far.
    void wait_for_unmapping(const Deadline &deadline);

    /// Held from the free of adopted or registered memory until its release callback has returned.
    std::shared_ptr<void> release_token() noexcept { return releases_.take(); }
    /// As `wait_for_unmapping`. It does nothing in a callback, which could be waiting for itself.
    void wait_for_releases(const Deadline &deadline);

    /// A bit for each device that advice has named. A new buffer must not inherit advice.
    std::atomic<uint64_t> advised_devices{0};

private:
    Captures::Ticket notice_capture_on(CUstream stream) override {
        return streams_.captures().notice_on(stream);
    }
    void release_elsewhere(const Pool &needy) override;
    void release_retired() override { release_retired_(); }
    bool ask_user(MemoryKind kind, uint64_t size) override;

    std::shared_ptr<Device> device_;
    std::vector<std::shared_ptr<Device>> peers_;
    std::shared_ptr<Quarantine> quarantine_;
    StreamSet streams_;
    std::array<Pool, 5> pools_;
    Arena &default_stream_arena_;
    std::function<void()> release_other_;
    std::function<void()> release_retired_;
    Tokens unmappings_;
    Tokens releases_;

    Mutex<LockRank::registry> mappings_mutex_;
    std::map<uint64_t, PageMapping *> mappings_;

    // For the callback. `peers_` changes under both mutexes, and is read under either.
    Mutex<LockRank::leaf> mutex_;
    PressureCallback pressure_callback_;
};

} // namespace gpumem

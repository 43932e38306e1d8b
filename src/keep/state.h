// What a state handle names: some kept memory, and the marks that say whether it is whole.
//
// The mark is one word of device memory, which is kept with the state and written in stream order.
// So it survives whatever the state survives, and tells how far the GPU really came.
#pragma once

#include "device/driver_event.h"
#include "keep/journal.h"
#include "memory/buffer.h"

namespace gpumem::keep {

class State {
public:
    static constexpr HandleType handle_type = HandleType::state;

    struct Marks {
        Ref<Buffer> memory;
        MarkWord word; // of the last update that was ended
        Journal journal;
    };

    struct Parts {
        std::string name;
        Entry entry;
        std::vector<Ref<Buffer>> buffers;
        bool is_recovered = false;
        std::optional<Marks> marks;
        std::shared_ptr<const std::atomic<bool>> claim; // null if there is no keeper
    };

    /// `context` keeps `context_memory` alive.
    State(AnyRef context, ContextMemory &context_memory, Parts parts);

    ContextMemory &context_memory() const noexcept { return context_memory_; }
    Device &device() const noexcept { return context_memory_.device(); }
    const Entry &entry() const noexcept { return parts_.entry; }
    bool is_kept() const noexcept { return parts_.claim && *parts_.claim; }
    size_t buffer_count() const noexcept { return parts_.is_recovered ? parts_.buffers.size() : 0; }
    Ref<Buffer> buffer(size_t index) const;

    void begin_update(bool on_all_streams, Stream &stream);
    void end_update(uint64_t step, std::string_view host_values, Stream &stream);

    /// Waits for its marks, then reports any fault.
    void wait(const Deadline &deadline) const;

private:
    enum class Phase : uint8_t { whole, updating, in_a_call };

    /// Runs `mark` with the state to itself, unless nothing is kept.
    template <typename Action>
    void advance(Phase from, Phase to, Stream &stream, Action &&mark);
    void queue_word(MarkWord word, Stream &stream);
    bool can_order_all_streams() const noexcept;
    UntrackedWork::Permit permit_all_streams() const;

    AnyRef context_;
    ContextMemory &context_memory_;
    Parts parts_;
    std::vector<Use> uses_; // of each mark

    // Whoever sets `in_a_call` owns the marks and the rest of these.
    std::atomic<Phase> phase_{Phase::whole};
    bool is_on_all_streams_ = false;
    std::optional<DriverEvent> begun_;
};

} // namespace gpumem::keep

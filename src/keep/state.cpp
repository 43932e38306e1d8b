#include "keep/state.h"

namespace gpumem::keep {

State::State(AnyRef context, ContextMemory &context_memory, Parts parts)
    : context_(std::move(context)), context_memory_(context_memory), parts_(std::move(parts)) {
    if (parts_.marks) {
        // As a read, a mark follows the earlier writes and holds up the later ones, and no reader.
        uses_.reserve(parts_.buffers.size() + 1);
        uses_.push_back(parts_.marks->memory->use(Access::write));
        for (const Ref<Buffer> &buffer : parts_.buffers) {
            uses_.push_back(buffer->use(Access::read));
        }
    }
}

Ref<Buffer> State::buffer(size_t index) const {
    if (index >= buffer_count()) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "there is no buffer ", index, " among the ", buffer_count(),
             " that were recovered as \"", parts_.name, "\"");
    }
    return Buffer::view(parts_.buffers[index], parts_.buffers[index]->range(), true);
}

template <typename Action>
void State::advance(Phase from, Phase to, Stream &stream, Action &&mark) {
    stream.require_device(device(), "the state");
    if (parts_.claim && !is_kept()) {
        fail(GPUMEM_ERROR_INVALID_STATE, "\"", parts_.name,
             "\" has since been kept again, recovered or discarded, so this handle cannot mark it");
    }
    if (parts_.claim && !parts_.marks) {
        fail(GPUMEM_ERROR_INVALID_STATE, "\"", parts_.name,
             "\" was kept as a plain buffer, with no marks. Keep it as a state instead");
    }
    // Each replay would repeat this step's number and host values.
    if (stream.is_captured()) {
        fail(GPUMEM_ERROR_INVALID_STATE,
             "an update cannot be marked inside a graph capture. Mark the graph's launch instead");
    }
    if (Phase found = from; !phase_.compare_exchange_strong(found, Phase::in_a_call)) {
        fail(GPUMEM_ERROR_INVALID_STATE, "\"", parts_.name, "\" ",
             found == Phase::in_a_call ? "is being marked by another thread"
             : found == Phase::whole   ? "has no update to end"
                                     : "is already in an update. If that one failed, the state is "
                                       "torn: mend it, and keep it again");
    }
    try {
        if (parts_.marks) {
            mark(*parts_.marks);
        }
    } catch (...) {
        phase_ = from;
        throw;
    }
    phase_ = to;
}

void State::begin_update(bool on_all_streams, Stream &stream) {
    advance(Phase::whole, Phase::updating, stream, [&](const Marks &marks) {
        is_on_all_streams_ = on_all_streams;
        if (!on_all_streams) {
            queue_word(marks.word.updating(), stream);
            return;
        }
        const UntrackedWork::Permit permit = permit_all_streams();
        if (!begun_) {
            begun_.emplace(context_memory_.shared_device(), CU_EVENT_DISABLE_TIMING);
        }
        queue_word(marks.word.updating(), stream);
        stream.record(*begun_);
        if (!can_order_all_streams()) {
            begun_->wait(Deadline::interruptible());
            return;
        }
        const DeviceScope scope(device());
        device().check(device().driver().cuCtxWaitEvent(device().raw_context(), begun_->raw()),
                       "cuCtxWaitEvent");
    });
}

void State::end_update(uint64_t step, std::string_view host_values, Stream &stream) {
    Entry::check_size(host_values.size());
    advance(Phase::updating, Phase::whole, stream, [&](Marks &marks) {
        if (is_on_all_streams_) {
            const UntrackedWork::Permit permit = permit_all_streams();
            DeviceWork &work = *context_memory_.streams().device_work();
            if (can_order_all_streams()) {
                MarkSet earlier;
                work.mark(earlier);
                stream.follow_marks(earlier);
            } else {
                work.wait();
            }
        }
        const MarkWord word = marks.journal.add(step, host_values);
        queue_word(word, stream);
        marks.journal.note_queued(stream.tail());
        marks.word = word;
    });
}

void State::queue_word(MarkWord word, Stream &stream) {
    const Driver &driver = device().driver();
    if (driver.cuStreamWriteValue32 == nullptr) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "the driver lacks cuStreamWriteValue32");
    }
    const uint64_t address = uses_.front().range.begin;
    stream.submit({"the mark of an update"}, uses_, [&](CUstream raw) {
        // The default has a memory fence before the write.
        device().check(
            driver.cuStreamWriteValue32(raw, address, word.bits, CU_STREAM_WRITE_VALUE_DEFAULT),
            "cuStreamWriteValue32");
    });
}

bool State::can_order_all_streams() const noexcept {
    return device().driver().cuCtxRecordEvent != nullptr &&
           device().driver().cuCtxWaitEvent != nullptr;
}

UntrackedWork::Permit State::permit_all_streams() const {
    UntrackedWork::Permit permit = context_memory_.streams().device_work()->permit_marking();
    if (!permit) {
        fail(GPUMEM_ERROR_INVALID_STATE, "an update on all streams cannot be marked while a graph "
                                         "capture is open on the device");
    }
    return permit;
}

void State::wait(const Deadline &deadline) const {
    if (parts_.marks) {
        parts_.marks->memory->wait(deadline);
    }
    device().probe();
}

} // namespace gpumem::keep

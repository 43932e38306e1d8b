#include "context/skipped_frees.h"

#include "base/process.h"
#include "device/buffer_registry.h"
#include "heap/heap.h"
#include "launch/graph.h"
#include "pointer/pointers.h"
#include "trace/writer.h"

namespace gpumem {
namespace {

void note_address(uint64_t address, bool is_traced) noexcept {
    buffer_registry::note_skipped_free(address);
    if (is_traced) {
        trace_writer::note_skipped_free(address);
    }
}

/// `used` is the part of `root` that the free would have let go of.
void note_memory(const Buffer &root, Range used) noexcept {
    if (root.ownership() == Ownership::pool) {
        // An empty buffer is in no trace, though one with a `max_size` has an address.
        note_address(root.range().begin, root.kind() == MemoryKind::device && !used.empty());
    }
}

/// For a slice or a graph. A buffer that still has its handle has yet to be freed itself.
void note_held_memory(const Buffer &root, Range used) noexcept {
    if (!HandleTable<Buffer>::is_open_handle_of(HandleTable<Buffer>::handle_of(root),
                                                Ref<Buffer>::to(root))) {
        note_memory(root, used);
    }
}

void note_subject(Handle handle) {
    if (handle.has_type(HandleType::heap)) {
        const Ref<Buffer> memory = HandleTable<Heap>::find(handle)->memory();
        note_memory(memory->root(), memory->range());
    } else if (handle.has_type(HandleType::buffer)) {
        const Ref<Buffer> buffer = HandleTable<Buffer>::find(handle);
        (buffer->is_slice() ? note_held_memory : note_memory)(buffer->root(), buffer->range());
    } else if (handle.has_type(HandleType::graph)) {
        const Ref<Graph> graph = HandleTable<Graph>::find(handle);
        for (const Use &use : graph->uses()) {
            if (use.owner != nullptr && HandleTable<Buffer>::is_of_this_type(*use.owner)) {
                note_held_memory(*Ref<Buffer>::in(use.owner), use.range);
            }
        }
    } else if (Pointers::is_live(handle.bits)) {
        note_address(handle.bits, true);
    }
}

} // namespace

[[gnu::noinline]] void note_skipped_free(const void *subject) noexcept {
    if (subject != nullptr && diagnostics.watches() && !process::is_forked()) {
        deferring_errors([subject] { note_subject({to_address(subject)}); });
    }
}

} // namespace gpumem

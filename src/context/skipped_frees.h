// A free does nothing once exit has begun, but the diagnostics must not call its memory leaked.
#pragma once

namespace gpumem {

/// `subject` is a handle of any type, a raw pointer, or null.
[[gnu::cold]] void note_skipped_free(const void *subject) noexcept;

} // namespace gpumem

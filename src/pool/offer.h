// How an arena whose work is untracked gives holes away: it sets them aside, and only then marks
// the work, so that the mark comes after every free that made them.
#pragma once

#include "pool/locked_arenas.h"

#include <functional>

/// The pool's mutex must be held, and no arena's lock.
namespace gpumem::offer {

/// Offers the holes that `select()` gives, which is called with the arena's lock held. The arena
/// has no offer open, and the caller has the permit to mark. If this throws, nothing is offered.
void make(Arena &arena, const std::function<HoleSites()> &select);

/// Moves up to `bytes` of what is offered to `to`, with the mark, and withdraws the rest. Returns
/// the bytes that it moved in whole pages.
uint64_t hand_over(Arena &arena, Arena &to, uint64_t bytes = UINT64_MAX);

/// Gives the arena back enough for a request of its own: a part of one hole if that will do.
void withdraw_for(Arena &arena, const Request &request);
void withdraw(Arena &arena) noexcept;

uint64_t size(const Arena &arena) noexcept;

} // namespace gpumem::offer

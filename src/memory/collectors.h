// The process's collectors: callbacks that every context runs before an allocation fails.
#pragma once

#include "gpumem.h"

#include <vector>

namespace gpumem {

struct PressureCallback {
    gpumem_pressure_callback_t function = nullptr;
    void *user_data = nullptr;

    bool operator==(const PressureCallback &) const = default;
};

void add_collector(PressureCallback collector);
void remove_collector(PressureCallback collector);

/// A copy, in the order of adding, so that they can run with no lock held.
std::vector<PressureCallback> list_collectors();

} // namespace gpumem

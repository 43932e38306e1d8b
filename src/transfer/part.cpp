#include "transfer/part.h"

namespace gpumem {

void wait_for_conflicts(Device &device, std::span<const Use> uses) {
    for (const Use &use : uses) {
        use.ordering->conflicts(use.range, use.access).wait(Deadline::never());
    }
    device.probe();
}

} // namespace gpumem

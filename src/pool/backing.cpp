#include "pool/backing.h"

#include "pool/mapped_backing.h"
#include "pool/slab_backing.h"

namespace gpumem {

std::unique_ptr<Backing> Backing::choose(Device &device, MemoryKind kind) {
    if (const std::optional<VirtualMemory> memory = VirtualMemory::find(device, kind)) {
        if (auto mapped = std::make_unique<MappedBacking>(*memory); mapped->start()) {
            return mapped;
        }
    }
    return std::make_unique<SlabBacking>(device, kind);
}

} // namespace gpumem

#include "memory/home.h"

namespace gpumem {

Home::Home(std::shared_ptr<Device> device, uint64_t device_limit,
           const std::function<void()> &relieve_pressure)
    : device_(std::move(device)),
      streams_(device_), pools_{{{*device_, MemoryKind::device, device_limit,
                                  [this, relieve_pressure] {
                                      pool(MemoryKind::managed).trim(0);
                                      relieve_pressure();
                                  }},
                                 {*device_, MemoryKind::pinned, Pool::no_limit, [] {}},
                                 {*device_, MemoryKind::managed, Pool::no_limit,
                                  [this, relieve_pressure] {
                                      pool(MemoryKind::device).trim(0);
                                      relieve_pressure();
                                  }}}} {}

} // namespace gpumem

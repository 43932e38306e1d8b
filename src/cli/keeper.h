// The thread of `gpumem run` that holds the kept states.
#pragma once

#include "base/whole_file.h"

#include <string>
#include <thread>

namespace gpumem::cli {

// It inherits the caller's blocked signals. All that it holds goes back when it is destroyed.
class Keeper {
public:
    Keeper();
    Keeper(const Keeper &) = delete;
    Keeper &operator=(const Keeper &) = delete;
    ~Keeper();

    // The value of GPUMEM_KEEPER.
    const std::string &address() const { return address_; }

private:
    std::string address_;
    Descriptor stop_; // closing it ends the thread
    std::thread thread_;
};

} // namespace gpumem::cli

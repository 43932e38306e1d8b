// Physical memory. All of it is one sparse memfd, so any number of handles cost one descriptor.
#pragma once

#include "sim/device.h"

#include <list>

namespace gpumem::sim {

class ExporterFile;
struct SharedPages;

// A stretch of that file. It costs only what is touched, and is given back when this has died and
// no process holds a descriptor or an import of it.
class Pages {
public:
    // Takes memory of a device, or pinned host memory if that is null. Fails if too little is left.
    // `padding` more bytes come with it, and are not counted against the device.
    Pages(Device *device, std::uint64_t size, std::uint64_t padding = 0);
    // Imports what `share` gave, in any process. It takes no memory, and the caller may close the
    // descriptor.
    explicit Pages(int shared_descriptor);
    Pages(const Pages &) = delete;
    Pages &operator=(const Pages &) = delete;
    ~Pages();

    Device *device() const { return device_; }
    std::uint64_t size() const { return size_; }

    // Shows all of the pages at an address inside an AddressRange, with PROT_* flags.
    void map_at(Address address, int protection) const;

    // A new close-on-exec descriptor, which keeps these pages alive.
    int share();

    Counted counted;
    bool is_shareable = false;

private:
    Device *device_ = nullptr;
    std::uint64_t size_ = 0;
    std::uint64_t offset_ = 0;
    Counted charge_;
    std::list<SharedPages> shared_;                // one, once they have been shared
    void *hold_ = nullptr;                         // on another's pages
    std::shared_ptr<const ExporterFile> exporter_; // null unless they were imported
};

// Gives back the pages that other processes have let go of since their owner did.
void release_unheld_pages();
// For a reset: those that are still held no longer count against their device.
void forget_held_pages();

std::uint64_t host_page_size();

// Zeroes mapped Pages without touching them, so that a huge zeroed buffer stays free of cost.
void zero_sparsely(Address address, std::uint64_t size);

} // namespace gpumem::sim

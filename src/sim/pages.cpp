#include "sim/pages.h"

#include "sim/descriptors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <string>

namespace gpumem::sim {
namespace {

constexpr std::uint64_t pinned_capacity = 128 * gibibyte;

// Offsets are never reused. There are enough, and pages that are made and mapped one after another
// then merge into one of the few mappings that vm.max_map_count allows.
struct File {
    int descriptor = -1;
    std::uint64_t used = 0;
    std::uint64_t size = 0;
};

File file;

std::uint64_t take_offset(std::uint64_t size) {
    if (file.descriptor < 0) {
        file.descriptor = above_standard_streams(memfd_create("gpumem-sim-memory", MFD_CLOEXEC));
        require(file.descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    }
    const std::uint64_t end = file.used + round_up(size, host_page_size());
    if (end > file.size) {
        const std::uint64_t grown = round_up(end, gibibyte);
        require(ftruncate(file.descriptor, static_cast<off_t>(grown)) == 0,
                CUDA_ERROR_OUT_OF_MEMORY);
        file.size = grown;
    }
    return std::exchange(file.used, end);
}

void punch_hole(std::uint64_t offset, std::uint64_t size) {
    fallocate(file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset), static_cast<off_t>(round_up(size, host_page_size())));
}

// A shared descriptor is the whole file, opened anew so that it has a position of its own. At that
// position is a ticket, which says where in the file the pages are. It has a lock on the ticket,
// which the system drops with the last copy of the descriptor, in whatever process that is.
struct Ticket {
    static constexpr std::uint64_t expected_mark = 0x6770756D656D0001;

    std::uint64_t mark;
    std::uint64_t offset;
    std::uint64_t size;
    std::int64_t device; // -1 for the host
};

Ticket read_ticket(int descriptor) {
    Ticket ticket{};
    const off_t position = lseek(descriptor, 0, SEEK_CUR);
    require(position >= 0 && pread(descriptor, &ticket, sizeof ticket, position) == sizeof ticket &&
            ticket.mark == Ticket::expected_mark);
    return ticket;
}

// Gives the type of a conflicting lock if `command` asks for one.
short lock_ticket(int descriptor, int command, short type, std::uint64_t offset) {
    struct flock lock {};
    lock.l_type = type;
    lock.l_start = static_cast<off_t>(offset);
    lock.l_len = sizeof(Ticket);
    return fcntl(descriptor, command, &lock) == 0 ? lock.l_type : short{F_UNLCK};
}

int open_anew(int descriptor) {
    const int opened =
        open(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), O_RDWR | O_CLOEXEC);
    require(opened >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    return opened;
}

} // namespace

// Pages that have been shared. They outlive their owner's handle while any process holds them.
struct SharedPages {
    std::uint64_t offset;
    std::uint64_t size;
    std::uint64_t ticket_offset;
    Counted charge;

    bool release_unless_held() const {
        if (lock_ticket(file.descriptor, F_OFD_GETLK, F_WRLCK, ticket_offset) != F_UNLCK) {
            return false;
        }
        punch_hole(offset, size);
        punch_hole(ticket_offset, sizeof(Ticket));
        return true;
    }
};

void release_unheld_pages() {
    immortal<std::list<SharedPages>>().remove_if(std::mem_fn(&SharedPages::release_unless_held));
}

void forget_held_pages() {
    for (SharedPages &pages : immortal<std::list<SharedPages>>()) {
        pages.charge = {};
    }
}

// The one descriptor that all pages imported from a process have in common.
class ExporterFile {
public:
    explicit ExporterFile(int shared) : descriptor_(above_standard_streams(open_anew(shared))) {}
    ExporterFile(const ExporterFile &) = delete;
    ExporterFile &operator=(const ExporterFile &) = delete;
    ~ExporterFile() { close(descriptor_); }

    static std::shared_ptr<const ExporterFile> behind(int shared) {
        struct stat status {};
        require(fstat(shared, &status) == 0);
        auto &known = immortal<std::map<ino_t, std::weak_ptr<const ExporterFile>>>()[status.st_ino];
        std::shared_ptr<const ExporterFile> found = known.lock();
        if (!found) {
            found = std::make_shared<ExporterFile>(shared);
            known = found;
        }
        return found;
    }

    int descriptor() const { return descriptor_; }

private:
    int descriptor_;
};

Pages::Pages(Device *device, std::uint64_t size, std::uint64_t padding)
    : device_(device), size_(size + padding) {
    std::uint64_t &used =
        device != nullptr ? device->counts.device_bytes : host_counts().pinned_bytes;
    const std::uint64_t capacity = device != nullptr ? settings().device_bytes : pinned_capacity;
    release_unheld_pages();
    require(used <= capacity && size <= capacity - used, CUDA_ERROR_OUT_OF_MEMORY);
    offset_ = take_offset(size_);
    charge_ = Counted(used, size);
}

Pages::Pages(int shared_descriptor) {
    const Ticket ticket = read_ticket(shared_descriptor);
    device_ = ticket.device >= 0 ? &device_at(static_cast<int>(ticket.device)) : nullptr;
    size_ = ticket.size;
    offset_ = ticket.offset;
    exporter_ = ExporterFile::behind(shared_descriptor);
    // A mapping keeps the descriptor's lock, and takes no descriptor.
    void *hold = mmap(nullptr, host_page_size(), PROT_NONE, MAP_SHARED, shared_descriptor, 0);
    require(hold != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    madvise(hold, host_page_size(), MADV_DONTFORK);
    hold_ = hold;
}

Pages::~Pages() {
    if (exporter_) {
        munmap(hold_, host_page_size());
    } else if (shared_.empty()) {
        punch_hole(offset_, size_);
    } else if (!shared_.front().release_unless_held()) {
        shared_.front().charge = std::move(charge_);
        auto &held = immortal<std::list<SharedPages>>();
        held.splice(held.end(), shared_);
    }
}

void Pages::map_at(Address address, int protection) const {
    const int descriptor = exporter_ ? exporter_->descriptor() : file.descriptor;
    require(mmap(to_pointer(address), size_, protection, MAP_SHARED | MAP_FIXED, descriptor,
                 static_cast<off_t>(offset_)) != MAP_FAILED,
            CUDA_ERROR_OUT_OF_MEMORY);
}

int Pages::share() {
    require(is_shareable);
    if (shared_.empty()) {
        shared_.push_back({offset_, size_, take_offset(sizeof(Ticket)), {}});
    }
    const auto position = static_cast<off_t>(shared_.front().ticket_offset);
    const Ticket ticket{Ticket::expected_mark, offset_, size_,
                        device_ != nullptr ? device_->ordinal : -1};
    require(pwrite(file.descriptor, &ticket, sizeof ticket, position) == sizeof ticket,
            CUDA_ERROR_OUT_OF_MEMORY);

    const int descriptor = open_anew(file.descriptor);
    lock_ticket(descriptor, F_OFD_SETLK, F_RDLCK, position);
    lseek(descriptor, position, SEEK_SET);
    return descriptor;
}

std::uint64_t host_page_size() {
    return static_cast<std::uint64_t>(getpagesize());
}

void zero_sparsely(Address address, std::uint64_t size) {
    const Address end = address + size;
    const Address first_page = round_up(address, host_page_size());
    const Address last_page = end - end % host_page_size();
    if (first_page < last_page &&
        madvise(to_pointer(first_page), last_page - first_page, MADV_REMOVE) == 0) {
        std::memset(to_pointer(address), 0, first_page - address);
        std::memset(to_pointer(last_page), 0, end - last_page);
    } else {
        std::memset(to_pointer(address), 0, size);
    }
}

} // namespace gpumem::sim

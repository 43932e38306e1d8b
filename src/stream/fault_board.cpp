#include "stream/fault_board.h"

#include "base/immortal.h"
#include "stream/worker.h"

#include <map>

namespace gpumem::fault_board {
namespace {

struct Listener {
    gpumem_fault_callback_t callback = nullptr;
    void *user_data = nullptr;
};

struct Announcement final : Task {
    int device = 0;
    Error error;

    bool is_ready() override { return true; }
    void run() override;
};

struct Entry {
    Error error;
    std::unique_ptr<Announcement> announcement;
};

struct Board {
    std::mutex mutex;
    std::map<int, Entry> entries;
    Listener listener;
};

Board &board() noexcept {
    static Immortal<Board> instance;
    return *instance;
}

void Announcement::run() {
    std::unique_lock lock(board().mutex);
    const Listener listener = board().listener;
    lock.unlock();
    if (listener.callback != nullptr) {
        listener.callback(listener.user_data, device, error.status(), error.what());
    }
}

} // namespace

void prepare(int device) {
    const std::lock_guard lock(board().mutex);
    Entry &entry = board().entries[device];
    if (!entry.announcement && entry.error.status() == GPUMEM_SUCCESS) {
        entry.announcement = std::make_unique<Announcement>();
    }
}

void post(int device, const Error &error) noexcept {
    const std::lock_guard lock(board().mutex);
    const auto found = board().entries.find(device);
    if (found != board().entries.end() && found->second.error.status() == GPUMEM_SUCCESS) {
        found->second.error = error;
    }
}

void announce(int device) noexcept {
    const std::lock_guard lock(board().mutex);
    const auto found = board().entries.find(device);
    if (found != board().entries.end() && found->second.announcement &&
        board().listener.callback != nullptr) {
        Entry &entry = found->second;
        entry.announcement->device = device;
        entry.announcement->error = entry.error;
        Worker::callbacks().post(std::move(entry.announcement));
    }
}

void clear(int device) noexcept {
    const std::lock_guard lock(board().mutex);
    if (const auto found = board().entries.find(device); found != board().entries.end()) {
        found->second.error = Error();
    }
}

Error read(int device) noexcept {
    const std::lock_guard lock(board().mutex);
    const auto found = board().entries.find(device);
    return found == board().entries.end() ? Error() : found->second.error;
}

void set_callback(gpumem_fault_callback_t callback, void *user_data) {
    const std::lock_guard lock(board().mutex);
    board().listener = {callback, user_data};
}

} // namespace gpumem::fault_board

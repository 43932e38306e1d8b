// What a random program owns: each thread's objects, and those that its threads share.
//
// The model stays exact because no byte that one thread can write is open to another. A thread has
// buffers of its own and disjoint slices of shared ones, and only reads the common ones.
#pragma once

#include "model/caller.h"
#include "model/memory.h"
#include "support/keeper_thread.h"
#include "support/raw_driver.h"
#include "support/workspace.h"

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace gpumem::testing::model {

// Counts the runs of one callback.
struct Ticket {
    static void punch(void *ticket, gpumem_status_t status);

    std::atomic<int> runs{0};
    std::atomic<gpumem_status_t> status{GPUMEM_SUCCESS};
    std::atomic<bool> is_due{false};
    std::atomic<bool> ran_early{false};
    bool is_accepted = false;
};

// A buffer's handle, and the bytes behind it.
struct View {
    bool is_whole_pool_buffer() const { return !is_slice && ownership == GPUMEM_OWNERSHIP_POOL; }

    gpumem_buffer_t handle = nullptr;
    Span span{};
    std::uint32_t ownership = GPUMEM_OWNERSHIP_POOL;
    bool is_slice = false;
    bool is_read_only = false;
    bool is_common = false;
    std::uint8_t *address = nullptr; // once it is known
    std::shared_ptr<Ticket> lease{}; // makes the release callback due when its last holder goes
};

// A range of a view.
struct Piece {
    gpumem_buffer_t handle;
    std::size_t offset;
    Span span;
    std::uint8_t *address; // of the range, if it is known
};

struct Lane {
    gpumem_stream_t handle = nullptr;
    std::shared_ptr<Account> account{};
    CUstream raw = nullptr; // only for some, as gpumem treats an exposed stream differently
    bool can_capture = false;
};

// What one queued operation does to the model. A graph is a list of them.
struct Effect {
    Span written;
    std::function<void(const Span &)> change;
};

struct Replayable {
    gpumem_graph_t handle = nullptr;
    std::vector<Effect> effects{};
};

// A module of one thread's, since asking for a global orders all the module's launches.
struct Counter {
    gpumem_kernel_t advance = nullptr;
    gpumem_buffer_t step_handle = nullptr;
    Span count{};
    Span step{};
};

struct KernelHeap {
    gpumem_heap_t handle = nullptr;
    gpumem_buffer_t memory = nullptr;
    gpumem_buffer_t list = nullptr; // the blocks' pointers, then their sizes
    Span footprint{};
    std::vector<Span> blocks{}; // a released one is empty
};

struct RawPointer {
    void *address;
    Span span;
    const Lane *lane;
    std::string label;
    bool is_private;
    bool names_stream;
    bool may_linger = false; // among the live blocks, after its free
};

// What another CUDA library would own. It outlasts the programs, as it is slow to make.
struct Neighbour {
    static constexpr std::size_t most_threads = 4;
    static constexpr std::size_t bytes_per_thread = 8 * KiB;

    struct ModuleFile {
        std::string path;
        std::string image;
    };

    Neighbour();
    Neighbour(const Neighbour &) = delete;
    Neighbour &operator=(const Neighbour &) = delete;
    ~Neighbour();

    KeeperThread keeper;
    PrimaryContext primary;
    CUcontext context = current_context();
    std::array<RawStream, 2> streams{make_raw_stream(), make_raw_stream()};
    RawEvent event = make_raw_event();
    std::array<void *, 3> memory{}; // by kind
    std::map<std::string, ModuleFile> modules;
};

struct Stage {
    explicit Stage(const Neighbour &other_library) : neighbour(other_library) {}

    const Neighbour &neighbour;
    std::size_t thread_count = 1;
    bool will_fault = false;
    std::atomic<bool> fault_is_queued{false};
    std::atomic<bool> has_failed{false};
    std::atomic<std::uint64_t> progress{0};

    // The first is the process-wide context. The second has a limit at times.
    std::array<std::shared_ptr<Account>, 2> accounts;
    std::vector<Lane> lanes;
    std::vector<Lane> raw_lanes;
    std::vector<View> common;
    std::map<std::string, gpumem_kernel_t> kernels;

    std::mutex mailbox_mutex;
    std::vector<View> mailed_views;
    std::vector<Lane> mailed_lanes;
};

struct Actor : Caller {
    Actor(Stage &shared, std::uint64_t seed, std::size_t place);

    // These favour the buffer used last, so that operations conflict. Each throws NothingToDo if
    // no buffer suits.
    View &pick_view(const std::function<bool(const View &)> &suits);
    View &pick_writable();
    const View &pick_readable();
    // The address and the size are multiples of `unit`. Only a capture gets no empty range.
    Piece pick_piece(const View &view, std::size_t unit = 1);
    // A destination and a source of one size, which do not overlap.
    std::pair<Piece, Piece> pick_pair(std::size_t unit = 1);

    // The capturing stream if there is one. Its handle may be NULL.
    Lane pick_lane();
    Lane pick_raw_lane();
    gpumem_stream_t pick_stream() { return pick_lane().handle; }
    gpumem_stream_t pick_stream_of(const Account &account);
    bool picks_blocking() { return recording == nullptr && next_lane == nullptr && one_in(4); }

    // Changes the model now, or at each replay. Call it before the call that it stands for.
    void apply(const Span &written, std::function<void(const Span &)> change);
    void apply_copy(const Span &destination, const Span &source);
    void apply_fill(const Span &destination, std::uint64_t pattern, std::size_t pattern_size);
    void apply_store(const Span &destination, const Bytes &bytes);

    void compare(const Span &span, const void *actual);
    void read_and_compare(const Piece &piece);
    // False if the status is a shortage that the account's limit explains.
    bool is_granted(gpumem_status_t status, const Account &account);
    // Runs a driver call with the primary context current.
    void drive(const std::function<CUresult()> &driver_call);

    void keep(View view);
    View take(View &view);
    void free_view(View view);

    Stage &stage;
    std::size_t index;
    std::vector<View> views;
    std::vector<Lane> lanes;
    std::vector<gpumem_event_t> events;
    std::vector<Replayable> graphs;
    std::vector<RawPointer> pointers;
    std::optional<Counter> counter;
    std::optional<KernelHeap> heap;
    gpumem_private_pool_t private_pool = nullptr;
    std::array<Span, 3> foreign; // its share of the neighbour's memory
    std::deque<Bytes> registered_memory;
    std::deque<Ticket> tickets;

    const Lane *next_lane = nullptr;
    std::vector<Effect> *recording = nullptr;
    std::vector<Span> written_in_step; // a fault leaves these undefined
    std::uint64_t compared_bytes = 0;

private:
    std::size_t last_view_ = 0;
};

struct NothingToDo {};

// For a handle that lasts one operation, which a fault may cut short.
using BriefBuffer = Owned<gpumem_buffer_t, gpumem_buffer_free_async>;
using BriefEvent = Owned<gpumem_event_t, gpumem_event_free_async>;

Piece piece_of(const View &view, std::size_t offset, std::size_t size);
Piece whole(const View &view);

template <typename Item>
Item take_out(std::vector<Item> &list, std::size_t place) {
    std::swap(list[place], list.back());
    Item item = std::move(list.back());
    list.pop_back();
    return item;
}

} // namespace gpumem::testing::model

#include "sweep/host_memory.h"

#include "sweep/plan.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

namespace gpumem::sweep {
namespace {

struct Span {
    std::uintptr_t begin = 0;
    std::size_t size = 0;

    bool holds(std::uintptr_t address) const { return address - begin < size; }
};

struct Library {
    Span code;
    Span variables;
    Span thread_variables; // of the thread that asked
};

Library find_library(const char *name) {
    struct Search {
        const char *name;
        Library found;
    } search{name, {}};
    dl_iterate_phdr(
        [](dl_phdr_info *info, std::size_t, void *data) {
            auto &[wanted, found] = *static_cast<Search *>(data);
            if (std::strstr(info->dlpi_name, wanted) == nullptr) {
                return 0;
            }
            for (int index = 0; index < info->dlpi_phnum; ++index) {
                const auto &segment = info->dlpi_phdr[index];
                const Span span{info->dlpi_addr + segment.p_vaddr, segment.p_memsz};
                if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_X | PF_W)) != 0) {
                    ((segment.p_flags & PF_X) != 0 ? found.code : found.variables) = span;
                } else if (segment.p_type == PT_TLS && info->dlpi_tls_data != nullptr) {
                    found.thread_variables = {reinterpret_cast<std::uintptr_t>(info->dlpi_tls_data),
                                              span.size};
                }
            }
            return 1;
        },
        &search);
    return search.found;
}

Span library_code;
Span simulator_code;
Span runtime_code;

struct Block {
    const void *address;
    std::size_t size;
    bool starts_thread; // then that thread's stack holds it
};

// Plain arrays, since a container would call operator new.
std::mutex blocks_mutex;
Block blocks[1 << 12];
std::size_t block_count = 0;

// Needs the mutex.
Block *find_block(const void *address) {
    for (Block *block = blocks + block_count; block-- != blocks;) {
        if (block->address == address) {
            return block;
        }
    }
    return nullptr;
}

void track(const void *address, std::size_t size) {
    const std::lock_guard lock(blocks_mutex);
    if (block_count == std::size(blocks)) {
        std::abort();
    }
    blocks[block_count++] = {address, size, false};
}

// The C++ runtime allocates on behalf of whoever called it.
bool is_for_library(const void *return_address) {
    auto caller = reinterpret_cast<std::uintptr_t>(return_address);
    if (runtime_code.holds(caller)) {
        _Unwind_Backtrace(
            [](_Unwind_Context *frame, void *data) {
                auto &last = *static_cast<std::uintptr_t *>(data);
                const std::uintptr_t address = _Unwind_GetIP(frame);
                const bool has_entered = last == 0;
                if (runtime_code.holds(address)) {
                    last = 0;
                } else if (has_entered) {
                    last = address;
                    return _URC_END_OF_STACK;
                }
                return _URC_NO_REASON;
            },
            &caller);
    }
    return library_code.holds(caller);
}

bool is_refused(const char *call) {
    return strikes(Failure::host, call) || strikes(Failure::exhaustion, call);
}

void *try_allocate(const void *caller, std::size_t size, std::align_val_t alignment = {}) {
    const bool is_tracked = is_for_library(caller);
    if (is_tracked && is_refused("operator new")) {
        return nullptr;
    }
    void *address = nullptr;
    const std::size_t boundary = std::max<std::size_t>(static_cast<std::size_t>(alignment), 16);
    if (posix_memalign(&address, boundary, size) == 0 && is_tracked) {
        track(address, size);
    }
    return address;
}

void *allocate(const void *caller, std::size_t size, std::align_val_t alignment = {}) {
    void *address = try_allocate(caller, size, alignment);
    return address != nullptr ? address : throw std::bad_alloc();
}

void deallocate(const void *caller, void *address) {
    if (!simulator_code.holds(reinterpret_cast<std::uintptr_t>(caller))) {
        const std::lock_guard lock(blocks_mutex);
        if (Block *block = find_block(address)) {
            *block = blocks[--block_count];
        }
    }
    std::free(address);
}

// Moves the blocks that `span` points into from `unseen`, which is sorted, to `seen`. The search is
// written out, since the library's would be instrumented, and take most of a sanitized run.
[[gnu::no_sanitize("address", "thread", "undefined")]] void
follow_pointers(Span span, std::vector<Span> &unseen, std::vector<Span> &seen) {
    const Span *const sorted = unseen.data();
    std::size_t count = unseen.size();
    const auto *word = reinterpret_cast<const std::uintptr_t *>((span.begin + 7) / 8 * 8);
    const auto *end = reinterpret_cast<const std::uintptr_t *>((span.begin + span.size) / 8 * 8);
    for (; word < end && count != 0; ++word) {
        const std::uintptr_t value = *word;
        if (value < sorted->begin) {
            continue;
        }
        std::size_t below = 0;
        for (std::size_t above = count; above - below > 1;) {
            const std::size_t middle = (below + above) / 2;
            (sorted[middle].begin <= value ? below : above) = middle;
        }
        if (value - sorted[below].begin < sorted[below].size) {
            seen.push_back(sorted[below]);
            unseen.erase(unseen.begin() + static_cast<std::ptrdiff_t>(below));
            --count;
        }
    }
}

// Most of the handle tables' pages are never touched, and reading them would slow every run.
std::vector<Span> resident_pages(Span span) {
    const auto page = static_cast<std::size_t>(getpagesize());
    const std::uintptr_t first = (span.begin + page - 1) / page * page;
    std::vector<unsigned char> flags((span.begin + span.size - first + page - 1) / page);
    mincore(reinterpret_cast<void *>(first), flags.size() * page, flags.data());
    std::vector<Span> pages{{span.begin, first - span.begin}};
    for (std::size_t index = 0; index < flags.size(); ++index) {
        if ((flags[index] & 1) != 0) {
            pages.push_back({first + index * page, page});
        }
    }
    return pages;
}

std::vector<Span> unreachable_from(std::vector<Span> seen, Span thread_variables) {
    seen.push_back(thread_variables);
    std::vector<Span> unseen;
    // Growing would free memory, and that takes the mutex.
    seen.reserve(seen.size() + std::size(blocks));
    unseen.reserve(std::size(blocks));
    const std::lock_guard lock(blocks_mutex);
    for (const Block *block = blocks; block != blocks + block_count; ++block) {
        (block->starts_thread ? seen : unseen)
            .push_back({reinterpret_cast<std::uintptr_t>(block->address), block->size});
    }
    std::sort(unseen.begin(), unseen.end(), [](Span a, Span b) { return a.begin < b.begin; });
    for (std::size_t next = 0; next < seen.size(); ++next) {
        follow_pointers(seen[next], unseen, seen);
    }
    return unseen;
}

} // namespace

void watch_host_memory() {
    library_code = find_library("libgpumem.so").code;
    simulator_code = find_library("libgpumem_sim.so").code;
    runtime_code = find_library("libstdc++.so").code;
}

std::string unreachable_blocks() {
    const Library library = find_library("libgpumem.so");
    if (unreachable_from(resident_pages(library.variables), library.thread_variables).empty()) {
        return "";
    }
    std::string sizes;
    for (const Span block : unreachable_from({library.variables}, library.thread_variables)) {
        sizes += " " + std::to_string(block.size);
    }
    return sizes;
}

void lose_block() {
    constexpr std::size_t size = 1000;
    track(std::calloc(1, size), size); // NOLINT(clang-analyzer-unix.Malloc)
}

} // namespace gpumem::sweep

// Its check at exit would take longer than the run, and `unreachable_blocks` has done its job.
extern "C" int __lsan_is_turned_off() { // NOLINT(bugprone-reserved-identifier)
    return 1;
}

// A std::thread's argument is a block that its creator has just allocated.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                              void *(*body)(void *), void *argument) noexcept {
    using namespace gpumem::sweep;
    static const auto next =
        reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
    if (const std::lock_guard lock(blocks_mutex); Block *block = find_block(argument)) {
        if (is_refused("pthread_create")) {
            return EAGAIN;
        }
        block->starts_thread = true;
    }
    return next(thread, attributes, body, argument);
}

// A sanitizer's runtime defines every form, so every form is replaced.
#define GPUMEM_CALLER __builtin_return_address(0)
#define GPUMEM_REPLACE_DELETE(name, ...)                                                           \
    void operator name(void *address __VA_OPT__(, ) __VA_ARGS__) noexcept {                        \
        gpumem::sweep::deallocate(GPUMEM_CALLER, address);                                         \
    }
#define GPUMEM_REPLACE(new_name, delete_name)                                                      \
    void *operator new_name(std::size_t size) {                                                    \
        return gpumem::sweep::allocate(GPUMEM_CALLER, size);                                       \
    }                                                                                              \
    void *operator new_name(std::size_t size, std::align_val_t alignment) {                        \
        return gpumem::sweep::allocate(GPUMEM_CALLER, size, alignment);                            \
    }                                                                                              \
    void *operator new_name(std::size_t size, const std::nothrow_t &) noexcept {                   \
        return gpumem::sweep::try_allocate(GPUMEM_CALLER, size);                                   \
    }                                                                                              \
    GPUMEM_REPLACE_DELETE(delete_name)                                                             \
    GPUMEM_REPLACE_DELETE(delete_name, std::size_t)                                                \
    GPUMEM_REPLACE_DELETE(delete_name, std::align_val_t)                                           \
    GPUMEM_REPLACE_DELETE(delete_name, std::size_t, std::align_val_t)

GPUMEM_REPLACE(new, delete)
GPUMEM_REPLACE(new[], delete[])

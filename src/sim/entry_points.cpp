#include "sim/entry_points.h"

#include "base/setting_text.h"
#include "sim/api.h"
#include "sim/errors.h"
#include "sim/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <string>
#include <string_view>

namespace gpumem::sim {
namespace {

constexpr int driver_version = 13000;

enum Index : std::size_t {
#define GPUMEM_SIM_INDEX(name, version, replaced) index_of_##name,
    GPUMEM_SIM_ENTRY_POINTS(GPUMEM_SIM_INDEX)
#undef GPUMEM_SIM_INDEX
        entry_point_count
};

// The record that follows the last entry point's is for all of them together.
constexpr std::size_t index_of_any = entry_point_count;

struct Record {
    std::atomic<std::uint64_t> calls{0};
    std::atomic<bool> hidden{false};

    std::uint64_t calls_until_failure = 0; // 0 if none is planned
    CUresult failure = CUDA_SUCCESS;
    bool repeats = false;

    CUresult take_planned_result() {
        if (calls_until_failure != 1) {
            calls_until_failure -= calls_until_failure > 1 ? 1 : 0;
            return CUDA_SUCCESS;
        }
        calls_until_failure = repeats ? 1 : 0;
        return failure;
    }
};

std::array<Record, entry_point_count + 1> records;
bool initialised = false;
std::atomic<bool> forked{false};

constexpr bool needs_no_state(Index index) {
    return index == index_of_cuDriverGetVersion || index == index_of_cuGetErrorName ||
           index == index_of_cuGetErrorString;
}

void admit(Index index) {
    const CUresult own = records[index].take_planned_result();
    const CUresult shared = records[index_of_any].take_planned_result();
    if (const CUresult planned = own != CUDA_SUCCESS ? own : shared; planned != CUDA_SUCCESS) {
        if (is_sticky(planned)) {
            raise_fault(likeliest_device(), planned);
        }
        throw Failure{planned};
    }
    require(initialised || index == index_of_cuInit || needs_no_state(index),
            CUDA_ERROR_NOT_INITIALIZED);
}

// Call this in a `catch`.
CUresult result_of_exception() noexcept {
    try {
        throw;
    } catch (const Failure &failure) {
        return failure.code;
    } catch (const std::bad_alloc &) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (...) {
        return CUDA_ERROR_UNKNOWN;
    }
}

template <Index index, auto function, typename... Arguments>
CUresult enter(Arguments... arguments) noexcept {
    records[index].calls.fetch_add(1, std::memory_order_relaxed);
    try {
        if (is_forked_child()) {
            return needs_no_state(index) ? function(arguments...) : CUDA_ERROR_NOT_INITIALIZED;
        }
        const std::lock_guard lock(state_lock());
        admit(index);
        return function(arguments...);
    } catch (...) {
        return result_of_exception();
    }
}

struct EntryPoint {
    std::string_view name;
    int version;
    int replaced;
    void *address;
};

const std::array<EntryPoint, entry_point_count> &entry_points() {
#define GPUMEM_SIM_DESCRIBE(name, version, replaced)                                               \
    EntryPoint{#name, version, replaced,                                                           \
               reinterpret_cast<void *>(                                                           \
                   static_cast<PFN_##name##_v##version>(enter<index_of_##name, api::name>))},
    static const std::array<EntryPoint, entry_point_count> list{
        GPUMEM_SIM_ENTRY_POINTS(GPUMEM_SIM_DESCRIBE)};
#undef GPUMEM_SIM_DESCRIBE
    return list;
}

// entry_point_count if there is none of that name.
std::size_t find_index(std::string_view name) {
    std::size_t index = 0;
    while (index < entry_point_count && entry_points()[index].name != name) {
        ++index;
    }
    return index;
}

Record &record_for(const char *name) {
    if (name == nullptr) {
        return records[index_of_any];
    }
    const std::size_t index = find_index(name);
    require(index != entry_point_count);
    return records[index];
}

// Commas or blanks separate them.
std::vector<std::string> names_to_hide() {
    std::string listed = read_setting("GPUMEM_SIM_HIDE").value_or("none");
    std::ranges::replace(listed, ',', ' ');
    std::istringstream names(means_off(listed) ? "" : listed);
    return {std::istream_iterator<std::string>(names), std::istream_iterator<std::string>()};
}

void check_names_to_hide() {
    for (const std::string &name : names_to_hide()) {
        const auto is_named = [&](const EntryPoint &entry) { return is_word(name, entry.name); };
        if (std::ranges::none_of(entry_points(), is_named)) {
            refuse_setting("GPUMEM_SIM_HIDE", "there is no driver call \"" + name + "\" to hide");
        }
    }
}

bool is_hidden(std::size_t index) {
    return records[index].hidden ||
           std::ranges::any_of(names_to_hide(), [&](const std::string &name) {
               return is_word(name, entry_points()[index].name);
           });
}

CUdriverProcAddressQueryResult resolve(const char *name, int version, void *&address) {
    address = nullptr;
    const std::size_t index = find_index(name);
    if (index == entry_point_count || is_hidden(index)) {
        return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    const EntryPoint &entry = entry_points()[index];
    if (version < entry.version) {
        return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (entry.replaced != 0 && version >= entry.replaced) {
        return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    }
    address = entry.address;
    return CU_GET_PROC_ADDRESS_SUCCESS;
}

CUresult get_address(const char *name, void **address, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *status) noexcept {
    try {
        require(name != nullptr && address != nullptr && version <= driver_version);
        require(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, CUDA_ERROR_NOT_SUPPORTED);
        require(flags == CU_GET_PROC_ADDRESS_DEFAULT || flags == CU_GET_PROC_ADDRESS_LEGACY_STREAM);
        const CUdriverProcAddressQueryResult found = resolve(name, version, *address);
        if (status != nullptr) {
            *status = found;
        }
        return CUDA_SUCCESS;
    } catch (...) {
        return result_of_exception();
    }
}

} // namespace

bool is_forked_child() {
    return forked.load(std::memory_order_relaxed);
}

std::uint64_t call_count(const char *name) {
    if (name != nullptr) {
        return record_for(name).calls;
    }
    std::uint64_t total = 0;
    for (const Record &record : records) {
        total += record.calls;
    }
    return total;
}

void plan_failure(const char *name, std::uint64_t nth, CUresult code, bool repeat) {
    Record &record = record_for(name);
    record.calls_until_failure = nth;
    record.failure = code;
    record.repeats = repeat;
}

void hide_entry_point(const char *name) {
    record_for(name).hidden = true;
}

void reset_entry_points() {
    for (Record &record : records) {
        record.calls = 0;
        record.calls_until_failure = 0;
    }
}

CUresult api::cuInit(unsigned flags) {
    require(flags == 0);
    ensure_settings();
    check_names_to_hide();
    require(settings().device_count > 0, CUDA_ERROR_NO_DEVICE);
    if (!initialised) {
        require(pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0,
                CUDA_ERROR_OUT_OF_MEMORY);
        initialised = true;
    }
    return CUDA_SUCCESS;
}

CUresult api::cuDriverGetVersion(int *version) {
    output(version) = driver_version;
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim

// cuda.h declares this, and renames it cuGetProcAddress_v2.
CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus) {
    return gpumem::sim::get_address(symbol, pfn, cudaVersion, flags, symbolStatus);
}

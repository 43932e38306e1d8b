#include "device/buffer_registry.h"

#include "base/diagnostics.h"
#include "base/error_store.h"
#include "base/immortal.h"
#include "base/lock_order.h"
#include "base/process.h"

#include <algorithm>
#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <list>
#include <map>
#include <mutex>
#include <vector>

namespace gpumem::buffer_registry {
namespace {

using Stack = std::vector<void *>;

struct Known {
    Range range;
    std::string label;
    Stack stack;
    bool is_freed = false;

    std::string name() const {
        return label.empty() ? text("of ", range.size(), " bytes at ", Hex{range.begin})
                             : text("\"", label, "\"");
    }
};

struct Book {
    Mutex<LockRank::leaf> mutex;
    std::map<uint64_t, std::shared_ptr<Known>> by_address; // disjoint
    std::list<std::shared_ptr<Known>> freed; // oldest first; an empty deque would need memory
};

Book &book() noexcept {
    static Immortal<Book> instance;
    return *instance;
}

Stack current_stack() {
    constexpr int deepest = 40;
    Stack stack(deepest);
    stack.resize(backtrace(stack.data(), deepest));
    return stack;
}

/// Leaves out the library's own frames. The offsets are the calls', for addr2line.
std::string describe_stack(const Stack &stack) {
    Dl_info self{};
    dladdr("", &self);
    std::string lines;
    for (void *frame : stack) {
        Dl_info info{};
        void *call = static_cast<char *>(frame) - 1;
        if (dladdr(call, &info) == 0) {
            lines += text("\n    ", Hex{to_address(call)});
        } else if (info.dli_fbase != self.dli_fbase || !lines.empty()) {
            const std::unique_ptr<char, void (*)(void *)> readable(
                info.dli_sname ? abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr)
                               : nullptr,
                std::free);
            const char *name = readable ? readable.get() : info.dli_sname;
            lines += text("\n    ", info.dli_fname, "+",
                          Hex{to_address(call) - to_address(info.dli_fbase)},
                          name != nullptr ? text(" in ", name) : "");
        }
    }
    return lines;
}

void note_freed(const std::shared_ptr<Known> &known) noexcept {
    const std::lock_guard lock(book().mutex);
    known->is_freed = true;
    deferring_errors([&] { book().freed.push_back(known); });
    if (book().freed.size() > remembered_frees) {
        const auto entry = book().by_address.find(book().freed.front()->range.begin);
        if (entry != book().by_address.end() && entry->second == book().freed.front()) {
            book().by_address.erase(entry);
        }
        book().freed.pop_front();
    }
}

/// Leaks that differ only in their size and address are told together.
void print_leaks() {
    struct Total {
        uint64_t count = 0;
        uint64_t bytes = 0;
    };
    std::map<std::pair<std::string, Stack>, Total> totals;
    {
        const std::lock_guard lock(book().mutex);
        for (const auto &[address, known] : book().by_address) {
            if (!known->is_freed) {
                Total &total = totals[{known->label, known->stack}];
                ++total.count;
                total.bytes += known->range.size();
            }
        }
    }
    for (const auto &[origin, total] : totals) {
        print_finding(text("leak: ", total.count, total.count == 1 ? " buffer " : " buffers ",
                           origin.first.empty() ? "with no label" : text("\"", origin.first, "\""),
                           " of ", Bytes{total.bytes}, total.count == 1 ? "" : " in all",
                           ", allocated at:", describe_stack(origin.second)));
    }
}

/// This comes after the program's own exit handlers and static destructors.
[[gnu::destructor]] void print_leaks_at_exit() noexcept {
    if (diagnostics.debug && !process::is_forked()) {
        deferring_errors(print_leaks);
    }
}

} // namespace

std::shared_ptr<void> add(Range range, const char *label) {
    const auto known = std::make_shared<Known>(Known{range, label, current_stack()});
    std::shared_ptr<void> token(known.get(), [known](void *) { note_freed(known); });

    const std::lock_guard lock(book().mutex);
    auto &all = book().by_address;
    auto overlap = all.lower_bound(range.begin);
    if (overlap != all.begin() && std::prev(overlap)->second->range.end > range.begin) {
        --overlap;
    }
    all.erase(overlap, all.lower_bound(range.end));
    all[range.begin] = known;
    return token;
}

void note_skipped_free(uint64_t address) noexcept {
    const std::lock_guard lock(book().mutex);
    book().by_address.erase(address);
}

std::string describe_address(uint64_t address) {
    const std::lock_guard lock(book().mutex);
    const auto next = book().by_address.upper_bound(address);
    if (next == book().by_address.begin() || std::prev(next)->second->range.end < address) {
        return {};
    }
    const Known &known = *std::prev(next)->second;
    return text(known.is_freed ? "the freed buffer " : "the buffer ", known.name());
}

std::string describe_origin(uint64_t address) {
    std::unique_lock lock(book().mutex);
    const auto found = book().by_address.find(address);
    const Stack stack = found == book().by_address.end() ? Stack() : found->second->stack;
    lock.unlock();
    return describe_stack(stack);
}

std::string describe_latest_frees() {
    constexpr size_t shown = 8;
    const std::lock_guard lock(book().mutex);
    std::string list;
    auto newer = book().freed.end();
    for (size_t age = 1; age <= std::min(shown, book().freed.size()); ++age) {
        const Known &known = **--newer;
        list += text(age == 1 ? "" : ", ", known.label.empty() ? "one " : "", known.name());
    }
    return list;
}

} // namespace gpumem::buffer_registry

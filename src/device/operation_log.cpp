#include "device/operation_log.h"

#include "base/immortal.h"
#include "base/lock_order.h"
#include "base/text.h"

#include <cstring>
#include <map>
#include <set>

namespace gpumem {

const char *lasting_name(const char *name) {
    struct Names {
        Mutex<LockRank::leaf> mutex;
        std::set<std::string> all;
    };
    static Immortal<Names> names;
    const std::lock_guard lock(names->mutex);
    return names->all.emplace(name).first->c_str();
}

void OperationLog::start(std::string stream_name) {
    const std::lock_guard lock(lock_);
    stream_name_.swap(stream_name);
}

void OperationLog::grow() {
    std::vector<Record> larger(std::max<size_t>(2 * ring_.size(), 16));
    for (uint64_t age = 1; age <= ring_.size(); ++age) {
        larger[(count_ - age) & (larger.size() - 1)] = std::move(at(count_ - age));
    }
    ring_.swap(larger);
}

void OperationLog::add_label(Record &record, const char *label) {
    // A batch or a graph can have thousands of buffers.
    constexpr size_t longest_list = 1024;
    constexpr size_t longest_label = 256;
    if (record.details.size() < longest_list) {
        record.details += record.details.empty() ? " on \"" : ", \"";
        record.details.append(label, strnlen(label, longest_label));
        record.details += record.details.size() + 1 < longest_list ? "\"" : "\", ...";
    }
}

std::string OperationLog::Record::describe() const {
    const std::string what =
        shape[0] == 0 ? name
                      : text("kernel ", name, " (grid ", shape[0], "x", shape[1], "x", shape[2],
                             ", block ", shape[3], "x", shape[4], "x", shape[5], ")");
    return what + details;
}

OperationLog::Unfinished OperationLog::unfinished(uint64_t done, size_t most) {
    std::unique_lock lock(lock_);
    Unfinished result{stream_name_, {}};
    std::vector<Record> records;
    for (uint64_t age = ring_.size(); age != 0 && records.size() < most; --age) {
        if (at(count_ - age).sequence > done) {
            records.push_back(at(count_ - age));
        }
    }
    lock.unlock();

    std::map<std::string, uint64_t> repeats;
    for (const Record &record : records) {
        const auto [entry, is_new] = repeats.try_emplace(record.describe());
        entry->second += record.repeats;
        if (is_new) {
            result.lines.push_back({record.name, entry->first});
        }
    }
    for (Unfinished::Line &line : result.lines) {
        if (const uint64_t count = repeats[line.description]; count > 1) {
            line.description += text(", ", count, " times");
        }
    }
    return result;
}

} // namespace gpumem

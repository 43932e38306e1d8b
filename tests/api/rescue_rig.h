// What the rescue's tests share.
#pragma once

#include "long_noise.h"
#include "support/catch.h"
#include "support/files.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/threads.h"
#include "support/workspace.h"

#include <deque>
#include <thread>
#include <unistd.h>

namespace gpumem::testing::rescuing {

inline void make_fault(const Workspace &workspace) {
    const Buffer victim = make_buffer(workspace.context, 4);
    workspace.fault(nullptr, victim);
    CHECK_STATUS(gpumem_context_wait(workspace.context, GPUMEM_WAIT_FOREVER),
                 GPUMEM_ERROR_DEVICE_FAULT);
}

inline Bytes part_of(const Bytes &bytes, std::size_t offset, std::size_t size) {
    return {bytes.data() + offset, bytes.data() + offset + size};
}

inline Bytes rescued(gpumem_buffer_t buffer) {
    Bytes bytes(info_of(buffer).size);
    CHECK_OK(gpumem_buffer_rescue(buffer, 0, bytes.data(), bytes.size(), nullptr));
    return bytes;
}

// A small buffer of known bytes, for tests of anything but the bytes.
struct Keepsake {
    explicit Keepsake(gpumem_context_t context, std::size_t size = KiB)
        : bytes(long_noise(size)), buffer(make_buffer(context, bytes)) {}

    // Checks the bytes if it succeeds.
    gpumem_status_t rescue(std::uint64_t timeout_ns = 0) const {
        Bytes found(bytes.size());
        gpumem_rescue_item_t item{buffer, nullptr, 0, found.size(), found.data(), nullptr, 0, 0};
        auto options = sized<gpumem_rescue_options_t>();
        options.timeout_ns = timeout_ns;
        const gpumem_status_t status = gpumem_rescue_batch(&item, 1, &options);
        CHECK(item.status == status);
        CHECK((item.state == GPUMEM_RESCUED_NOTHING) == (status != GPUMEM_SUCCESS));
        if (status == GPUMEM_SUCCESS) {
            CHECK_BYTES(found, bytes);
        }
        return status;
    }

    Bytes bytes;
    Buffer buffer;
};

// The items of one rescue, with the bytes that each should give.
class Manifest {
public:
    void add(gpumem_buffer_t buffer, Bytes expected, std::size_t offset = 0) {
        add_item({buffer, nullptr, offset, 0, nullptr, nullptr, 0, 0}, std::move(expected));
    }
    void add_address(const void *address, Bytes expected, std::size_t offset = 0) {
        add_item({nullptr, address, offset, 0, nullptr, nullptr, 0, 0}, std::move(expected));
    }
    void keep(Buffer buffer, Bytes expected) {
        add(kept_.emplace_back(std::move(buffer)), std::move(expected));
    }

    // Checks the bytes of the items that succeed, and that nothing is written past any.
    gpumem_status_t rescue() {
        const gpumem_status_t status = gpumem_rescue_batch(items.data(), items.size(), nullptr);
        for (std::size_t index = 0; index < items.size(); ++index) {
            CAPTURE(index);
            if (items[index].status == GPUMEM_SUCCESS) {
                CHECK_BYTES(found_[index], expected_[index]);
            }
        }
        return status;
    }

    Statuses statuses() const {
        Statuses all;
        for (const gpumem_rescue_item_t &item : items) {
            all.push_back(item.status);
        }
        return all;
    }

    std::vector<gpumem_rescue_item_t> items;

private:
    void add_item(gpumem_rescue_item_t item, Bytes expected) {
        constexpr std::uint8_t untouched = 0xA5;
        item.size = expected.size();
        item.destination = found_.emplace_back(item.size + 1, untouched).data();
        expected_.emplace_back(std::move(expected)).push_back(untouched);
        items.push_back(item);
    }

    std::deque<Bytes> found_;
    std::deque<Bytes> expected_;
    std::deque<Buffer> kept_;
};

// This process's children, zombies included.
inline std::vector<pid_t> children() {
    std::vector<pid_t> found;
    for (const std::string &name : names_in("/proc")) {
        std::string line;
        std::getline(std::ifstream("/proc/" + name + "/stat"), line);
        const std::size_t name_end = line.rfind(") "); // then come the state and the parent
        if (name_end != std::string::npos && std::stoi(line.substr(name_end + 4)) == getpid()) {
            found.push_back(std::stoi(line));
        }
    }
    return found;
}

} // namespace gpumem::testing::rescuing

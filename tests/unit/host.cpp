// What the library learns of the host's processors, and its copies within host memory.
#include "base/processors.h"
#include "support/catch.h"
#include "transfer/host_copy.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

using namespace gpumem;

namespace {

// A root folder with /proc/self/cgroup and /sys/fs/cgroup of the test's own.
class ControlGroups {
public:
    explicit ControlGroups(const std::string &membership)
        : root_(std::filesystem::temp_directory_path() / "gpumem-XXXXXX") {
        REQUIRE(mkdtemp(root_.data()) != nullptr);
        write("/proc/self/cgroup", membership);
    }
    ControlGroups(const ControlGroups &) = delete;
    ControlGroups &operator=(const ControlGroups &) = delete;
    ~ControlGroups() { std::filesystem::remove_all(root_); }

    void set(const std::string &file, const std::string &text) {
        write("/sys/fs/cgroup" + file, text);
    }

    // 0 if there is none.
    uint32_t quota() const { return processor_quota(root_).value_or(0); }

private:
    void write(const std::string &file, const std::string &text) {
        std::filesystem::create_directories(std::filesystem::path(root_ + file).parent_path());
        std::ofstream(root_ + file) << text << "\n";
    }

    std::string root_;
};

std::vector<uint8_t> scrambled_bytes(size_t size) {
    std::vector<uint8_t> bytes(size);
    uint32_t state = 1;
    for (uint8_t &byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = state >> 24;
    }
    return bytes;
}

} // namespace

TEST_CASE("the tightest version 2 quota above the process counts, rounded down to at least 1") {
    ControlGroups groups("0::/pod/job");
    groups.set("/pod/job/cpu.max", "max 100000");
    groups.set("/other/cpu.max", "100000 100000");
    CHECK(groups.quota() == 0);
    groups.set("/pod/job/cpu.max", "850000 100000");
    CHECK(groups.quota() == 8);
    groups.set("/pod/cpu.max", "150000 50000");
    CHECK(groups.quota() == 3);
    groups.set("/cpu.max", "1600000 100000");
    CHECK(groups.quota() == 3);
    groups.set("/pod/job/cpu.max", "20000 100000");
    CHECK(groups.quota() == 1);
}

TEST_CASE("a version 1 quota is read from the cpu controller's group alone") {
    ControlGroups groups("5:cpuset:/wrong\n4:cpu,cpuacct:/job:7\n3:memory:/wrong\n0::/");
    groups.set("/cpu/wrong/cpu.cfs_quota_us", "100000");
    groups.set("/cpu/wrong/cpu.cfs_period_us", "100000");
    groups.set("/cpu/job:7/cpu.cfs_quota_us", "-1");
    groups.set("/cpu/job:7/cpu.cfs_period_us", "100000");
    CHECK(groups.quota() == 0);
    groups.set("/cpu/job:7/cpu.cfs_quota_us", "400000");
    CHECK(groups.quota() == 4);
}

TEST_CASE("a container's quota is found when its own group is the root of the mount") {
    ControlGroups version_1("2:cpuacct,cpu:/docker/abc");
    version_1.set("/cpu/cpu.cfs_quota_us", "200000");
    version_1.set("/cpu/cpu.cfs_period_us", "100000");
    CHECK(version_1.quota() == 2);
    ControlGroups version_2("0::/");
    version_2.set("/cpu.max", "600000 100000");
    CHECK(version_2.quota() == 6);
}

TEST_CASE("missing or unreadable control groups mean no quota") {
    ControlGroups groups("nonsense\n\n0::job");
    for (const char *text : {"", "100000", "100000 0", "-5 100000", "a b"}) {
        CAPTURE(text);
        groups.set("/cpu.max", text);
        CHECK(groups.quota() == 0);
    }
    CHECK_FALSE(processor_quota("/dev/null").has_value());
}

TEST_CASE("a streaming copy moves exactly its bytes at every alignment") {
    const std::vector<uint8_t> source = scrambled_bytes(50'000);
    for (const size_t size : {0, 1, 63, 64, 65, 127, 128, 4097, 16383, 16384, 16447, 49'217}) {
        for (size_t to = 0; to <= 64; ++to) {
            const size_t from = to * 7 % 67;
            std::vector<uint8_t> actual(size + 256, 0xA5);
            std::vector<uint8_t> expected = actual;
            streaming_copy(&actual[to], &source[from], size);
            std::memcpy(&expected[to], &source[from], size);
            CAPTURE(size, to, from);
            REQUIRE((actual == expected));
        }
    }
}

TEST_CASE("a large copy on the host gives what memmove does, also when its ends overlap") {
    constexpr size_t size = 1'200'001;
    const std::vector<uint8_t> original = scrambled_bytes(3 * size + 2);
    for (const size_t to : {size_t{0}, size_t{1}, size - 1, size + 1, 2 * size - 1, 2 * size + 1}) {
        std::vector<uint8_t> actual = original;
        std::vector<uint8_t> expected = original;
        copy_on_host(&actual[to], &actual[size], size);
        std::memmove(&expected[to], &expected[size], size);
        CAPTURE(to);
        CHECK((actual == expected));
    }
}

// Gigabytes of addresses that cost little memory, since most of them map the same pages.
#pragma once

#include <cstdint>
#include <vector>

namespace gpumem::testing {

class FoldedMemory {
public:
    enum class Side { host, device };

    // Only the `place_size` bytes at each of `places` are sure to keep what is written there.
    FoldedMemory(Side side, std::size_t size, const std::vector<std::size_t> &places,
                 std::size_t place_size);
    FoldedMemory(const FoldedMemory &) = delete;
    FoldedMemory &operator=(const FoldedMemory &) = delete;
    ~FoldedMemory();

    std::uint8_t *at(std::size_t offset) const { return start_ + offset; }

private:
    void map_on_host(const std::vector<bool> &is_own);
    void map_on_device(const std::vector<bool> &is_own);

    Side side_;
    std::size_t size_;
    std::uint8_t *start_ = nullptr;
};

} // namespace gpumem::testing

// Stands in for libFuzzer, with any compiler: fuzz_targets ROUNDS PATH...
// A PATH is an input or a folder of them. One whose name starts with "refused" must be refused, and
// any other accepted. Then come ROUNDS mutations of them, which are the same in every run.
#include "fuzz/target.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <vector>

namespace gpumem::fuzz {
namespace {

// Static, for the handler of an abort.
std::string current_input;
std::string current_name;

extern "C" void show_current_input(int /*signal*/) {
    std::fprintf(stderr, "the input was %s:\n", current_name.c_str());
    for (const char byte : current_input.substr(0, 4096)) {
        std::fprintf(stderr, "\\x%02x", static_cast<unsigned char>(byte));
    }
    std::fputs("\n", stderr);
}

bool run_input(std::string name, const std::string &input) {
    current_name = std::move(name);
    current_input = input;
    // With no spare capacity or final NUL, so that a sanitizer sees a read past the end.
    const std::vector<char> exact(input.begin(), input.end());
    return run_target({exact.data(), exact.size()});
}

std::vector<std::filesystem::path> list_inputs(char **first, char **last) {
    std::vector<std::filesystem::path> paths;
    for (; first != last; ++first) {
        if (!std::filesystem::is_directory(*first)) {
            paths.emplace_back(*first);
            continue;
        }
        for (const auto &entry : std::filesystem::directory_iterator(*first)) {
            paths.push_back(entry.path());
        }
    }
    std::sort(paths.begin(), paths.end());
    return paths;
}

std::string read_input(const std::filesystem::path &path) {
    std::string bytes(std::filesystem::file_size(path), '\0');
    std::FILE *file = std::fopen(path.c_str(), "rb");
    EXPECT(file != nullptr);
    EXPECT(std::fread(bytes.data(), 1, bytes.size(), file) == bytes.size());
    std::fclose(file);
    return bytes;
}

class Mutator {
public:
    explicit Mutator(const std::vector<std::string> &seeds) : seeds_(seeds) {}

    std::string next() {
        std::string input = any_seed();
        for (size_t changes = 1 + below(3); changes > 0; --changes) {
            change(input);
        }
        return input;
    }

private:
    size_t below(size_t bound) {
        state_ = state_ * 6364136223846793005 + 1442695040888963407;
        return (state_ >> 33) % bound;
    }

    const std::string &any_seed() { return seeds_[below(seeds_.size())]; }

    void change(std::string &input) {
        constexpr std::array words = {"0",  "1", "9",        " ",          "\n",
                                      "\r", ".", "#",        "\"",         "\\",
                                      "<",  "%", "\xff\xff", "4294967295", "18446744073709551615"};
        const size_t place = below(input.size() + 1);
        const size_t replaced = below(2);
        switch (below(5)) {
        case 0:
            input.replace(place, 1, 1, static_cast<char>(below(256)));
            break;
        case 1:
            input.replace(place, 1, 1, static_cast<char>(input[place] + (replaced != 0 ? 1 : -1)));
            break;
        case 2:
            input.replace(place, replaced, words[below(words.size())]);
            break;
        case 3:
            input.erase(place, 1 + below(8));
            break;
        default:
            const std::string &other = any_seed();
            const size_t start = below(other.size() + 1);
            input.insert(place, other, start, below(64));
        }
    }

    const std::vector<std::string> &seeds_;
    uint64_t state_ = 1;
};

} // namespace
} // namespace gpumem::fuzz

int main(int argc, char **argv) {
    using namespace gpumem::fuzz;
    EXPECT(argc >= 3);
    std::signal(SIGABRT, show_current_input);
    std::vector<std::string> seeds;
    for (const std::filesystem::path &path : list_inputs(argv + 2, argv + argc)) {
        const bool is_accepted = run_input(path, seeds.emplace_back(read_input(path)));
        EXPECT(is_accepted != path.filename().string().starts_with("refused"));
    }
    EXPECT(!seeds.empty());

    const size_t rounds = std::stoul(argv[1]);
    Mutator mutator(seeds);
    size_t accepted = 0;
    for (size_t round = 0; round < rounds; ++round) {
        accepted += run_input("mutation " + std::to_string(round), mutator.next()) ? 1 : 0;
    }
    std::printf("%zu inputs and %zu mutations, of which %zu were accepted\n", seeds.size(), rounds,
                accepted);
    EXPECT(rounds == 0 || accepted != 0);
}

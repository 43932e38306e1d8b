// Huge and endless input to the library's parsers. tests/fuzz has the inputs at their limits.
#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"
#include "launch/image.h"
#include "support/catch.h"

#include <string>
#include <sys/mman.h>
#include <unistd.h>

namespace gpumem {
namespace {

template <typename Parse>
std::string refusal_of(Parse parse) {
    try {
        parse();
    } catch (const Error &error) {
        return error.what();
    }
    return "accepted";
}

} // namespace

TEST_CASE("a size of a million digits gets a short refusal that names the limit") {
    const std::string refusal = refusal_of([] { parse_size(std::string(1'000'000, '7'), 0); });
    CHECK(refusal.find("777...\" is not a size: it is longer than 64 bytes") != std::string::npos);
    CHECK(refusal.size() < 200);
}

TEST_CASE("a module file of over 4 GiB is refused") {
    const Descriptor file(memfd_create("module", MFD_CLOEXEC));
    REQUIRE(ftruncate(file.get(), (off_t{4} << 30) + 1) == 0);
    const std::string path = text("/proc/self/fd/", file.get());
    CHECK(refusal_of([&] { read_image_file(path.c_str()); }).ends_with("is larger than 4 GiB"));
}

TEST_CASE("a module that never ends is refused") {
    CHECK(refusal_of([] {
              read_image_file("/dev/zero");
          }).ends_with("is larger than 256 MiB, the limit for a pipe or a device"));
}

} // namespace gpumem

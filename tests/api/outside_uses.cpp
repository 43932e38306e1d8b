// Outside work on several buffers at once.
#include "framework.h"
#include "gpumem_use.h"

using namespace gpumem::testing;

namespace {

gpumem_use_t use_of(gpumem_buffer_t buffer, std::uint32_t access = GPUMEM_ACCESS_READ_WRITE) {
    return {buffer, access, 0, nullptr};
}

} // namespace

TEST_CASE("one statement orders outside work after and before the work on each of its buffers") {
    const Workspace work;
    const PrimaryContext current;
    const Stream earlier = make_stream(work.context);
    const Stream outside = make_stream(work.context);
    const Stream later = make_stream(work.context);
    const Buffer source = work.filled(1);
    const Buffer copy = work.filled(0);
    work.slow_down(earlier);
    work.set_words(earlier, source, 2);

    gpumem_use_t uses[] = {use_of(copy), use_of(source, GPUMEM_ACCESS_READ)};
    CUresult result = CUDA_ERROR_UNKNOWN;
    const gpumem_status_t status =
        GPUMEM_USE(uses, outside,
                   result = cuda().cuMemcpyAsync(device_pointer(uses[0].address),
                                                 device_pointer(uses[1].address),
                                                 Workspace::default_size, raw_stream_of(outside)));
    REQUIRE_OK(status);
    REQUIRE_CUDA(result);
    work.set_words(later, source, 3);
    REQUIRE_OK(gpumem_stream_wait(later, GPUMEM_WAIT_FOREVER));
    CHECK(runs(copy) == Words{2});
}

TEST_CASE("a bad use is named, gives no address, and keeps the work from running") {
    const Workspace work;
    const Buffer good = work.filled(1);
    const Buffer read_only = borrow(work.context, address_of(good), 4, GPUMEM_BUFFER_READ_ONLY);
    const std::vector<std::pair<gpumem_use_t, gpumem_status_t>> cases{
        {use_of(nullptr), GPUMEM_ERROR_INVALID_HANDLE},
        {use_of(good, 2), GPUMEM_ERROR_INVALID_ARGUMENT},
        {{good, GPUMEM_ACCESS_READ, 1, nullptr}, GPUMEM_ERROR_INVALID_ARGUMENT},
        {use_of(read_only), GPUMEM_ERROR_READ_ONLY}};
    for (const auto &[bad, expected] : cases) {
        bool has_run = false;
        gpumem_use_t uses[] = {use_of(good), bad};
        uses[0].address = &has_run;
        const gpumem_status_t status = GPUMEM_USE(uses, nullptr, has_run = true);
        CHECK_ERROR(status, expected, "use 1");
        CHECK((!has_run && uses[0].address == nullptr));
        CHECK_ERROR(gpumem_use_end(uses, 2, nullptr), expected, "use 1");
    }
    gpumem_use_t one = use_of(good);
    CHECK_ERROR(gpumem_use_begin(&one, SIZE_MAX, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT, "limit");
    CHECK_ERROR(gpumem_use_begin(nullptr, 1, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT, "uses");
}

TEST_CASE("uses may be none, many, empty or of one buffer twice") {
    const Workspace work;
    const Buffer buffer = work.filled(1);
    const Buffer empty = make_buffer(work.context, 0);
    std::vector uses(40, use_of(buffer, GPUMEM_ACCESS_READ));
    uses[0] = use_of(empty);
    uses[1] = use_of(buffer);
    for (const std::size_t count : {std::size_t{0}, uses.size()}) {
        CHECK_OK(gpumem_use_begin(uses.data(), count, nullptr));
        CHECK_OK(gpumem_use_end(uses.data(), count, nullptr));
    }
    CHECK(uses.front().address == nullptr);
    CHECK(uses.back().address == address_of(buffer));
}

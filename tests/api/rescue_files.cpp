// A rescued file appears whole or not at all.
#include "rescue_rig.h"

namespace gpumem::testing::rescuing {
namespace {

namespace files = std::filesystem;

gpumem_status_t save(gpumem_buffer_t buffer, const std::string &path) {
    std::uint32_t state = 99;
    const gpumem_status_t status = gpumem_buffer_rescue_to_file(buffer, path.c_str(), &state);
    CHECK(state == (status == GPUMEM_SUCCESS ? GPUMEM_RESCUED_CLEAN : GPUMEM_RESCUED_NOTHING));
    return status;
}

Bytes bytes_in(const std::string &path) {
    const std::string text = read_file(path);
    return {text.begin(), text.end()};
}

} // namespace

TEST_CASE("a file gets the bytes and nothing else") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Folder folder;
    for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
        // Each replaces a longer one.
        for (const std::size_t size : {is_sanitized ? KiB : 9 * MiB + 1, 1UL, 0UL}) {
            const Bytes bytes = long_noise(size, kind + 1);
            CHECK_OK(save(make_buffer(context, bytes, kind), folder / "saved"));
            CHECK_BYTES(bytes_in(folder / "saved"), bytes);
            CHECK(folder.names() == Names{"saved"});
        }
    }
}

TEST_CASE("a replaced file keeps its permissions, and a link to it stays a link") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Keepsake keepsake(context);
    const Folder folder;
    files::create_symlink(folder.write("file", "old"), folder / "link");
    for (const files::perms permissions : {files::perms(0600), files::perms(0666)}) {
        files::permissions(folder / "file", permissions);
        CHECK_OK(save(keepsake.buffer, folder / "link"));
        CHECK(files::is_symlink(folder / "link"));
        CHECK(files::status(folder / "file").permissions() == permissions);
        CHECK_BYTES(bytes_in(folder / "file"), keepsake.bytes);
    }
}

TEST_CASE("a file that cannot be written fails alone, and leaves nothing behind") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Keepsake keepsake(context);
    const Folder folder;
    files::create_directory(folder / "folder");
    CHECK_ERROR(save(keepsake.buffer, folder / "folder"), GPUMEM_ERROR_IO, "not a regular file");
    CHECK_ERROR(save(keepsake.buffer, folder / std::string(300, 'n')), GPUMEM_ERROR_IO, "too long");

    const std::array paths{folder / "first", folder / "missing/file", folder / "last"};
    std::vector<gpumem_rescue_item_t> items;
    for (const std::string &path : paths) {
        items.push_back({keepsake.buffer, nullptr, items.size(), 10, nullptr, path.c_str(), 0, 0});
    }
    CHECK_ERROR(gpumem_rescue_batch(items.data(), items.size(), nullptr), GPUMEM_ERROR_IO, "item 1",
                "missing/file", "no such file");
    CHECK_BYTES(bytes_in(paths[0]), part_of(keepsake.bytes, 0, 10));
    CHECK_BYTES(bytes_in(paths[2]), part_of(keepsake.bytes, 2, 10));
    CHECK(folder.names() == Names{"first", "folder", "last"});
}

TEST_CASE("a folder that may not be written is an error") {
    NEEDS_PAGES();
    const Folder folder;
    files::permissions(folder / "", files::perms(0500));
    SKIP_UNLESS(access((folder / "").c_str(), W_OK) != 0, "needs a user whom permissions bind");
    const Context context = make_context();
    CHECK_ERROR(save(Keepsake(context).buffer, folder / "file"), GPUMEM_ERROR_IO, "permission");
    CHECK(folder.names().empty());
}

TEST_CASE("a range that leaves the pool part-way leaves no file") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Keepsake keepsake(context);
    const Folder folder;
    const std::string path = folder / "file";
    gpumem_rescue_item_t item{
        nullptr, address_of(keepsake.buffer), 0, GiB, nullptr, path.c_str(), 0, 0};
    CHECK_STATUS(gpumem_rescue_batch(&item, 1, nullptr), GPUMEM_ERROR_NOT_FOUND);
    CHECK(folder.names().empty());
}

TEST_CASE("running out of room for a file is a status and no signal, and keeps the old file") {
    NEEDS_PAGES();
    isolated([] {
        const Context context = make_context(GiB);
        const Keepsake small(context);
        // The simulator's memory is a file, in which it cannot export a page under this limit.
        const Buffer large =
            make_buffer(context, long_noise(5 * MiB),
                        on_simulator() ? GPUMEM_MEMORY_PINNED : GPUMEM_MEMORY_DEVICE);
        const Buffer fitting = make_slice(large, 0, 3 * MiB);
        const Folder folder;
        const std::string path = folder.write("file", "old");
        {
            // The memory that is shared with the helper counts as a file too.
            const LoweredLimit limit(RLIMIT_FSIZE, 3 * MiB);
            CHECK_ERROR(small.rescue(), GPUMEM_ERROR_IO, "shared memory", "too large");
        }
        CHECK_OK(small.rescue());
        const LoweredLimit limit(RLIMIT_FSIZE, 3 * MiB);
        CHECK_ERROR(save(large, path), GPUMEM_ERROR_IO, path, "too large");
        CHECK(read_file(path) == "old");
        CHECK(folder.names() == Names{"file"});
        CHECK_OK(save(fitting, path));
        CHECK_BYTES(bytes_in(path), long_noise(3 * MiB));
    });
}

} // namespace gpumem::testing::rescuing

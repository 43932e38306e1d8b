// Copies between buffers and files.
#include "support/files.h"
#include "long_noise.h"
#include "support/simulator.h"
#include "support/workspace.h"
#include "transfer_rig.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpumem::testing::file_copies {

constexpr gpumem_status_t io = GPUMEM_ERROR_IO;
using FileCopies = std::vector<gpumem_file_copy_t>;

struct File {
    explicit File(const Bytes &contents)
        : path(folder.write("file",
                            {reinterpret_cast<const char *>(contents.data()), contents.size()})),
          descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
    File(const File &) = delete;
    File &operator=(const File &) = delete;
    ~File() { close(descriptor); }

    gpumem_status_t load(gpumem_buffer_t buffer, std::uint64_t file_offset = 0) const {
        return gpumem_buffer_write_from_file(buffer, 0, path.c_str(), file_offset,
                                             info_of(buffer).size);
    }
    gpumem_status_t load(const FileCopies &copies) const {
        return gpumem_copy_batch_from_file(copies.data(), copies.size(), descriptor);
    }
    gpumem_status_t save(gpumem_buffer_t buffer) const {
        return gpumem_buffer_read_to_file(buffer, 0, path.c_str(), info_of(buffer).size);
    }
    Bytes bytes() const {
        Bytes found(std::filesystem::file_size(path));
        std::ifstream(path, std::ios::binary)
            .read(reinterpret_cast<char *>(found.data()),
                  static_cast<std::streamsize>(found.size()));
        return found;
    }

    Folder folder;
    std::string path;
    int descriptor;
};

Bytes cut(const Bytes &bytes, std::size_t offset, std::size_t size) {
    return {bytes.data() + offset, bytes.data() + offset + size};
}

// Runs `change` once `call` has made its checks, and has begun to wait for the buffer's work.
gpumem_status_t with_change_midway(const Workspace &work, gpumem_buffer_t buffer,
                                   const std::function<void()> &change,
                                   const std::function<gpumem_status_t()> &call) {
    const Stream stream = make_stream(work.context);
    Gate gate(work, stream);
    REQUIRE_OK(gpumem_buffer_end_use(buffer, GPUMEM_ACCESS_READ_WRITE, stream));
    std::function<void()> on_wait = [&] {
        change();
        gate.open();
    };
    REQUIRE_OK(gpumem_wait_set_callback(
        [](void *action, std::uint64_t) -> std::uint32_t {
            (*static_cast<std::function<void()> *>(action))();
            return GPUMEM_WAIT_UNWATCHED;
        },
        &on_wait));
    const gpumem_status_t status = call();
    gpumem_wait_set_callback(nullptr, nullptr);
    return status;
}

TEST_CASE("a range of any size goes from a file to any kind of buffer, and back") {
    const Context context = make_context();
    for (const std::size_t size : {0UL, 1UL, 512 * KiB, 512 * KiB + 1, past_the_ring}) {
        const Bytes contents = long_noise(size + 10);
        const File source(contents);
        const File target(noise(100));
        for (const std::uint32_t kind : memory_kinds) {
            CAPTURE(size, kind);
            Bytes expected(size + 8, 7);
            const Buffer buffer = make_buffer(context, expected, kind);
            CHECK_OK(gpumem_buffer_write_from_file(buffer, 5, source.path.c_str(), 3, size));
            std::copy_n(contents.begin() + 3, size, expected.begin() + 5);
            CHECK_BYTES(bytes_of(buffer), expected);
            CHECK_OK(gpumem_buffer_read_to_file(buffer, 5, target.path.c_str(), size));
            CHECK_BYTES(target.bytes(), cut(contents, 3, size));
            CHECK(target.folder.names() == Names{"file"});
        }
    }
}

TEST_CASE("a batch fills buffers of several kinds and contexts, whatever their order in the file") {
    const std::array contexts{make_context(), make_context()};
    const Bytes contents = long_noise(past_the_ring);
    const File file(contents);
    REQUIRE(lseek(file.descriptor, 9, SEEK_SET) == 9);
    for (const std::uint32_t threads : {1, 0}) {
        REQUIRE_OK(gpumem_copy_set_threads(threads));
        std::vector<Buffer> buffers;
        FileCopies copies;
        std::uint64_t offset = 1;
        for (std::size_t index = 0; index < 60; ++index) {
            const std::size_t size = std::array{0UL, 3UL, 70 * KiB + 1, 600 * KiB}[index % 4];
            buffers.push_back(
                make_buffer(contexts[index % 7 == 0], size, memory_kinds[index % 5 % 3]));
            offset = index % 9 == 0 ? offset / 2 : offset; // Some bytes are read twice.
            copies.insert(copies.begin(), {buffers.back(), 0, offset, size});
            offset = (offset + size) % (contents.size() - MiB);
        }
        buffers.push_back(make_buffer(contexts[0], contents.size() - 2));
        copies.push_back({buffers.back(), 0, 2, contents.size() - 2});
        CHECK_OK(file.load(copies));
        for (const gpumem_file_copy_t &copy : copies) {
            CHECK_BYTES(bytes_of(copy.buffer), cut(contents, copy.file_offset, copy.size));
        }
    }
    CHECK_OK(gpumem_copy_batch_from_file(nullptr, 0, file.descriptor));
    CHECK(lseek(file.descriptor, 0, SEEK_CUR) == 9);
}

TEST_CASE("an offset past 4 GiB reaches its bytes") {
    const Context context = make_context();
    const File file({});
    std::ofstream(file.path, std::ios::binary).seekp(4 * GiB + 1) << "abc";
    const Buffer buffer = make_buffer(context, 4);
    CHECK_OK(file.load(buffer, 4 * GiB));
    CHECK_BYTES(bytes_of(buffer), (Bytes{0, 'a', 'b', 'c'}));
}

TEST_CASE("a copy with a file waits for the earlier work on its bytes") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const File file({});
    for (const std::uint32_t kind : memory_kinds) {
        const Buffer buffer = work.filled(1, kind);
        const Buffer witness = work.filled(0);
        work.slow_down(stream);
        work.increment_words(stream, buffer);
        CHECK_OK(file.save(buffer));
        work.slow_down(stream);
        work.increment_words(stream, buffer);
        work.copy_words(stream, witness, buffer);
        CHECK_OK(file.load(buffer));
        CHECK(runs(witness) == Words{3});
        CHECK(runs(buffer) == Words{2});
    }
}

TEST_CASE("a read of a file that cannot succeed is refused, and writes nothing") {
    const Context context = make_context();
    const File file(noise(100));
    const Bytes before(60, 7);
    const Buffer buffer = make_buffer(context, before);
    const auto load = [&](const std::string &path) {
        return gpumem_buffer_write_from_file(buffer, 0, path.c_str(), 0, 1);
    };
    REQUIRE(mkfifo((file.folder / "pipe").c_str(), 0600) == 0);
    CHECK_ERROR(load(file.folder / "missing"), io, "missing", "no such file");
    CHECK_ERROR(load(file.folder / "pipe"), io, "not a regular file");
    CHECK_ERROR(load(file.folder / "."), io, "not a regular file");
    CHECK_ERROR(file.load(buffer, 41), io, file.path, "60 bytes", "offset 41", "100 bytes");
    CHECK_ERROR(file.load(buffer, UINT64_MAX - 9), io, "100 bytes");
    CHECK_ERROR(gpumem_buffer_write_from_file(buffer, 0, nullptr, 0, 0),
                GPUMEM_ERROR_INVALID_ARGUMENT, "path");
    CHECK_ERROR(gpumem_buffer_write_from_file(buffer, 1, file.path.c_str(), 0, 60),
                GPUMEM_ERROR_OUT_OF_RANGE, "60");

    const gpumem_file_copy_t good{buffer, 0, 0, 10};
    const Buffer read_only = borrow(context, address_of(buffer), 60, GPUMEM_BUFFER_READ_ONLY);
    CHECK_STATUS(file.load(read_only), GPUMEM_ERROR_READ_ONLY);
    CHECK_ERROR(file.load({good, {read_only, 20, 0, 1}}), GPUMEM_ERROR_READ_ONLY, "copy 1");
    CHECK_ERROR(file.load({good, {buffer, 20, 99, 2}}), io, "copy 1", "100 bytes");
    CHECK_ERROR(file.load({good, {buffer, 59, 0, 2}}), GPUMEM_ERROR_OUT_OF_RANGE, "copy 1");
    CHECK_ERROR(file.load({good, {nullptr, 0, 0, 0}}), GPUMEM_ERROR_INVALID_HANDLE, "copy 1");
    CHECK_ERROR(file.load({good, {buffer, 9, 0, 2}}), GPUMEM_ERROR_INVALID_ARGUMENT, "overlaps");
    CHECK_ERROR(gpumem_copy_batch_from_file(&good, 1, -1), io, "descriptor");
    CHECK_STATUS(gpumem_copy_batch_from_file(nullptr, 1, file.descriptor),
                 GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(gpumem_copy_batch_from_file(&good, SIZE_MAX, file.descriptor),
                 GPUMEM_ERROR_INVALID_ARGUMENT);
    const int write_only = open(file.path.c_str(), O_WRONLY | O_CLOEXEC);
    CHECK_ERROR(gpumem_copy_batch_from_file(&good, 1, write_only), io, "descriptor");
    close(write_only);
    CHECK_BYTES(bytes_of(buffer), before);
}

TEST_CASE("a file that shrinks meanwhile is a status, and no stale staging reaches the buffer") {
    const Workspace work;
    constexpr std::size_t size = 8 * MiB;
    const File other(Bytes(size, 3));
    for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
        const File file(Bytes(size, 2));
        const Buffer buffer = make_buffer(work.context, Bytes(size, 1), kind);
        REQUIRE_OK(other.load(make_buffer(work.context, size)));
        CHECK_ERROR(with_change_midway(
                        work, buffer, [&] { std::filesystem::resize_file(file.path, 3 * MiB + 1); },
                        [&] { return file.load(buffer); }),
                    io, file.path, "shrunk");
        for (const std::uint32_t word : runs(buffer)) {
            CHECK((word == 0x01010101 || word == 0x02020202));
        }
        CHECK_OK(other.load(buffer));
        CHECK(runs(buffer) == Words{0x03030303});
    }
}

TEST_CASE("a file that cannot be written whole leaves the old one, and raises no signal") {
    const Workspace work;
    const Bytes old = noise(10);
    const File file(old);
    for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
        const Buffer buffer = work.filled(1, kind, 8 * MiB);
        REQUIRE(bytes_of(buffer).size() == 8 * MiB); // Staging is made before there is a limit.
        std::optional<LoweredLimit> limit;
        const gpumem_status_t midway = with_change_midway(
            work, buffer, [&] { limit.emplace(RLIMIT_FSIZE, 3 * MiB + 1); },
            [&] { return file.save(buffer); });
        const std::string message = gpumem_last_error_message();
        const gpumem_status_t at_once = file.save(buffer);
        limit.reset();
        CHECK(midway == io);
        CHECK(mentions(message, file.path + ": file too large"));
        CHECK_ERROR(at_once, io, file.path, "too large");

        const auto save = [&](const std::string &path) {
            return gpumem_buffer_read_to_file(buffer, 0, path.c_str(), 1);
        };
        CHECK_ERROR(save(file.folder / "missing/file"), io, "no such file");
        CHECK_ERROR(save(file.folder / "."), io, "not a regular file");
        CHECK_STATUS(gpumem_buffer_read_to_file(buffer, 0, nullptr, 1),
                     GPUMEM_ERROR_INVALID_ARGUMENT);
        CHECK_STATUS(gpumem_buffer_read_to_file(buffer, 1, file.path.c_str(), 8 * MiB),
                     GPUMEM_ERROR_OUT_OF_RANGE);
        CHECK_BYTES(file.bytes(), old);
        CHECK(file.folder.names() == Names{"file"});
    }
}

TEST_CASE("a buffer that a kernel faulted on is not put in a file") {
    isolated([] {
        const Workspace work;
        const Bytes old = noise(Workspace::default_size);
        const File file(old);
        const Buffer buffer = work.filled(1);
        const Buffer pinned = work.filled(1, GPUMEM_MEMORY_PINNED);
        work.fault(nullptr, buffer);
        for (gpumem_buffer_t each : std::array<gpumem_buffer_t, 2>{buffer, pinned}) {
            CHECK_STATUS(file.save(each), GPUMEM_ERROR_DEVICE_FAULT);
            CHECK_STATUS(file.load(each), GPUMEM_ERROR_DEVICE_FAULT);
        }
        CHECK_BYTES(file.bytes(), old);
        CHECK(file.folder.names() == Names{"file"});
    });
}

TEST_CASE("a file's copy pins no more than the ring") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        const File file({});
        std::filesystem::resize_file(file.path, 96 * MiB);
        const Buffer buffer = make_buffer(context, 96 * MiB);
        CHECK_OK(file.load(buffer));
        CHECK_OK(file.save(buffer));
        CHECK(simulator().counts().pinned_bytes <= 34 * MiB);
    });
}

} // namespace gpumem::testing::file_copies

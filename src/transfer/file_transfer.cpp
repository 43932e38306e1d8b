#include "transfer/file_transfer.h"

#include "base/whole_file.h"
#include "transfer/batch.h"
#include "transfer/staged_copy.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpumem {
namespace {

using FileCopies = std::vector<const FileCopy *>;

/// The CPU reaches pinned memory itself, so that needs no ring.
void transfer_pinned(StagedCopy::Direction direction, const Extents &memory, FileEnd &file) {
    constexpr uint64_t piece_bytes = FileEnd::piece_bytes;
    const uint64_t size = memory.size();
    run_in_parallel((size + piece_bytes - 1) / piece_bytes, size, [&](uint64_t piece) {
        const uint64_t position = piece * piece_bytes;
        const auto transfer = [&](Range range, uint64_t skipped) {
            if (direction == StagedCopy::Direction::up) {
                file.read(to_pointer(range.begin), position + skipped, range.size(),
                          streaming_copy);
            } else {
                file.write(to_pointer(range.begin), position + skipped, range.size());
            }
        };
        memory.for_each(position, std::min(piece_bytes, size - position), transfer);
    });
    file.require_good();
}

/// The context whose ring a copy goes through, or null if it needs none.
ContextMemory *stager_of(const FileCopy *copy) noexcept {
    const Buffer &buffer = copy->part.buffer;
    return buffer.kind() == MemoryKind::pinned ? nullptr : &buffer.context_memory();
}

/// The copies have one stager, and none is empty. They go as one run of bytes, so neither the link
/// nor the threads stand idle between them.
void transfer_together(StagedCopy::Direction direction, std::span<const FileCopy *const> copies,
                       int descriptor, const std::string &failure) {
    Extents memory;
    Extents in_file;
    std::vector<Use> uses;
    uses.reserve(copies.size() + 1);
    for (const FileCopy *copy : copies) {
        memory.add(copy->part.range);
        in_file.join({copy->file_offset, copy->file_offset + copy->part.range.size()});
        uses.push_back(
            copy->part.use(direction == StagedCopy::Direction::up ? Access::write : Access::read));
    }
    FileEnd file(descriptor, std::move(in_file), failure);

    ContextMemory *stager = stager_of(copies.front());
    if (stager == nullptr) {
        for (const Use &use : uses) {
            use.wait(Deadline::interruptible());
        }
        transfer_pinned(direction, memory, file);
        return;
    }
    std::optional<StagedCopy> staged_copy; // outlives the wait for the stream
    uses.push_back(uses.back());           // This one becomes the ring's.
    run_now(*stager, uses, [&](Stream &stream) {
        staged_copy.emplace(*stager, direction, std::move(memory), file);
        uses.back() = staged_copy->ring().use(Access::read);
        staged_copy->run(stream);
    });
}

uint64_t size_of_file(int descriptor, const std::string &failure) {
    struct stat facts {};
    if (fstat(descriptor, &facts) != 0) {
        fail(GPUMEM_ERROR_IO, failure, ": ", system_error_text());
    }
    if (!S_ISREG(facts.st_mode)) {
        fail(GPUMEM_ERROR_IO, failure, ": it is not a regular file");
    }
    return facts.st_size;
}

void require_possible(const FileCopy &copy, uint64_t file_size, const std::string &failure) {
    copy.part.use(Access::write);
    copy.part.buffer.device().require_alive();
    const uint64_t size = copy.part.range.size();
    if (copy.file_offset > file_size || size > file_size - copy.file_offset) {
        fail(GPUMEM_ERROR_IO, failure, ": ", size, " bytes at offset ", copy.file_offset,
             " do not fit in a file of ", file_size, " bytes");
    }
}

/// Each copy has passed `require_possible`.
void read_file_ranges(std::span<const FileCopy> given, int descriptor, const std::string &failure) {
    FileCopies copies;
    for (const FileCopy &copy : given) {
        if (!copy.part.range.empty()) {
            copies.push_back(&copy);
        }
    }
    std::ranges::sort(copies, {}, [](const FileCopy *copy) { return copy->part.range.begin; });
    const auto overlap = std::ranges::adjacent_find(copies, [](auto *left, auto *right) {
        return left->part.range.overlaps(right->part.range);
    });
    if (overlap != copies.end()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the destination of copy ", overlap[0] - given.data(),
             " overlaps the destination of copy ", overlap[1] - given.data());
    }

    // A disk is quickest when it is read in order.
    std::ranges::sort(copies, {}, [](const FileCopy *copy) {
        return std::pair(to_address(stager_of(copy)), copy->file_offset);
    });
    for (auto first = copies.begin(); first != copies.end();) {
        const auto end = std::find_if(first, copies.end(), [&](const FileCopy *copy) {
            return stager_of(copy) != stager_of(*first);
        });
        transfer_together(StagedCopy::Direction::up, {first, end}, descriptor, failure);
        first = end;
    }
}

} // namespace

void write_from_file(const FileCopy &copy, const char *path) {
    const std::string failure = text("cannot read ", path);
    // Without O_NONBLOCK, a named pipe would wait for a writer before it could be refused.
    const Descriptor file(open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (!file) {
        fail(GPUMEM_ERROR_IO, failure, ": ", system_error_text());
    }
    require_possible(copy, size_of_file(file.get(), failure), failure);
    read_file_ranges({&copy, 1}, file.get(), failure);
}

void copy_batch_from_file(std::span<const FileCopy> copies, int descriptor) {
    const std::string failure = "cannot read the file";
    const uint64_t file_size = size_of_file(descriptor, failure);
    for (size_t index = 0; index < copies.size(); ++index) {
        for_batch_entry(index, [&] { require_possible(copies[index], file_size, failure); });
    }
    read_file_ranges(copies, descriptor, failure);
}

void read_to_file(const Part &source, const char *path) {
    const std::string failure = text("cannot write ", path);
    const auto require_written = [&](bool is_written) {
        if (!is_written) {
            fail(GPUMEM_ERROR_IO, failure, ": ", system_error_text());
        }
    };
    source.buffer.device().require_alive();
    if (!WholeFile::can_replace(path)) {
        fail(GPUMEM_ERROR_IO, failure, ": it is not a regular file");
    }
    WholeFile file;
    require_written(may_write_file_of(source.range.size()) && file.begin(path));
    if (!source.range.empty()) {
        const FileCopy copy{source, 0};
        transfer_together(StagedCopy::Direction::down, std::array{&copy}, file.descriptor(),
                          failure);
    }
    require_written(file.finish());
}

} // namespace gpumem

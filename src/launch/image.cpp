#include "launch/image.h"

#include "base/descriptor.h"
#include "base/error.h"

#include <array>
#include <cstdio>
#include <cstring>
#include <elf.h>
#include <sys/stat.h>

namespace gpumem {
namespace {

constexpr uint32_t fatbin_magic = 0xBA55ED50;
constexpr uint32_t fatbin_wrapper_magic = 0x466243B1;
constexpr uint64_t largest_module_file = uint64_t{4} << 30;
/// A pipe or a device has no size to go by and may never end, so it has to stop sooner.
constexpr uint64_t largest_module_stream = uint64_t{256} << 20;

/// Starts a fatbin, and each entry in it: the payload follows the header.
struct FatbinHeader {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t payload_size;
};
struct FatbinEntry {
    uint32_t kind;
    uint32_t header_size;
    uint64_t payload_size;
};

void require_inside(std::string_view image, uint64_t offset, uint64_t size, const char *part) {
    if (offset > image.size() || size > image.size() - offset) {
        fail(GPUMEM_ERROR_INVALID_MODULE, "the module is truncated or corrupt: ", part, " takes ",
             size, " bytes at offset ", offset, ", and there are ", image.size(), " bytes in all");
    }
}

template <typename Header>
Header read_header(std::string_view image, uint64_t offset, const char *part) {
    require_inside(image, offset, sizeof(Header), part);
    Header header{};
    std::memcpy(&header, image.data() + offset, sizeof header);
    return header;
}

void require_valid(bool is_valid, const char *part) {
    if (!is_valid) {
        fail(GPUMEM_ERROR_INVALID_MODULE, "the module is corrupt: ", part, " is not valid");
    }
}

void check_sections(std::string_view image, const Elf64_Ehdr &file) {
    require_valid(file.e_shentsize == sizeof(Elf64_Shdr), "its ELF header");
    const auto section_at = [&](uint64_t index) {
        return read_header<Elf64_Shdr>(image, file.e_shoff + index * sizeof(Elf64_Shdr),
                                       "the section table");
    };
    // The first section holds the numbers that are too large for the file's header.
    const Elf64_Shdr first = section_at(0);
    const uint64_t count = file.e_shnum != 0 ? file.e_shnum : first.sh_size;
    const uint64_t names_index = file.e_shstrndx != SHN_XINDEX ? file.e_shstrndx : first.sh_link;
    require_valid(names_index < count, "its ELF header");
    const Elf64_Shdr names = section_at(names_index);
    require_inside(image, names.sh_offset, names.sh_size, "the table of section names");
    for (uint64_t index = 0; index < count; ++index) {
        const Elf64_Shdr section = section_at(index);
        require_valid(section.sh_name == 0 || section.sh_name < names.sh_size, "a section's name");
        // Sections of NVIDIA's own types, such as shared memory, can have a size and no bytes.
        if (section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOOS) {
            require_inside(image, section.sh_offset, section.sh_size, "a section");
        }
    }
}

void check_elf(std::string_view image) {
    const auto file = read_header<Elf64_Ehdr>(image, 0, "the ELF header");
    require_valid(file.e_ident[EI_CLASS] == ELFCLASS64 &&
                      (file.e_phnum == 0 || file.e_phentsize == sizeof(Elf64_Phdr)),
                  "its ELF header");
    if (file.e_shoff != 0 || file.e_shnum != 0) {
        check_sections(image, file);
    }
    require_inside(image, file.e_phoff, file.e_phnum * sizeof(Elf64_Phdr), "the segment table");
    for (uint64_t index = 0; index < file.e_phnum; ++index) {
        const auto segment =
            read_header<Elf64_Phdr>(image, file.e_phoff + index * sizeof(Elf64_Phdr), "a segment");
        require_inside(image, segment.p_offset, segment.p_filesz, "a segment");
    }
}

void check_fatbin(std::string_view image) {
    const auto header = read_header<FatbinHeader>(image, 0, "the fatbin's header");
    require_valid(header.header_size >= sizeof header, "its fatbin header");
    require_inside(image, header.header_size, header.payload_size, "the fatbin's contents");
    const std::string_view contents = image.substr(header.header_size, header.payload_size);
    for (uint64_t offset = 0; offset < contents.size();) {
        const auto entry = read_header<FatbinEntry>(contents, offset, "a fatbin entry");
        require_valid(entry.header_size >= sizeof entry, "a fatbin entry");
        offset += entry.header_size;
        require_inside(contents, offset, entry.payload_size, "a fatbin entry");
        const std::string_view payload = contents.substr(offset, entry.payload_size);
        if (payload.starts_with(ELFMAG)) { // Others are PTX, or compressed.
            check_elf(payload);
        }
        offset += payload.size();
    }
}

[[noreturn]] void fail_to_read(const char *path) {
    fail(GPUMEM_ERROR_IO, "cannot read the module ", path, ": ", system_error_text());
}

} // namespace

std::string checked_image(std::string_view bytes) {
    if (bytes.starts_with("\xEF\xBB\xBF")) {
        bytes.remove_prefix(3); // An editor's byte order mark, which the PTX compiler refuses.
    }
    if (bytes.empty()) {
        fail(GPUMEM_ERROR_INVALID_MODULE, "the module is empty");
    }
    uint32_t magic = 0;
    std::memcpy(&magic, bytes.data(), std::min(bytes.size(), sizeof magic));
    if (bytes.starts_with(ELFMAG)) {
        check_elf(bytes);
    } else if (magic == fatbin_magic) {
        check_fatbin(bytes);
    } else if (magic == fatbin_wrapper_magic) {
        fail(GPUMEM_ERROR_INVALID_MODULE,
             "the module is the runtime's wrapper of a fatbin: pass the fatbin that it points to");
    }
    // The padding lets the driver read a whole header before it knows what the image is.
    std::string image(bytes);
    image.append(sizeof(Elf64_Ehdr), '\0');
    return image;
}

std::string read_image_file(const char *path) {
    const auto close = [](std::FILE *open) { static_cast<void>(std::fclose(open)); };
    const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path, "rbe"), close);
    struct stat facts {};
    if (!file || fstat(fileno(file.get()), &facts) != 0) {
        fail_to_read(path);
    }
    const bool is_regular = S_ISREG(facts.st_mode);
    const auto require_within_limit = [&](uint64_t size) {
        if (size > (is_regular ? largest_module_file : largest_module_stream)) {
            fail(GPUMEM_ERROR_INVALID_MODULE, "the module ", path, " is larger than ",
                 is_regular ? "4 GiB" : "256 MiB, the limit for a pipe or a device");
        }
    };
    require_within_limit(facts.st_size);
    std::string bytes;
    std::array<char, 16384> piece{};
    while (const size_t count = std::fread(piece.data(), 1, piece.size(), file.get())) {
        require_within_limit(bytes.size() + count);
        bytes.append(piece.data(), count);
    }
    if (std::ferror(file.get()) != 0) {
        fail_to_read(path);
    }
    return bytes;
}

} // namespace gpumem

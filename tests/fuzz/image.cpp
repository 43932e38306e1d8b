// The input is a module. What is handed on must be safe for a reader that believes its headers.
#include "launch/image.h"
#include "base/error.h"
#include "fuzz/target.h"

#include <cstdint>
#include <cstring>
#include <elf.h>

namespace gpumem::fuzz {
namespace {

std::string_view believed_part(std::string_view bytes, uint64_t offset, uint64_t size) {
    EXPECT(offset <= bytes.size() && size <= bytes.size() - offset);
    return bytes.substr(offset, size);
}

template <typename Value>
Value believed(std::string_view bytes, uint64_t offset) {
    Value value{};
    const std::string_view part = believed_part(bytes, offset, sizeof value);
    std::memcpy(&value, part.data(), part.size());
    return value;
}

void walk_elf(std::string_view bytes) {
    const auto file = believed<Elf64_Ehdr>(bytes, 0);
    EXPECT(file.e_ident[EI_CLASS] == ELFCLASS64);
    for (uint64_t index = 0; index < file.e_phnum; ++index) {
        const auto segment = believed<Elf64_Phdr>(bytes, file.e_phoff + index * file.e_phentsize);
        believed_part(bytes, segment.p_offset, segment.p_filesz);
    }
    if (file.e_shoff == 0 && file.e_shnum == 0) {
        return;
    }
    const auto section = [&](uint64_t index) {
        return believed<Elf64_Shdr>(bytes, file.e_shoff + index * file.e_shentsize);
    };
    const Elf64_Shdr table =
        section(file.e_shstrndx == SHN_XINDEX ? section(0).sh_link : file.e_shstrndx);
    const std::string_view names = believed_part(bytes, table.sh_offset, table.sh_size);
    for (uint64_t left = file.e_shnum == 0 ? section(0).sh_size : file.e_shnum; left-- > 0;) {
        const Elf64_Shdr entry = section(left);
        believed_part(names, entry.sh_name, entry.sh_name == 0 ? 0 : 1);
        if (entry.sh_type != SHT_NOBITS && entry.sh_type < SHT_LOOS) {
            believed_part(bytes, entry.sh_offset, entry.sh_size);
        }
    }
}

void walk_fatbin(std::string_view bytes) {
    std::string_view rest =
        believed_part(bytes, believed<uint16_t>(bytes, 6), believed<uint64_t>(bytes, 8));
    while (!rest.empty()) {
        const auto header_size = believed<uint32_t>(rest, 4);
        const std::string_view payload =
            believed_part(rest, header_size, believed<uint64_t>(rest, 8));
        if (payload.starts_with(ELFMAG)) {
            walk_elf(payload);
        }
        EXPECT(header_size + payload.size() != 0); // or the walk would never end
        rest.remove_prefix(header_size + payload.size());
    }
}

} // namespace

bool check_image_input(std::string_view input) {
    std::string image;
    try {
        image = checked_image(input);
    } catch (const Error &error) {
        EXPECT(error.status() == GPUMEM_ERROR_INVALID_MODULE);
        EXPECT(contains(error.what(), "the module is"));
        return false;
    }
    const std::string_view given = input.substr(input.starts_with("\xEF\xBB\xBF") ? 3 : 0);
    EXPECT(image == std::string(given) + std::string(sizeof(Elf64_Ehdr), '\0'));
    EXPECT(!image.starts_with("\xB1\x43\x62\x46")); // a wrapper holds a pointer
    if (image.starts_with(ELFMAG)) {
        walk_elf(given);
    } else if (image.starts_with("\x50\xED\x55\xBA")) {
        walk_fatbin(given);
    }
    return true;
}

} // namespace gpumem::fuzz

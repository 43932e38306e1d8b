#include "sim/module_image.h"

#include "sim/descriptors.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <string_view>
#include <vector>

namespace gpumem::sim {
namespace {

constexpr const char *entry_name = "gpumem_sim_module";
constexpr std::uint64_t largest_image = gibibyte;

struct DeadImages {
    std::vector<void *> libraries;
};

[[noreturn]] void refuse(CUresult code, const std::string &what_it_is) {
    throw BadImage{code, "gpumem's simulator cannot run this module: " + what_it_is +
                             ". It runs only kernels compiled for the host, with "
                             "gpumem_sim_kernel.h, into a shared object (NAME.sim.so)."};
}

void require_intact(bool intact) {
    if (!intact) {
        refuse(CUDA_ERROR_INVALID_IMAGE, "it is an ELF file that is cut short or corrupt");
    }
}

// Reads no further than the first byte that differs, since the image's size is unknown.
bool starts_with(const char *image, const char *magic) {
    return std::strncmp(image, magic, std::strlen(magic)) == 0;
}

bool is_library_ptx(const char *image) {
    return starts_with(image, "//") &&
           std::strstr(image, ".entry gpumem_measure_blocks(") != nullptr;
}

void require_elf(const char *image) {
    if (starts_with(image, "\x50\xED\x55\xBA") || starts_with(image, "\xB1\x43\x62\x46")) {
        refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "it is a fatbin");
    }
    if (!starts_with(image, ELFMAG)) {
        // Like the driver, this takes anything else to be text.
        const bool is_ptx = std::strstr(image, ".version") != nullptr;
        refuse(is_ptx ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_INVALID_IMAGE,
               is_ptx ? "it is PTX" : "its format is unknown");
    }
}

// A copy of the image in a file of its own, so that the loader takes it for a new library.
class ImageFile {
public:
    ImageFile()
        : descriptor_(above_standard_streams(memfd_create("gpumem-sim-module", MFD_CLOEXEC))) {
        require(descriptor_ >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    }
    ImageFile(const ImageFile &) = delete;
    ImageFile &operator=(const ImageFile &) = delete;
    ~ImageFile() { close(descriptor_); }

    // Copies the image's first bytes in, and returns them. The size comes from the image itself and
    // may be a lie, so the system does the reading: it reports a bad address and does not crash.
    std::string take(const void *image, std::uint64_t size) const {
        require_intact(size <= largest_image);
        const auto expected = static_cast<ssize_t>(size);
        require_intact(syscall(SYS_pwrite64, descriptor_, image, size, 0) == expected);
        std::string bytes(size, '\0');
        require_intact(pread(descriptor_, bytes.data(), size, 0) == expected);
        return bytes;
    }

    // The loader also knows libraries by name, and descriptors are reused, so each path spells a
    // new number in parts that lead nowhere. A debugger would take /proc/self to mean itself.
    std::string unique_path() const {
        static std::atomic<std::uint64_t> loads{0};
        std::array<char, 32> process{};
        require(readlink("/proc/self", process.data(), process.size() - 1) > 0,
                CUDA_ERROR_OPERATING_SYSTEM);
        std::string path = std::string("/proc/") + process.data() + "/fd/";
        for (std::uint64_t number = ++loads; number != 0; number /= 2) {
            path += number % 2 == 1 ? "./" : "/";
        }
        return path + std::to_string(descriptor_);
    }

private:
    int descriptor_;
};

template <typename Header>
Header header_at(std::string_view bytes, std::uint64_t offset) {
    require_intact(offset <= bytes.size() && sizeof(Header) <= bytes.size() - offset);
    Header header;
    std::memcpy(&header, bytes.data() + offset, sizeof header);
    return header;
}

// Linkers put the section table last, so its end is the file's, and it is the first thing to be
// missing from a short file. The loader trusts what it is given.
void copy_checked(const void *image, const ImageFile &file) {
    const auto header = header_at<Elf64_Ehdr>(file.take(image, sizeof(Elf64_Ehdr)), 0);
    if (header.e_machine == EM_CUDA) {
        refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "it is a cubin");
    }
    require_intact(header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_shoff <= largest_image);
    const std::string bytes =
        file.take(image, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr));

    const auto names =
        header_at<Elf64_Shdr>(bytes, header.e_shoff + header.e_shstrndx * sizeof(Elf64_Shdr));
    require_intact(names.sh_type == SHT_STRTAB && names.sh_offset < bytes.size());
    for (unsigned index = 0; index < header.e_phnum; ++index) {
        const auto segment =
            header_at<Elf64_Phdr>(bytes, header.e_phoff + index * sizeof(Elf64_Phdr));
        require_intact(segment.p_offset <= bytes.size() &&
                       segment.p_filesz <= bytes.size() - segment.p_offset);
    }
    if (bytes.find(entry_name) == std::string::npos) {
        refuse(CUDA_ERROR_INVALID_IMAGE, "it is some other ELF file");
    }
}

} // namespace

ModuleImage::ModuleImage(const void *image) {
    if (is_library_ptx(static_cast<const char *>(image))) {
        record_ = &library_module();
        return;
    }
    require_elf(static_cast<const char *>(image));
    const ImageFile file;
    copy_checked(image, file);

    std::unique_ptr<void, int (*)(void *)> library(
        dlopen(file.unique_path().c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
    if (!library) {
        refuse(CUDA_ERROR_INVALID_IMAGE, std::string("the loader says ") + dlerror());
    }
    const auto entry =
        reinterpret_cast<gpumem_sim::ModuleRecord *(*)()>(dlsym(library.get(), entry_name));
    if (entry == nullptr) {
        refuse(CUDA_ERROR_INVALID_IMAGE, "it is some other shared object");
    }
    record_ = entry();
    if (record_->version != gpumem_sim::interface_version) {
        refuse(CUDA_ERROR_INVALID_IMAGE, "it was built for another version of the simulator");
    }
    library_ = library.release();
}

ModuleImage::~ModuleImage() {
    if (library_ != nullptr) {
        immortal<DeadImages>().libraries.push_back(library_);
    }
}

void unload_dead_images() {
    const std::vector<void *> libraries = std::exchange(immortal<DeadImages>().libraries, {});
    const Unlocked unlocked;
    for (void *library : libraries) {
        dlclose(library);
    }
}

} // namespace gpumem::sim

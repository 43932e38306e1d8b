#include "rescue/protocol.h"

#include "base/error.h"
#include "base/whole_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpumem::rescue {

void check_answer(Answer answer, size_t size, const std::string &tool) {
    if (size != sizeof answer) {
        fail(GPUMEM_ERROR_HELPER_FAILED, tool, " does not answer as the rescue's helper should");
    }
    answer.message.back() = '\0';
    if (answer.status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
        fail(answer.status,
             "the device has no room for the rescue's helper, which needs about 530 MiB. "
             "Free some buffers and try again, or keep room with GPUMEM_RESCUE_HEADROOM=1GiB (",
             answer.message.data(), ")");
    }
    if (answer.status != GPUMEM_SUCCESS) {
        // Its statuses are about another process, and a fatal one would mislead this one.
        fail(answer.status == GPUMEM_ERROR_VERSION_MISMATCH ? answer.status
                                                            : GPUMEM_ERROR_HELPER_FAILED,
             "the rescue's helper ", tool, " failed: ", answer.message.data());
    }
}

Descriptor SharedArea::create() {
    Descriptor file(memfd_create("gpumem-rescue", MFD_CLOEXEC));
    if (!file || !may_write_file_of(area_bytes) || ftruncate(file.get(), area_bytes) != 0) {
        fail(GPUMEM_ERROR_IO, "cannot make the rescue's shared memory: ", system_error_text());
    }
    return file;
}

SharedArea::SharedArea(const Descriptor &file) {
    struct stat facts {};
    if (fstat(file.get(), &facts) != 0 || facts.st_size != area_bytes) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the rescue's shared memory does not have ", area_bytes,
             " bytes");
    }
    void *mapped = mmap(nullptr, area_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped == MAP_FAILED) {
        fail(GPUMEM_ERROR_OUT_OF_HOST_MEMORY,
             "cannot map the rescue's shared memory: ", system_error_text());
    }
    bytes_ = static_cast<char *>(mapped);
}

SharedArea::~SharedArea() {
    munmap(bytes_, area_bytes);
}

} // namespace gpumem::rescue

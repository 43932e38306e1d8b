#include "rescue/target.h"

#include "base/error.h"
#include "transfer/host_copy.h"

namespace gpumem::rescue {

Target::Target(void *destination, const char *path) : next_(static_cast<char *>(destination)) {
    if (path == nullptr) {
        return;
    }
    path_ = path;
    if (!WholeFile::can_replace(path_)) {
        fail(GPUMEM_ERROR_IO, "cannot write ", path_, ": it is not a regular file");
    }
    check(file_.emplace().begin(path_));
}

void Target::append(const char *bytes, uint64_t size) {
    if (file_) {
        check(file_->append({bytes, size}));
    } else if (size != 0) {
        copy_on_host(std::exchange(next_, next_ + size), bytes, size);
    }
}

void Target::finish() {
    if (file_) {
        check(file_->finish());
    }
}

void Target::check(bool is_written) const {
    if (!is_written) {
        fail(GPUMEM_ERROR_IO, "cannot write ", path_, ": ", system_error_text());
    }
}

} // namespace gpumem::rescue

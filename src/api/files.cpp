// Copies between buffers and files.
#include "api/call.h"
#include "transfer/batch.h"
#include "transfer/file_transfer.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_buffer_write_from_file(gpumem_buffer_t buffer, size_t offset,
                                              const char *path, uint64_t file_offset, size_t size) {
    return call([&] {
        write_from_file({{*find(buffer), offset, size}, file_offset}, require(path, "path"));
    });
}

gpumem_status_t gpumem_buffer_read_to_file(gpumem_buffer_t buffer, size_t offset, const char *path,
                                           size_t size) {
    return call([&] { read_to_file({*find(buffer), offset, size}, require(path, "path")); });
}

gpumem_status_t gpumem_copy_batch_from_file(const gpumem_file_copy_t *copies, size_t count,
                                            int32_t descriptor) {
    return call([&] {
        require_array(copies, count, "copies");
        std::vector<Ref<Buffer>> held;
        std::vector<FileCopy> checked;
        checked.reserve(count);
        for (size_t index = 0; index < count; ++index) {
            for_batch_entry(index, [&, &copy = copies[index]] {
                held.push_back(find(copy.buffer));
                checked.push_back({{*held.back(), copy.offset, copy.size}, copy.file_offset});
            });
        }
        copy_batch_from_file(checked, descriptor);
    });
}

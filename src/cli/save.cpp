#include "cli/save.h"

#include "base/whole_file.h"
#include "cli/escape.h"
#include "cli/failure.h"
#include "cli/output_file.h"
#include "cli/tensor_layout.h"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <set>

namespace gpumem::cli {
namespace {

constexpr uint64_t saved_piece_size = 64 << 20;

struct FreeHandle {
    void operator()(gpumem_context_t context) const { gpumem_context_free(context); }
    void operator()(gpumem_state_t state) const { gpumem_state_free(state); }
    void operator()(gpumem_buffer_t buffer) const { gpumem_buffer_free(buffer); }
};

template <typename Handle>
using OwnedHandle = std::unique_ptr<std::remove_pointer_t<Handle>, FreeHandle>;

class StoppedError : public RunError {
public:
    StoppedError() : RunError("the saving was interrupted") {}
};

std::string hex_digits_of(std::string_view bytes) {
    std::string digits;
    for (const unsigned char byte : bytes) {
        digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
    return digits;
}

// A name stays in the folder whatever it holds, and no two names share a file.
std::string file_name_for(const std::string &name) {
    constexpr size_t longest_stem = 240;
    std::string stem;
    uint64_t hash = 0xCBF29CE484222325; // FNV-1a
    for (const char letter : name) {
        const auto byte = static_cast<unsigned char>(letter);
        const bool is_plain = byte >= ' ' && byte != 0x7F && letter != '/' && letter != '%' &&
                              (letter != '.' || !stem.empty());
        stem += is_plain ? std::string(1, letter) : "%" + hex_digits_of({&letter, 1});
        hash = (hash ^ byte) * 0x100000001B3;
    }
    if (stem.size() > longest_stem) {
        stem = stem.substr(0, longest_stem - 22) + "%%" + std::to_string(hash);
    }
    return stem + ".safetensors";
}

struct SavedTensor {
    OwnedHandle<gpumem_buffer_t> buffer;
    uint64_t buffer_size = 0;
    std::string key; // in JSON
    TensorLayout layout;
    uint64_t offset = 0;
};

std::vector<SavedTensor> tensors_of(gpumem_state_t state, size_t count) {
    std::vector<SavedTensor> tensors(count);
    std::set<std::string> keys{R"("")", R"("__metadata__")"};
    for (size_t index = 0; index < count; ++index) {
        SavedTensor &tensor = tensors[index];
        gpumem_buffer_t buffer = nullptr;
        check(gpumem_state_get_buffer(state, index, &buffer));
        tensor.buffer.reset(buffer);
        gpumem_buffer_info_t info{};
        info.struct_size = sizeof info;
        check(gpumem_buffer_get_info(buffer, &info));
        size_t size = 0;
        check(gpumem_buffer_get_metadata(buffer, nullptr, 0, &size));
        std::string metadata(size, '\0');
        check(gpumem_buffer_get_metadata(buffer, metadata.data(), size, &size));

        tensor.buffer_size = info.size;
        tensor.layout = TensorLayout::of(metadata, info.size);
        std::string label = info.label;
        while (!keys.insert(tensor.key = format_json_string(label)).second) {
            label += "#" + std::to_string(index);
        }
    }
    return tensors;
}

// The format allows no gaps, so the widest elements go first to keep all aligned.
std::vector<SavedTensor *> lay_out(std::vector<SavedTensor> &tensors) {
    std::vector<SavedTensor *> order;
    order.reserve(tensors.size());
    for (SavedTensor &tensor : tensors) {
        order.push_back(&tensor);
    }
    std::ranges::sort(order, {}, [](const SavedTensor *tensor) {
        return std::pair(-std::countr_zero(tensor->layout.element_size), tensor);
    });
    uint64_t offset = 0;
    for (SavedTensor *tensor : order) {
        tensor->offset = std::exchange(offset, offset + tensor->layout.size);
    }
    return order;
}

std::string header_for(const std::string &name, const gpumem_state_info_t &info,
                       const std::vector<SavedTensor> &tensors) {
    std::string json =
        R"({"__metadata__":{"gpumem.version":"1","gpumem.name":)" + format_json_string(name) +
        R"(,"gpumem.step":")" + std::to_string(info.step) + R"(","gpumem.host_values":")" +
        hex_digits_of({static_cast<const char *>(info.host_values), info.host_values_size}) + "\"}";
    for (const SavedTensor &tensor : tensors) {
        json += "," + tensor.key + ":{" + tensor.layout.header_fields() + R"(,"data_offsets":[)" +
                std::to_string(tensor.offset) + "," +
                std::to_string(tensor.offset + tensor.layout.size) + "]}";
    }
    json += "}";
    json.resize((json.size() + 63) / 64 * 64 + 56,
                ' '); // The data then starts at a multiple of 64.
    const uint64_t size = json.size();
    return std::string(reinterpret_cast<const char *>(&size), sizeof size) + json;
}

void write_state(gpumem_state_t state, const std::string &name, const std::string &path,
                 const std::function<bool()> &must_stop) {
    const auto require = [&](bool is_written) {
        if (!is_written) {
            throw RunError("cannot write " + escape_text(path) + ": " + system_error_text());
        }
    };
    gpumem_state_info_t info{};
    info.struct_size = sizeof info;
    check(gpumem_state_get_info(state, &info));
    std::vector<SavedTensor> tensors = tensors_of(state, info.buffer_count);
    const std::vector<SavedTensor *> order = lay_out(tensors);
    if (!WholeFile::can_replace(path)) {
        throw RunError("cannot write " + escape_text(path) + ": it is not a regular file");
    }

    WholeFile file;
    require(file.begin(path));
    require(file.append(header_for(name, info, tensors)));
    std::string piece;
    for (const SavedTensor *tensor : order) {
        const bool is_in_order = tensor->layout.strides.empty();
        for (uint64_t offset = 0; offset < tensor->buffer_size; offset += piece.size()) {
            if (must_stop()) {
                throw StoppedError();
            }
            const uint64_t left = tensor->buffer_size - offset;
            piece.resize(is_in_order ? std::min(left, saved_piece_size) : left);
            check(gpumem_buffer_read(tensor->buffer.get(), offset, piece.data(), piece.size()));
            require(is_in_order ? file.append(piece) : file.append(tensor->layout.gather(piece)));
        }
    }
    require(file.finish());
    std::fprintf(stderr, "gpumem: saved \"%s\" at step %s as %s\n", escape_text(name).c_str(),
                 std::to_string(info.step).c_str(), escape_text(path).c_str());
}

OwnedHandle<gpumem_context_t> context_for_saving(int32_t device) {
    if (device < 0) {
        throw RunError("it is on a device that `gpumem run` does not see");
    }
    gpumem_context_options_t options{};
    options.struct_size = sizeof options;
    options.device = device;
    gpumem_context_t context = nullptr;
    check(gpumem_context_create(&options, &context));
    return OwnedHandle<gpumem_context_t>(context);
}

} // namespace

void prepare_save_folder(const std::filesystem::path &folder) {
    std::error_code error;
    if (create_directories(folder, error); error) {
        throw RunError("cannot make the folder " + escape_text(folder.string()) + ": " +
                       error.message());
    }
    const OutputFile trial(folder / "state.safetensors");
}

void save_states(const std::filesystem::path &folder, const std::function<bool()> &must_stop) {
    // These are meant for the command. A trace of this process would take the place of its trace.
    for (const char *setting : {"GPUMEM_TRACE", "GPUMEM_RESCUE_HEADROOM"}) {
        unsetenv(setting);
    }
    using Devices = std::map<std::string, int32_t>;
    Devices devices;
    const auto note = [](void *all, const gpumem_kept_info_t *kept) {
        static_cast<Devices *>(all)->emplace(kept->name, kept->device);
    };
    if (const gpumem_status_t status = gpumem_keeper_list(note, &devices)) {
        warn("cannot list what is kept: " + describe_last_error(status));
    }
    std::map<int32_t, OwnedHandle<gpumem_context_t>> contexts;
    for (const auto &[name, device] : devices) {
        try {
            OwnedHandle<gpumem_context_t> &context = contexts[device];
            if (!context) {
                context = context_for_saving(device);
            }
            gpumem_state_t state = nullptr;
            check(gpumem_state_recover(context.get(), name.c_str(), nullptr, &state));
            if (const OwnedHandle<gpumem_state_t> owned{state}) {
                write_state(state, name, folder / file_name_for(name), must_stop);
            }
        } catch (const StoppedError &error) {
            warn(error.what());
            return;
        } catch (const std::exception &error) {
            warn("\"" + escape_text(name) + "\" is not saved: " + escape_text(error.what()));
        }
    }
}

} // namespace gpumem::cli

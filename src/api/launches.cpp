// Modules, kernels and launches.
#include "api/structs.h"
#include "launch/arguments.h"
#include "launch/image.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

gpumem_module_t load(const Ref<ContextHandle> &context, std::string_view bytes) {
    return open<gpumem_module_t>(make_ref<Module>(context, context->context_memory(),
                                                  context->context().retired_code(), bytes));
}

std::array<uint32_t, 3> dimensions(const uint32_t *given) noexcept {
    return {std::max(given[0], 1U), std::max(given[1], 1U), std::max(given[2], 1U)};
}

LaunchShape shape_of(const gpumem_launch_options_t &given) noexcept {
    const bool has_cluster = (given.cluster[0] | given.cluster[1] | given.cluster[2]) != 0;
    return {dimensions(given.grid), dimensions(given.block), given.shared_bytes,
            has_cluster ? std::optional(dimensions(given.cluster)) : std::nullopt,
            (given.flags & GPUMEM_LAUNCH_COOPERATIVE) != 0};
}

} // namespace

gpumem_status_t gpumem_module_load(gpumem_context_t context, const void *image, size_t size,
                                   gpumem_module_t *out) {
    return produce(out, [&] {
        return load(find(context), {static_cast<const char *>(require(image, "image")), size});
    });
}

gpumem_status_t gpumem_module_load_file(gpumem_context_t context, const char *path,
                                        gpumem_module_t *out) {
    return produce(out, [&] {
        const auto owner = find(context);
        return load(owner, read_image_file(require(path, "path")));
    });
}

gpumem_status_t gpumem_module_get_global(gpumem_module_t module, const char *name,
                                         uint32_t kernel_access, gpumem_buffer_t *out) {
    return produce(out, [&] {
        return open<gpumem_buffer_t>(
            Module::global(find(module), require(name, "name"), access_from(kernel_access)));
    });
}

gpumem_status_t gpumem_module_get_kernel(gpumem_module_t module, const char *name,
                                         gpumem_kernel_t *out) {
    return produce(out, [&] {
        return open<gpumem_kernel_t>(make_ref<Kernel>(find(module), require(name, "name")));
    });
}

gpumem_status_t gpumem_module_get_info(gpumem_module_t module, gpumem_module_info_t *out) {
    return produce_struct(out, [&] {
        return gpumem_module_info_t{sizeof *out, 0, find(module)->code().raw()};
    });
}

gpumem_status_t gpumem_module_free(gpumem_module_t module) {
    return free_blocking(module);
}

gpumem_status_t gpumem_module_free_async(gpumem_module_t module) {
    return free_async(module);
}

gpumem_status_t gpumem_kernel_launch(gpumem_kernel_t kernel, const gpumem_launch_options_t *options,
                                     const gpumem_argument_t *arguments, size_t argument_count) {
    return call([&] {
        const auto given = read_options(options, GPUMEM_LAUNCH_COOPERATIVE);
        const auto object = find(kernel);
        object->launch(*ChosenStream(given.stream, object->context_memory().streams()),
                       shape_of(given),
                       {require_bytes(arguments, argument_count, "arguments"), argument_count});
    });
}

gpumem_status_t gpumem_kernel_get_parameter_sizes(gpumem_kernel_t kernel, size_t *sizes,
                                                  size_t capacity, size_t *out_count) {
    return produce(out_count, [&] {
        require_bytes(sizes, capacity, "sizes");
        const auto object = find(kernel);
        const auto known = object->parameter_sizes();
        std::copy_n(known.begin(), std::min(capacity, known.size()), sizes);
        return known.size();
    });
}

gpumem_status_t gpumem_kernel_get_info(gpumem_kernel_t kernel, gpumem_kernel_info_t *out) {
    return produce_struct(out, [&] {
        return gpumem_kernel_info_t{sizeof *out, 0, find(kernel)->raw()};
    });
}

gpumem_status_t gpumem_kernel_free(gpumem_kernel_t kernel) {
    return free_blocking(kernel);
}

gpumem_status_t gpumem_kernel_free_async(gpumem_kernel_t kernel) {
    return free_async(kernel);
}

#include "launch/module.h"

namespace gpumem {

Module::Module(AnyRef context, ContextMemory &context_memory, ReleaseQueue &retired,
               std::string_view bytes)
    : context_(std::move(context)), context_memory_(context_memory), retired_(retired),
      code_(std::make_unique<LoadedCode>(context_memory.device(), bytes)) {
    deferring_errors([&] { retired.run_ready(context_memory.device()); });
}

Ref<Buffer> Module::global(const Ref<Module> &module, const char *name, Access kernel_access) {
    const Buffer::Description variable{.range = module->code().find_global(name, kernel_access),
                                       .ownership = Ownership::module,
                                       .label = name};
    return make_ref<Buffer>(module->context_memory(), variable, module);
}

void Module::wait(const Deadline &deadline) {
    code().all_launches().wait(deadline);
}

} // namespace gpumem

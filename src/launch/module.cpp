#include "launch/module.h"

namespace gpumem {

Module::Module(AnyRef context, Home &home, RetiredCode &retired, std::string_view bytes)
    : context_(std::move(context)), home_(home), retired_(retired) {
    code_.emplace_back(home.device(), bytes);
    retired.unload();
}

Ref<Buffer> Module::global(const Ref<Module> &module, const char *name, Access kernel_access) {
    const ForeignMemory memory{module->code().find_global(name, kernel_access), MemoryKind::device,
                               Ownership::module, false, name};
    return make_ref<Buffer>(module, module->home(), memory);
}

void Module::wait(const Deadline &deadline) {
    code().all_launches().wait(deadline);
}

} // namespace gpumem

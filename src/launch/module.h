// The modules that users load.
#pragma once

#include "launch/loaded_code.h"
#include "memory/buffer.h"

namespace gpumem {

class Module {
public:
    static constexpr HandleType handle_type = HandleType::module;

    Module(AnyRef context, ContextMemory &context_memory, ReleaseQueue &retired,
           std::string_view bytes);
    Module(const Module &) = delete;
    Module &operator=(const Module &) = delete;
    ~Module() { retired_.add(std::move(code_)); }

    ContextMemory &context_memory() const noexcept { return context_memory_; }
    Device &device() const noexcept { return context_memory_.device(); }
    LoadedCode &code() noexcept { return *code_; }

    static Ref<Buffer> global(const Ref<Module> &module, const char *name, Access kernel_access);

    /// Waits for its launches, then reports any fault.
    void wait(const Deadline &deadline);

private:
    AnyRef context_;
    ContextMemory &context_memory_;
    ReleaseQueue &retired_;
    std::unique_ptr<LoadedCode> code_;
};

} // namespace gpumem

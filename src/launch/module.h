// The modules that users load.
#pragma once

#include "launch/loaded_code.h"
#include "memory/buffer.h"

namespace gpumem {

class Module {
public:
    static constexpr HandleType handle_type = HandleType::module;

    Module(AnyRef context, Home &home, RetiredCode &retired, std::string_view bytes);
    Module(const Module &) = delete;
    Module &operator=(const Module &) = delete;
    ~Module() { retired_.add(code_); }

    Home &home() const noexcept { return home_; }
    Device &device() const noexcept { return home_.device(); }
    LoadedCode &code() noexcept { return code_.front(); }

    static Ref<Buffer> global(const Ref<Module> &module, const char *name, Access kernel_access);

    /// Waits for its launches, then reports any fault.
    void wait(const Deadline &deadline);

private:
    AnyRef context_;
    Home &home_;
    RetiredCode &retired_;
    std::list<LoadedCode> code_; // one element, which moves to `retired_` without allocating
};

} // namespace gpumem

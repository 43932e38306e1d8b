// The label of the scope that a thread allocates in.
#pragma once

#include "support.hpp"

#include <ATen/ThreadLocalPythonObjects.h>

namespace gpumem_torch {

/// It is kept in PyTorch's own thread-local state, which the threads of a backward pass inherit.
/// That state takes only this base class, which holds no Python object here.
class Label final : public c10::SafePyObject {
public:
    explicit Label(const char *text) : SafePyObject(nullptr, nullptr), text_(text) { ++count; }
    Label(const Label &) = delete;
    Label &operator=(const Label &) = delete;
    ~Label() { --count; }

    /// Null stands for none.
    static void set(const char *text) {
        State::set(key(), text == nullptr ? nullptr : std::make_shared<Label>(text));
    }

    static const char *current() {
        if (C10_LIKELY(count.load(std::memory_order_relaxed) == 0) || !State::contains(key())) {
            return nullptr;
        }
        const auto *label = static_cast<const Label *>(State::get(key()).get());
        return label == nullptr ? nullptr : label->text_.c_str();
    }

private:
    using State = at::impl::ThreadLocalPythonObjects;

    static const std::string &key() {
        static const std::string name = "gpumem.label";
        return name;
    }

    static inline std::atomic<size_t> count{0};
    std::string text_;
};

} // namespace gpumem_torch

// The label and the region of the scopes that a thread allocates in.
#pragma once

#include "support.hpp"

#include <ATen/ThreadLocalPythonObjects.h>
#include <array>

namespace gpumem_torch {

/// A name in PyTorch's own thread-local state, which the threads of a backward pass inherit. That
/// state takes only this base class, which holds no Python object here.
template <typename Kind>
class Scope : public c10::SafePyObject {
public:
    explicit Scope(const char *name) : SafePyObject(nullptr, nullptr), name_(name) { ++count; }
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() { --count; }

    const char *name() const { return name_.c_str(); }

    /// Null stands for none.
    static void set(const char *name) {
        State::set(key(), name == nullptr ? nullptr : std::make_shared<Kind>(name));
    }

    /// Null outside any.
    static Kind *innermost() {
        if (C10_LIKELY(count.load(std::memory_order_relaxed) == 0) || !State::contains(key())) {
            return nullptr;
        }
        return static_cast<Kind *>(State::get(key()).get());
    }

private:
    using State = at::impl::ThreadLocalPythonObjects;

    static const std::string &key() {
        static const std::string name = Kind::key_text;
        return name;
    }

    static inline std::atomic<size_t> count{0};
    std::string name_;
};

class Label final : public Scope<Label> {
public:
    static constexpr const char *key_text = "gpumem.label";
    using Scope::Scope;

    static const char *current() {
        const Label *label = innermost();
        return label == nullptr ? nullptr : label->name();
    }
};

class RegionScope final : public Scope<RegionScope> {
public:
    static constexpr const char *key_text = "gpumem.region";
    using Scope::Scope;

    /// By device. Each is null until the scope first allocates there.
    std::array<std::atomic<gpumem_region_t>, C10_COMPILE_TIME_MAX_GPUS> handles{};
};

} // namespace gpumem_torch

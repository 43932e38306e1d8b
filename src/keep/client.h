// A program's side of the conversation with its keeper. Nothing here needs CUDA.
#pragma once

#include "keep/protocol.h"

#include <atomic>
#include <memory>

namespace gpumem::keep {

/// Whether a handle still stands for what the keeper has under its name. If not, its marks would go
/// where no recovery looks, and so must be refused.
using Claim = std::atomic<bool>;

/// Throws INVALID_ARGUMENT or OUT_OF_RANGE.
std::string checked_name(const char *name);

/// Good for one question.
class Connection {
public:
    /// Nothing if GPUMEM_KEEPER is not set, or its keeper has ended.
    static std::optional<Connection> open();

    struct Reply {
        Answer answer;
        std::vector<share::PrivateDescriptor> files;
        std::shared_ptr<const Claim> claim; // if this process now has the name

        void require_success() const;
    };
    /// Waits for the answer, and throws the keeper's error. This process's link is added to
    /// `files`.
    Reply ask(Question::Kind kind, const std::string &name, std::vector<int> files = {},
              const share::DeviceUuid &device = {});

private:
    Connection(share::PrivateDescriptor socket, std::string address) noexcept
        : socket_(std::move(socket)), address_(std::move(address)) {}

    Reply exchange(const Question &question, std::span<const int> files) const;

    share::PrivateDescriptor socket_;
    std::string address_;
};

} // namespace gpumem::keep

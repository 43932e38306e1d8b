// The operations that a program draws from. Each makes a few calls, and keeps the model in step.
#pragma once

#include "model/actor.h"

namespace gpumem::testing::model {

enum class Nature {
    other,
    queues, // can be captured, or put behind a slow kernel
};

struct Operation {
    const char *name;
    // Its share of about 100,000 draws. Those that take a GPU milliseconds have 10 or less.
    unsigned weight;
    void (*run)(Actor &);
    Nature nature = Nature::other;
};

using Operations = std::vector<Operation>;

Operations buffer_operations();
Operations transfer_operations();
Operations launch_operations();
Operations stream_operations();
Operations outside_operations();
Operations pointer_operations();
Operations heap_operations();
Operations context_operations();
Operations region_operations();
Operations rescue_operations();
Operations share_operations();
Operations keeping_operations();
Operations misuse_operations();

const Operations &all_operations();

// Steps that more than one file takes.

// Gives nothing if the limit refuses it.
std::optional<View> allocate(Actor &actor, const std::shared_ptr<Account> &account,
                             std::size_t size, const gpumem_buffer_options_t &options);
gpumem_buffer_options_t options_for(std::uint32_t kind, gpumem_stream_t stream = nullptr);
View slice_of(Actor &actor, const View &parent, std::size_t offset, std::size_t size);
void fill_piece(Actor &actor, const Piece &piece, std::size_t pattern_size);
Lane create_lane(Actor &actor, const std::shared_ptr<Account> &account, bool is_exposed);
std::shared_ptr<Account> create_account(Actor &actor, std::uint32_t flags);
// No other thread may be using the context.
void check_account(Actor &actor, const Account &account);
void watch_pressure(Actor &actor, const Account &account);

gpumem_module_t load_test_module(Actor &actor, const Account &account, const std::string &name);
void launch_kernel(Actor &actor, gpumem_kernel_t kernel, gpumem_stream_t stream,
                   const Arguments &arguments, std::uint32_t threads = 1);
void queue_fault(Actor &actor);

// Outside work on a piece, from gpumem_buffer_begin_use on.
struct Scope {
    Scope(Actor &actor, const Piece &piece, std::uint32_t wanted, const Lane &lane);
    void end(Actor &actor, const Lane &lane) const;

    BriefBuffer slice;
    std::uint32_t access;
    void *address = nullptr;
};

void copy_by_driver(Actor &actor, void *destination, const void *source, std::size_t size,
                    const Lane &lane);

void drop_counter(Actor &actor);
void drop_heap(Actor &actor);
void drop_pointers(Actor &actor);

} // namespace gpumem::testing::model

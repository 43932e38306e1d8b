// Operations that launch kernels, and that capture and replay graphs.
#include "model/operations.h"
#include "support/simulator.h"

#include <algorithm>
#include <cstring>

namespace gpumem::testing::model {
namespace {

constexpr std::size_t word_size = sizeof(std::uint32_t);

// A kernel's pointer parameter: a slice, or a raw address with the slice as an indirect argument.
class Operand {
public:
    Operand(Actor &actor, const Piece &piece, std::uint32_t access)
        : address_(actor.one_in(2) ? piece.address : nullptr), access_(access) {
        MUST(gpumem_buffer_slice, piece.handle, piece.offset, piece.span.size, slice_.out());
    }

    void add_to(Arguments &arguments) const {
        if (address_ != nullptr) {
            arguments.push_back(value(address_));
            arguments.push_back(indirect(slice_, access_));
        } else {
            arguments.push_back(access_ == GPUMEM_ACCESS_READ ? reads(slice_) : writes(slice_));
        }
    }

private:
    BriefBuffer slice_;
    std::uint8_t *address_;
    std::uint32_t access_;
};

void launch_on_words(Actor &actor, const char *name, gpumem_stream_t stream,
                     const Arguments &arguments) {
    static const std::uint32_t threads = threads_for_data();
    launch_kernel(actor, actor.stage.kernels.at(name), stream, arguments, threads);
}

void set_words(Actor &actor) {
    const Piece piece = actor.pick_piece(actor.pick_writable(), word_size);
    const Operand words(actor, piece, GPUMEM_ACCESS_READ_WRITE);
    const std::uint32_t count = piece.span.size / word_size;
    const std::uint32_t word = actor.any();
    Arguments arguments;
    words.add_to(arguments);
    arguments.insert(arguments.end(), {value(count), value(word)});
    actor.apply_fill(piece.span, word, word_size);
    launch_on_words(actor, "set_words", actor.pick_stream(), arguments);
}

// The same launch several times over is a run, whose event gpumem records late.
void increment_words(Actor &actor) {
    const Piece piece = actor.pick_piece(actor.pick_writable(), word_size);
    const Operand words(actor, piece, GPUMEM_ACCESS_READ_WRITE);
    const std::uint32_t count = piece.span.size / word_size;
    Arguments arguments;
    words.add_to(arguments);
    arguments.push_back(value(count));
    const std::uint32_t rounds = actor.one_in(3) ? 2 + actor.below(4) : 1;
    actor.apply(piece.span, [rounds](const Span &span) { span.add_to_words(rounds); });
    gpumem_stream_t stream = actor.pick_stream();
    for (std::uint32_t round = 0; round < rounds; ++round) {
        launch_on_words(actor, "increment_words", stream, arguments);
        stream = actor.one_in(4) ? actor.pick_stream() : stream;
    }
}

void copy_words(Actor &actor) {
    const auto [to, from] = actor.pick_pair(word_size);
    const Operand destination(actor, to, GPUMEM_ACCESS_READ_WRITE);
    const Operand source(actor, from, GPUMEM_ACCESS_READ);
    const std::uint32_t count = to.span.size / word_size;
    Arguments arguments;
    destination.add_to(arguments);
    source.add_to(arguments);
    arguments.push_back(value(count));
    actor.apply_copy(to.span, from.span);
    launch_on_words(actor, "copy_words", actor.pick_stream(), arguments);
}

void load_counter(Actor &actor) {
    drop_counter(actor);
    Owned<gpumem_module_t, gpumem_module_free_async> module;
    *module.out() = load_test_module(actor, *actor.one_of(actor.stage.accounts), "test_kernels");
    Owned<gpumem_kernel_t, gpumem_kernel_free_async> advance;
    BriefBuffer step;
    BriefBuffer count;
    MUST(gpumem_module_get_kernel, module, "advance_counter", advance.out());
    MUST(gpumem_module_get_global, module, "step", GPUMEM_ACCESS_READ, step.out());
    MUST(gpumem_module_get_global, module, "counter", GPUMEM_ACCESS_READ_WRITE, count.out());
    auto module_info = sized<gpumem_module_info_t>();
    auto kernel_info = sized<gpumem_kernel_info_t>();
    MUST_ALWAYS(gpumem_module_get_info, module, &module_info);
    MUST_ALWAYS(gpumem_kernel_get_info, advance, &kernel_info);
    actor.require(module_info.raw != nullptr && kernel_info.raw != nullptr, "code has raw handles");
    FREE(module, module.release());

    const auto new_global = [] {
        Span span = new_span(nullptr, GPUMEM_MEMORY_DEVICE, word_size);
        span.storage->alignment = word_size;
        span.fill(0, 1);
        return span;
    };
    actor.counter = {advance.release(), step.release(), new_global(), new_global()};
    actor.keep({count.release(), actor.counter->count, GPUMEM_OWNERSHIP_MODULE});
}

// The launch names neither global.
void advance_counter(Actor &actor) {
    if (!actor.counter) {
        return;
    }
    const Counter &counter = *actor.counter;
    if (actor.one_in(2)) {
        const Bytes step = actor.random_bytes(word_size);
        actor.apply_store(counter.step, step);
        MUST(gpumem_buffer_write_async, counter.step_handle, 0, step.data(), step.size(),
             actor.pick_stream());
    }
    actor.apply(counter.count, [step = counter.step](const Span &count) {
        std::uint32_t amount = 0;
        std::memcpy(&amount, step.bytes(), word_size);
        *step.defined() != 0 ? count.add_to_words(amount) : count.forget();
    });
    launch_kernel(actor, counter.advance, actor.pick_stream(), {});
}

void run_queueing_operation(Actor &actor) {
    const Operation *operation = nullptr;
    do {
        operation = &actor.one_of(all_operations());
    } while (operation->nature != Nature::queues);
    try {
        operation->run(actor);
    } catch (const NothingToDo &) {
    }
}

// While this lives, the actor queues all its work on one stream.
class OnLane {
public:
    OnLane(Actor &actor, const Lane &lane, std::vector<Effect> *recording) : actor_(actor) {
        actor.next_lane = &lane;
        actor.recording = recording;
    }
    OnLane(const OnLane &) = delete;
    OnLane &operator=(const OnLane &) = delete;
    ~OnLane() {
        actor_.next_lane = nullptr;
        actor_.recording = nullptr;
    }

private:
    Actor &actor_;
};

// A GPU would otherwise finish each operation before the next call, and hide a missing wait.
void queue_behind_slow_kernel(Actor &actor) {
    static const std::uint64_t nanoseconds = on_simulator() ? 0 : 50'000;
    const Lane lane = actor.pick_lane();
    launch_kernel(actor, actor.stage.kernels.at("spin"), lane.handle, {value(nanoseconds)});
    const OnLane chosen(actor, lane, nullptr);
    run_queueing_operation(actor);
}

void record_operations(Actor &actor, const Lane &lane, std::vector<Effect> &effects) {
    for (std::size_t left = actor.below(10); left > 0; --left) {
        if (actor.one_in(8)) {
            run_queueing_operation(actor); // on another stream, or blocking
        } else if (actor.one_in(30)) {
            MUST_REFUSE(GPUMEM_ERROR_INVALID_STATE, gpumem_stream_wait, lane.handle, 0);
        } else {
            const OnLane capturing(actor, lane, &effects);
            run_queueing_operation(actor);
        }
    }
}

void free_temporaries(Actor &actor) {
    for (std::size_t place = actor.views.size(); place-- > 0;) {
        if (actor.views[place].span.storage->is_temporary) {
            actor.free_view(take_out(actor.views, place));
        }
    }
}

void free_graph(Actor &actor) {
    if (!actor.graphs.empty()) {
        FREE(graph, take_out(actor.graphs, actor.below(actor.graphs.size())).handle);
    }
}

void capture_graph(Actor &actor) {
    const auto found = std::find_if(actor.lanes.begin(), actor.lanes.end(),
                                    [](const Lane &lane) { return lane.can_capture; });
    if (found == actor.lanes.end()) {
        return;
    }
    if (actor.graphs.size() >= 3) {
        free_graph(actor);
    }
    const Lane lane = take_out(actor.lanes, found - actor.lanes.begin());
    Replayable graph;
    try {
        MUST(gpumem_stream_begin_capture, lane.handle);
        record_operations(actor, lane, graph.effects);
        if (!actor.one_in(20)) {
            MUST(gpumem_stream_end_capture, lane.handle, &graph.handle);
        }
    } catch (const Faulted &) {
        free_temporaries(actor);
        FREE(stream, lane.handle);
        throw;
    }
    free_temporaries(actor);
    if (graph.handle == nullptr) {
        FREE(stream, lane.handle); // which drops the capture
    } else {
        actor.graphs.push_back(std::move(graph));
        actor.lanes.push_back(lane);
    }
}

void replay_graph(Actor &actor) {
    if (actor.graphs.empty()) {
        return;
    }
    const Replayable &graph = actor.one_of(actor.graphs);
    for (const Effect &effect : graph.effects) {
        actor.apply(effect.written, std::cref(effect.change));
    }
    MUST(gpumem_graph_launch, graph.handle, actor.pick_stream());
}

} // namespace

gpumem_module_t load_test_module(Actor &actor, const Account &account, const std::string &name) {
    const Neighbour::ModuleFile &file = actor.stage.neighbour.modules.at(name);
    gpumem_module_t module = nullptr;
    if (actor.one_in(2)) {
        MUST(gpumem_module_load_file, account.context, file.path.c_str(), &module);
    } else {
        MUST(gpumem_module_load, account.context, file.image.data(), file.image.size(), &module);
    }
    return module;
}

void launch_kernel(Actor &actor, gpumem_kernel_t kernel, gpumem_stream_t stream,
                   const Arguments &arguments, std::uint32_t threads) {
    auto options = sized<gpumem_launch_options_t>();
    options.block[0] = threads;
    // A GPU may lack clusters, and may hold a cooperative launch back behind other streams.
    if (actor.one_in(4) && on_simulator()) {
        options.flags = actor.one_in(2) ? GPUMEM_LAUNCH_COOPERATIVE : 0;
        options.cluster[0] = actor.below(2);
    }
    options.stream = stream;
    MUST(gpumem_kernel_launch, kernel, &options, arguments.data(), arguments.size());
}

void queue_fault(Actor &actor) {
    const std::uint64_t unmapped_address = 16;
    Arguments arguments{value(unmapped_address)};
    for (const View &view : actor.views) {
        if (!view.is_read_only && actor.one_in(8)) {
            arguments.push_back(indirect(view.handle));
        }
    }
    actor.stage.fault_is_queued = true;
    launch_kernel(actor, actor.stage.kernels.at("write_to_address"),
                  actor.one_of(actor.stage.lanes).handle, arguments);
}

void drop_counter(Actor &actor) {
    if (const std::optional<Counter> counter = std::exchange(actor.counter, std::nullopt)) {
        FREE(kernel, counter->advance);
        FREE(buffer, counter->step_handle);
    }
}

Operations launch_operations() {
    return {
        {"set words", 4000, set_words, Nature::queues},
        {"increment words", 5000, increment_words, Nature::queues},
        {"copy words", 5000, copy_words, Nature::queues},
        {"load a module", 10, load_counter},
        {"advance a global", 600, advance_counter, Nature::queues},
        {"queue behind a slow kernel", 2500, queue_behind_slow_kernel},
        {"capture", 400, capture_graph},
        {"replay", 2000, replay_graph},
        {"free a graph", 150, free_graph},
    };
}

} // namespace gpumem::testing::model

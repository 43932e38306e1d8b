#include "model/program.h"

#include "model/operations.h"
#include "support/simulator.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <thread>

namespace gpumem::testing::model {
namespace {

// Only a hang lasts so long.
std::chrono::seconds patience() {
    return std::chrono::seconds(on_simulator() ? 50 : 12);
}

bool comes_true(const std::function<bool()> &condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience();
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return condition();
}

// Runs one step. Only the program's own fault may cut it short.
void take_step(Actor &actor, const char *name, const std::function<void(Actor &)> &run) {
    actor.begin_operation(name);
    const std::uint64_t calls_before = actor.calls;
    try {
        run(actor);
    } catch (const NothingToDo &) {
    } catch (const Faulted &) {
        for (const Span &span : actor.written_in_step) {
            span.forget();
        }
    }
    actor.written_in_step.clear();
    actor.operations += actor.calls != calls_before ? 1 : 0;
    ++actor.stage.progress;
}

void leave_stage(Actor &actor) {
    while (!actor.views.empty()) {
        View view = actor.take(actor.one_of(actor.views));
        take_step(actor, "read at the end", [&](Actor &) { actor.read_and_compare(whole(view)); });
        actor.free_view(std::move(view));
    }
    for (const Lane &lane : std::exchange(actor.lanes, {})) {
        FREE(stream, lane.handle);
    }
    for (gpumem_event_t event : std::exchange(actor.events, {})) {
        FREE(event, event);
    }
    for (const Replayable &graph : std::exchange(actor.graphs, {})) {
        FREE(graph, graph.handle);
    }
    drop_counter(actor);
    drop_heap(actor);
    drop_pointers(actor);
}

class Program {
public:
    Program(const Neighbour &neighbour, const Plan &plan)
        : plan_(plan), stage_(neighbour), director_(stage_, plan.seed, 0) {
        stage_.will_fault = plan.faults;
        stage_.thread_count =
            plan.seed % 2 == 1 ? 1 : 2 + plan.seed / 2 % (Neighbour::most_threads - 1);
        for (std::size_t index = 0; index < stage_.thread_count; ++index) {
            actors_.emplace_back(stage_, director_.any(), index);
        }
        // Each seed has a mix of its own, so that some dwell on what others pass by.
        unsigned total = 0;
        for (const Operation &operation : all_operations()) {
            total += std::max(operation.weight, plan.least_weight) * (director_.one_in(4) ? 4 : 1);
            thresholds_.push_back(total);
        }
    }

    void run() {
        constexpr std::uint64_t phases = 4;
        const std::uint64_t share = plan_.operations / phases / actors_.size() + 1;
        const std::uint64_t fault_step = director_.below(phases * share * 9 / 10 + 1);
        set_stage(director_);
        for (std::uint64_t phase = 1; phase <= phases; ++phase) {
            take_step(director_, "share buffers", [this](Actor &actor) { share_buffers(actor); });
            on_each_thread([&](Actor &actor) { act(actor, phase * share, fault_step); });
            director_.begin_operation("check the accounts");
            for (const auto &account : stage_.accounts) {
                check_account(director_, *account);
            }
        }
        clear_stage(director_);
        check_callbacks(director_);
    }

    void add_to(Tally &tally) const {
        for (const Actor &actor : actors_) {
            tally.operations += actor.operations;
            tally.calls += actor.calls;
            tally.compared_bytes += actor.compared_bytes;
            tally.succeeded.insert(actor.succeeded.begin(), actor.succeeded.end());
        }
        tally.succeeded.insert(director_.succeeded.begin(), director_.succeeded.end());
    }

private:
    void set_stage(Actor &actor) {
        const auto count = [](void *faults, std::int32_t, gpumem_status_t, const char *) {
            ++*static_cast<std::atomic<int> *>(faults);
        };
        MUST(gpumem_fault_set_callback, count, &faults_heard_);
        stage_.accounts = {create_account(actor, GPUMEM_CONTEXT_SHARED), create_account(actor, 0)};
        stage_.accounts[1]->may_run_out = true;
        watch_pressure(actor, *stage_.accounts[1]);

        for (std::size_t place = 0; place < 2; ++place) {
            const auto &account = stage_.accounts.at(place);
            stage_.lanes.push_back(create_lane(actor, account, false));
            stage_.lanes.push_back(create_lane(actor, account, false));
            Lane borrowed{nullptr, account, stage_.neighbour.streams.at(place).get()};
            MUST(gpumem_stream_borrow, account->context, borrowed.raw, &borrowed.handle);
            stage_.raw_lanes.push_back(borrowed);
        }
        stage_.raw_lanes.push_back(create_lane(actor, stage_.accounts[0], true));

        const auto load = [&](const char *file, const std::vector<const char *> &names) {
            gpumem_module_t module = load_test_module(actor, *stage_.accounts[0], file);
            for (const char *name : names) {
                MUST(gpumem_module_get_kernel, module, name, &stage_.kernels[name]);
            }
            FREE(module, module);
        };
        load("test_kernels",
             {"spin", "set_words", "increment_words", "copy_words", "write_to_address"});
        load("heap_test_kernels", {"allocate", "release"});

        // All threads read these through the same handles.
        for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
            View view = *allocate(actor, stage_.accounts[0], 4 * KiB, options_for(kind));
            const Bytes bytes = actor.random_bytes(view.span.size);
            view.is_common = true;
            view.span.store(bytes.data());
            MUST(gpumem_buffer_write_async, view.handle, 0, bytes.data(), bytes.size(),
                 actor.pick_stream());
            stage_.common.push_back(view);
        }
    }

    // Each thread gets slices of the same buffers, which it keeps until the phase ends.
    void share_buffers(Actor &actor) {
        for (const std::uint32_t kind : memory_kinds) {
            const std::size_t each = 1 + actor.below(KiB);
            auto options = options_for(kind);
            options.flags = GPUMEM_BUFFER_ZEROED;
            const View parent =
                *allocate(actor, stage_.accounts[0], each * actors_.size(), options);
            BriefBuffer handle;
            *handle.out() = parent.handle;
            for (Actor &user : actors_) {
                user.keep(slice_of(actor, parent, each * user.index, each));
            }
        }
    }

    void act(Actor &actor, std::uint64_t until, std::uint64_t fault_step) {
        while (actor.operations < until && !stage_.has_failed) {
            if (plan_.faults && actor.index == 0 && actor.operations >= fault_step &&
                !stage_.fault_is_queued) {
                take_step(actor, "fault", queue_fault);
            }
            const auto drawn = std::upper_bound(thresholds_.begin(), thresholds_.end(),
                                                actor.below(thresholds_.back()));
            const Operation &operation = all_operations()[drawn - thresholds_.begin()];
            take_step(actor, operation.name, operation.run);
            CUcontext current = nullptr;
            cuda().cuCtxGetCurrent(&current);
            actor.require(current == nullptr, "the thread's current context is left as it was");
        }
    }

    // Each phase has new threads, so every object outlives the thread that made it.
    void on_each_thread(const std::function<void(Actor &)> &body) {
        const auto run_body = [&](Actor &actor) -> std::string {
            try {
                body(actor);
                return "";
            } catch (const std::runtime_error &error) {
                stage_.has_failed = true;
                return "thread " + std::to_string(actor.index) + ", " + error.what();
            }
        };
        std::vector<std::future<std::string>> threads;
        threads.reserve(actors_.size());
        for (Actor &actor : actors_) {
            threads.push_back(std::async(std::launch::async, run_body, std::ref(actor)));
        }
        std::string failures;
        for (std::future<std::string> &thread : threads) {
            for (std::uint64_t seen = stage_.progress;
                 thread.wait_for(patience()) != std::future_status::ready;) {
                if (std::exchange(seen, stage_.progress) == stage_.progress) {
                    report_hang();
                }
            }
            failures += thread.get();
        }
        if (!failures.empty()) {
            throw std::runtime_error(failures);
        }
    }

    [[noreturn]] void report_hang() const {
        std::printf("seed %s hangs\n", std::to_string(plan_.seed).c_str());
        for (const Actor &actor : actors_) {
            std::printf("thread %zu:\n%s", actor.index, actor.last_calls().c_str());
        }
        std::fflush(stdout);
        std::_Exit(EXIT_FAILURE);
    }

    void clear_stage(Actor &actor) {
        actor.begin_operation("clear the stage");
        if (plan_.faults) {
            for (const Lane &lane : stage_.lanes) {
                CALL(gpumem_stream_wait, lane.handle, GPUMEM_WAIT_FOREVER);
            }
            actor.require_status(CALL(gpumem_context_status, stage_.accounts[0]->context),
                                 GPUMEM_ERROR_DEVICE_FAULT);
        }
        // The last raw stream is the first context's, and ends with its handle.
        actor.judge_free(CALL(gpumem_context_forget_stream, stage_.accounts[1]->context,
                              stage_.raw_lanes.back().raw));
        const bool parents_go_first = actor.one_in(2);
        const auto free_contexts = [&] {
            for (const auto &account : stage_.accounts) {
                FREE(context, account->context);
            }
        };
        if (parents_go_first) {
            free_contexts();
        }
        on_each_thread(leave_stage);
        for (const std::vector<View> *views : {&stage_.common, &stage_.mailed_views}) {
            actor.views.insert(actor.views.end(), views->begin(), views->end());
        }
        stage_.common.clear();
        stage_.mailed_views.clear();
        for (const auto *lanes : {&stage_.lanes, &stage_.raw_lanes, &stage_.mailed_lanes}) {
            actor.lanes.insert(actor.lanes.end(), lanes->begin(), lanes->end());
        }
        leave_stage(actor);
        for (const auto &[name, kernel] : stage_.kernels) {
            FREE(kernel, kernel);
        }
        if (!parents_go_first) {
            for (const auto &account : stage_.accounts) {
                check_account(actor, *account);
            }
            free_contexts();
        }
    }

    void check_callbacks(Actor &actor) {
        actor.begin_operation("check the callbacks");
        for (const Actor &user : actors_) {
            for (const Ticket &ticket : user.tickets) {
                actor.require(!ticket.is_accepted || comes_true([&] { return ticket.runs != 0; }),
                              "an accepted callback runs");
            }
        }
        for (const Actor &user : actors_) {
            for (const Ticket &ticket : user.tickets) {
                actor.require(ticket.runs == int{ticket.is_accepted},
                              "a callback runs once, and only if it was accepted");
                actor.require(!ticket.ran_early, "memory is released after its last handle");
                actor.require(ticket.status == GPUMEM_SUCCESS ||
                                  (plan_.faults && ticket.status == GPUMEM_ERROR_DEVICE_FAULT),
                              "a callback's status is success, or the fault");
            }
        }
        actor.require(comes_true([&] { return faults_heard_ == int{plan_.faults}; }),
                      "the fault callback runs once for a fault");
        MUST_ALWAYS(gpumem_fault_set_callback, nullptr, nullptr);
        MUST_ALWAYS(gpumem_wait_set_callback, nullptr, nullptr);

        std::array<char, 512> message{};
        auto error = sized<gpumem_error_info_t>();
        MUST_ALWAYS(gpumem_fault_get, 0, nullptr, 0, &error);
        actor.require_status(error.status, plan_.faults ? GPUMEM_ERROR_DEVICE_FAULT : 0);
        MUST_ALWAYS(gpumem_deferred_error_take, message.data(), message.size(), &error);
        if (error.status != GPUMEM_SUCCESS) {
            actor.fail(std::string("an error was deferred: ") + message.data());
        }
    }

    Plan plan_;
    Stage stage_;
    Actor director_; // acts between the phases
    std::deque<Actor> actors_;
    std::vector<unsigned> thresholds_;
    std::atomic<int> faults_heard_{0};
};

} // namespace

const Operations &all_operations() {
    static const Operations all = [] {
        Operations joined;
        for (const Operations &some :
             {buffer_operations(), transfer_operations(), launch_operations(), stream_operations(),
              outside_operations(), pointer_operations(), heap_operations(), context_operations(),
              region_operations(), rescue_operations(), share_operations(), keeping_operations(),
              misuse_operations()}) {
            joined.insert(joined.end(), some.begin(), some.end());
        }
        return joined;
    }();
    return all;
}

bool run_plan(const Neighbour &neighbour, const Plan &plan, Tally &tally) {
    const bool counts_resources = on_simulator() && !plan.faults;
    const std::string resources = counts_resources ? simulator().live_resources() : "";
    auto program = std::make_unique<Program>(neighbour, plan);
    try {
        program->run();
        // The next program takes the neighbour's memory as idle.
        cuda().cuCtxSynchronize();
        if (counts_resources &&
            !comes_true([&] { return simulator().live_resources() == resources; })) {
            throw std::runtime_error("the driver is left with " + simulator().live_resources() +
                                     ", and not " + resources);
        }
    } catch (const std::runtime_error &error) {
        std::printf("seed %s of %s operations failed: %s\n", std::to_string(plan.seed).c_str(),
                    std::to_string(plan.operations).c_str(), error.what());
        // Callbacks that are still to come point into it.
        [[maybe_unused]] const Program *abandoned = program.release();
        return false;
    }
    program->add_to(tally);
    return true;
}

} // namespace gpumem::testing::model

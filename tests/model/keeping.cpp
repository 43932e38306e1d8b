// Operations that keep memory and recover it in this same process, which then has it mapped twice.
#include "model/operations.h"

#include <cstring>

namespace gpumem::testing::model {
namespace {

// A name of one thread's. The model counts on the memory being let go by the operation's end.
class KeptName {
public:
    explicit KeptName(Actor &actor)
        : actor_(actor), name_("thread " + std::to_string(actor.index)) {}
    KeptName(const KeptName &) = delete;
    KeptName &operator=(const KeptName &) = delete;
    ~KeptName() {
        actor_.call("gpumem_state_discard", gpumem_state_discard, *this);
        for (const auto &account : accounts) {
            gpumem_context_trim(account->context, UINT64_MAX);
        }
    }

    operator const char *() const { return name_.c_str(); }

    std::vector<std::shared_ptr<Account>> accounts;

private:
    Actor &actor_;
    std::string name_;
};

class BriefState {
public:
    explicit BriefState(Actor &actor) : actor_(actor) {}
    BriefState(const BriefState &) = delete;
    BriefState &operator=(const BriefState &) = delete;
    ~BriefState() { gpumem_state_free_async(handle); }

    void free() {
        Actor &actor = actor_;
        FREE(state, std::exchange(handle, nullptr));
    }

    gpumem_state_t handle = nullptr;

private:
    Actor &actor_;
};

Piece pick_keepable(Actor &actor, KeptName &name, Buffer &slice) {
    const Piece piece = actor.pick_piece(actor.pick_view([](const View &view) {
        const Storage &storage = *view.span.storage;
        return storage.kind == GPUMEM_MEMORY_DEVICE && storage.account &&
               !storage.account->uses_slabs && !view.is_common && !view.is_read_only;
    }));
    name.accounts = {piece.span.storage->account, actor.stage.accounts[0]};
    MUST(gpumem_buffer_slice, piece.handle, piece.offset, piece.span.size, slice.out());
    return piece;
}

// Recovering waits for the device, which another thread's capture forbids.
void require_recovery(Actor &actor, gpumem_status_t status, gpumem_status_t expected) {
    if (status == GPUMEM_ERROR_INVALID_STATE && actor.stage.thread_count > 1) {
        throw NothingToDo();
    }
    actor.require_status(status, expected);
}

void keep_piece(Actor &actor) {
    KeptName name(actor);
    Buffer slice;
    const Piece piece = pick_keepable(actor, name, slice);
    MUST(gpumem_buffer_keep, slice, name, nullptr, nullptr);
    fill_piece(actor, piece, 1);

    std::set<std::string> names;
    const auto note = [](void *all, const gpumem_kept_info_t *kept) {
        static_cast<std::set<std::string> *>(all)->insert(kept->name);
    };
    MUST_ALWAYS(gpumem_keeper_list, note, &names);
    actor.require(names.contains(std::string(name)), "what is kept is listed");
    Buffer recovered;
    require_recovery(actor,
                     ATTEMPT(gpumem_buffer_recover, actor.one_of(actor.stage.accounts)->context,
                             name, nullptr, recovered.out()),
                     GPUMEM_SUCCESS);
    actor.read_and_compare({recovered, 0, piece.span, nullptr});
}

void update_state(Actor &actor) {
    if (actor.stage.accounts[0]->uses_slabs) {
        return;
    }
    KeptName name(actor);
    Buffer slice;
    const Piece piece = pick_keepable(actor, name, slice);
    gpumem_context_t context = actor.stage.accounts[0]->context;
    const gpumem_state_item_t item{slice, nullptr, 0, 0, nullptr, nullptr, 0};
    BriefState state(actor);
    MUST(gpumem_state_keep, context, name, &item, 1, nullptr, &state.handle);

    std::uint64_t step = 0;
    Bytes values;
    const bool tears = actor.one_in(4);
    for (std::size_t left = actor.below(6) + (tears ? 1 : 0); left-- > 0;) {
        const bool is_on_all = actor.stage.thread_count == 1 && actor.one_in(2);
        const gpumem_update_options_t options{
            sizeof options, is_on_all ? std::uint32_t{GPUMEM_UPDATE_ALL_STREAMS} : 0};
        MUST(gpumem_state_begin_update, state.handle, &options, actor.pick_stream());
        fill_piece(actor, piece, 1);
        if (left != 0 || !tears) {
            step = actor.any();
            values = actor.random_bytes(actor.below(200));
            MUST(gpumem_state_end_update, state.handle, step, values.data(), values.size(),
                 actor.pick_stream());
        }
    }
    state.free();

    require_recovery(actor, ATTEMPT(gpumem_state_recover, context, name, nullptr, &state.handle),
                     tears ? GPUMEM_ERROR_TORN : GPUMEM_SUCCESS);
    if (!tears) {
        auto info = sized<gpumem_state_info_t>();
        MUST_ALWAYS(gpumem_state_get_info, state.handle, &info);
        const auto *first = static_cast<const std::uint8_t *>(info.host_values);
        actor.require(info.step == step && Bytes(first, first + info.host_values_size) == values,
                      "the last update's step and host values are recovered");
        Buffer recovered;
        MUST(gpumem_state_get_buffer, state.handle, 0, recovered.out());
        state.free();
        actor.read_and_compare({recovered, 0, piece.span, nullptr});
    }
}

} // namespace

Operations keeping_operations() {
    return {
        {"keep a buffer", 10, keep_piece},
        {"update a kept state", 10, update_state},
    };
}

} // namespace gpumem::testing::model

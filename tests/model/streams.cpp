// Operations on streams and events, callbacks, and waits.
#include "model/operations.h"

namespace gpumem::testing::model {
namespace {

void free_stream(Actor &actor) {
    if (!actor.lanes.empty()) {
        FREE(stream, take_out(actor.lanes, actor.below(actor.lanes.size())).handle);
    }
}

void add_stream(Actor &actor) {
    while (actor.lanes.size() >= 4) {
        free_stream(actor);
    }
    Lane lane{nullptr, actor.one_of(actor.stage.accounts)};
    if (actor.one_in(8)) {
        MUST(gpumem_context_get_default_stream, lane.account->context, &lane.handle);
    } else if (actor.one_in(6)) {
        // NULL is the legacy stream.
        lane.raw = actor.one_in(4) ? nullptr : actor.one_of(actor.stage.neighbour.streams).get();
        MUST(gpumem_stream_borrow, lane.account->context, lane.raw, &lane.handle);
    } else {
        lane = create_lane(actor, lane.account, actor.one_in(3));
    }
    actor.lanes.push_back(lane);
}

void trade_stream(Actor &actor) {
    if (actor.lanes.empty()) {
        return;
    }
    const std::lock_guard lock(actor.stage.mailbox_mutex);
    std::vector<Lane> &mailed = actor.stage.mailed_lanes;
    if (mailed.empty()) {
        mailed.push_back(take_out(actor.lanes, actor.below(actor.lanes.size())));
    } else {
        std::swap(mailed[0], actor.one_of(actor.lanes));
    }
}

gpumem_stream_t pick_named_stream(Actor &actor) {
    gpumem_stream_t stream = actor.pick_stream();
    return stream != nullptr ? stream : actor.one_of(actor.stage.lanes).handle;
}

// Only a wait with a timeout may give up.
template <typename Handle>
void wait_on(Actor &actor, const char *name, gpumem_status_t (*wait)(Handle, std::uint64_t),
             Handle handle) {
    const std::uint64_t timeout = actor.one_in(2) ? GPUMEM_WAIT_FOREVER : actor.below(2) * 20'000;
    const gpumem_status_t status = actor.unless_faulted(actor.call(name, wait, handle, timeout));
    if (status != GPUMEM_ERROR_TIMEOUT || timeout == GPUMEM_WAIT_FOREVER) {
        actor.require_status(status, GPUMEM_SUCCESS);
    }
}

void wait_for_stream(Actor &actor) {
    wait_on(actor, "gpumem_stream_wait", gpumem_stream_wait, pick_named_stream(actor));
}

void wait_for_buffer(Actor &actor) {
    wait_on(actor, "gpumem_buffer_wait", gpumem_buffer_wait, actor.pick_readable().handle);
}

void wait_for_context(Actor &actor) {
    wait_on(actor, "gpumem_context_wait", gpumem_context_wait,
            actor.one_of(actor.stage.accounts)->context);
}

void add_callback(Actor &actor) {
    gpumem_stream_t stream = pick_named_stream(actor);
    Ticket &ticket = actor.tickets.emplace_back();
    ticket.is_due = true;
    MUST(gpumem_stream_add_callback, stream, Ticket::punch, &ticket);
    ticket.is_accepted = true;
    if (actor.one_in(8)) {
        MUST(gpumem_stream_wait, stream, GPUMEM_WAIT_FOREVER);
        actor.require(ticket.runs == 1, "a wait for a stream waits for its callbacks");
    }
}

void add_event(Actor &actor) {
    if (actor.events.size() >= 3) {
        FREE(event, take_out(actor.events, actor.below(actor.events.size())));
    }
    gpumem_context_t context = actor.one_of(actor.stage.accounts)->context;
    gpumem_event_t event = nullptr;
    if (actor.one_in(4)) {
        MUST(gpumem_event_borrow, context, actor.stage.neighbour.event.get(), &event);
    } else {
        MUST(gpumem_event_create, context, nullptr, &event);
    }
    actor.events.push_back(event);
    auto info = sized<gpumem_event_info_t>();
    MUST(gpumem_event_get_info, event, &info);
    actor.require(info.raw != nullptr, "an event has a raw handle");
}

void use_event(Actor &actor) {
    if (actor.events.empty()) {
        return;
    }
    gpumem_event_t event = actor.one_of(actor.events);
    std::int32_t is_done = 0;
    switch (actor.below(6)) {
    case 0:
        wait_on(actor, "gpumem_event_wait", gpumem_event_wait, event);
        break;
    case 1:
        MUST(gpumem_event_query, event, &is_done);
        break;
    case 2:
        MUST(gpumem_stream_wait_event, pick_named_stream(actor), event);
        break;
    default:
        MUST(gpumem_event_record, event, pick_named_stream(actor));
    }
}

void time_stream(Actor &actor) {
    auto options = sized<gpumem_event_options_t>();
    options.flags = GPUMEM_EVENT_TIMING;
    gpumem_stream_t stream = pick_named_stream(actor);
    std::array<BriefEvent, 2> events;
    for (BriefEvent &event : events) {
        MUST(gpumem_event_create, actor.stage.accounts[0]->context, &options, event.out());
        MUST(gpumem_event_record, event, stream);
    }
    double seconds = 0;
    std::int32_t is_done = 0;
    MUST(gpumem_event_get_elapsed, events[0], events[1], &seconds);
    MUST(gpumem_event_query, events[1], &is_done);
    actor.require(is_done == 1, "an event that was waited for is done");
}

} // namespace

Lane create_lane(Actor &actor, const std::shared_ptr<Account> &account, bool is_exposed) {
    auto options = sized<gpumem_stream_options_t>();
    options.flags = actor.one_in(10) ? GPUMEM_STREAM_BLOCKING : 0;
    options.priority = -static_cast<std::int32_t>(actor.below(3));
    options.label = actor.one_in(2) ? "drawn" : nullptr;
    Owned<gpumem_stream_t, gpumem_stream_free_async> stream;
    MUST(gpumem_stream_create, account->context, &options, stream.out());
    auto info = sized<gpumem_stream_info_t>();
    if (is_exposed) {
        MUST(gpumem_stream_get_info, stream, &info);
    }
    // CUDA forbids all use of the legacy stream while a blocking stream is being captured.
    return {stream.release(), account, static_cast<CUstream>(info.raw), options.flags == 0};
}

Operations stream_operations() {
    return {
        {"add a stream", 500, add_stream},           {"free a stream", 150, free_stream},
        {"trade a stream", 200, trade_stream},       {"wait for a stream", 400, wait_for_stream},
        {"wait for a buffer", 800, wait_for_buffer}, {"wait for a context", 60, wait_for_context},
        {"add a callback", 600, add_callback},       {"add an event", 300, add_event},
        {"use an event", 1200, use_event},           {"time a stream", 50, time_stream},
    };
}

} // namespace gpumem::testing::model

/* The window of drawn keys: how deep it is, and how groups enter and leave it. */
#include <math.h>
#include <stdlib.h>

#include "sched/state.h"

#define LEAD_MARGIN 1.25 /* a cost is a prediction, so start a little earlier than it says */
#define DEPTH_MARGIN 2.0
#define LEAST_DEEP_WINDOW 8
#define AMPLE_BYTES ((double)(128 << 20)) /* of samples, that a margin of safety may cost */
#define GUESS_SECONDS 2e-7       /* for each key of an epoch, to draw a guess and to fit it in */
#define HORIZON_AT_ONCE 16       /* batches, so that drawing far ahead never holds up the trainer */
#define PARTS_OF_WINDOW 4        /* of which one may run empty before it is filled again */
#define LONGEST_WITHOUT_KEYS 0.1 /* seconds */
#define FIRST_NUMBER ((uint64_t)1 << 32) /* so that no origin is below zero */

hr_sched *hr_sched_create(const hr_sched_settings *settings, hr_costs *costs) {
    hr_sched *sched = calloc(1, sizeof *sched);
    if (!sched)
        return NULL;
    sched->settings = *settings;
    sched->costs = costs;
    sched->step = -1;
    sched->submitted = sched->delivered = sched->epoch_number = FIRST_NUMBER;
    sched->active = hr_sched_first_size(sched);
    sched->allowed = SIZE_MAX;
    sched->needs_collation = settings->collate;
    hr_link *lists[] = {&sched->window,         &sched->dropped,
                        &sched->open,           &sched->to_collate,
                        &sched->to_assemble,    &sched->ready,
                        &sched->fast,           &sched->slow,
                        &sched->declined,       &sched->pending_failures,
                        &sched->fetching.due,   &sched->fetching.free,
                        &sched->fetching.alone, &sched->fetching.unwanted};
    for (size_t index = 0; index < sizeof lists / sizeof lists[0]; index++)
        hr_list_init(lists[index]);
    for (size_t role = 0; role < HR_ROLE_COUNT; role++)
        hr_list_init(&sched->idle[role]);
    /* hr_heap_reserve doubles this, which covers the threads, the processes and the spare. */
    if (!hr_heap_reserve(&sched->overruns, settings->workers + settings->remote + 1)) {
        hr_sched_destroy(sched);
        return NULL;
    }
    return sched;
}

void hr_sched_supply_only(hr_sched *sched) {
    sched->settings = (hr_sched_settings){.order = HR_ORDER_BATCHES,
                                          .workers = sched->settings.workers,
                                          .max_delay = UINT64_MAX,
                                          .memory_budget = UINT64_MAX / 2,
                                          .native = sched->settings.native};
    sched->needs_collation = false;
    sched->supplies_only = true;
}

void hr_sched_destroy(hr_sched *sched) {
    if (!sched)
        return;
    hr_heap_free(&sched->by_start);
    hr_heap_free(&sched->by_length);
    hr_heap_free(&sched->overruns);
    hr_heap_free(&sched->fetching.paused);
    free(sched->fetching.transfers);
    free(sched->late);
    free(sched);
}

/* How many other samples the workers get through while one of this cost is made. */
static double lead(const hr_sched *sched, double cost) {
    double mean = sched->costs->mean;
    return mean > 0 ? cost / mean * (double)hr_sched_makers(sched) : 0;
}

/* How much earlier than its turn a sample must start, in positions. */
static double head_start(const hr_sched *sched, double cost) {
    return (LEAD_MARGIN + sched->costs->doubt) * lead(sched, cost);
}

/* No other worker can help one that stalls, so it must have been ahead by as long. */
static size_t bound_depth(const hr_sched *sched, size_t least) {
    size_t most = HR_MAX_WINDOW * sched->active;
    if (!sched->settings.deepen || !sched->batch_size || least >= most || sched->step < 0)
        return least;
    double stall = fmax(sched->costs->worst - sched->costs->mean, 0);
    /* What the trainer takes meanwhile, if that is less than what the others make. */
    double batches = lead(sched, stall) / (double)sched->batch_size;
    batches = sched->step > 0 ? fmin(batches, stall / sched->step) : batches;
    double depth = fmax((double)least, (double)sched->active + floor(DEPTH_MARGIN * batches));
    return (size_t)fmin(depth + (double)hr_sched_burst(sched), (double)most);
}

/* Deep enough for the worst recent sample to start, and to end, before its batch is due. */
size_t hr_sched_depth(const hr_sched *sched) {
    size_t least = hr_sched_least_window(sched);
    if (sched->settings.bound)
        return bound_depth(sched, least);
    if (!sched->settings.deepen || !sched->batch_size || least >= HR_MAX_WINDOW)
        return least;
    double cover = DEPTH_MARGIN * lead(sched, sched->costs->worst) / (double)sched->batch_size;
    double ample = fmax((double)least + ceil(cover), LEAST_DEEP_WINDOW);
    /* Of large batches, only what the trainer takes in that time. */
    double taken =
        sched->step > 0 ? fmin(cover, DEPTH_MARGIN * sched->costs->worst / sched->step) : 0;
    double needed = fmax((double)least, (double)hr_sched_assemble_ahead(sched) + ceil(taken));
    double cheap = AMPLE_BYTES / fmax((double)sched->sample_bytes * (double)sched->batch_size, 1);
    double steady =
        fmin(ample, fmax(needed, cheap)) + ceil(DEPTH_MARGIN * hr_fetching_depth(sched));
    return (size_t)fmin(steady + (double)hr_sched_burst(sched), HR_MAX_WINDOW);
}

size_t hr_sched_horizon(const hr_sched *sched) {
    size_t depth = hr_sched_depth(sched);
    if (depth < HR_MAX_WINDOW || !sched->settings.deepen || !sched->costs->knows_keys ||
        !sched->batch_size || sched->settings.bound)
        return depth;
    double keys = fmin(head_start(sched, sched->costs->worst), HR_MAX_HORIZON);
    size_t batches = (size_t)(keys / (double)sched->batch_size);
    /* A sample that the window hides anyway needs none. */
    return 2 * batches > depth ? depth + batches : depth;
}

static size_t room(const hr_sched *sched, size_t held) {
    size_t horizon = hr_sched_horizon(sched);
    size_t depth = hr_sched_depth(sched);
    size_t most = (held > depth ? held : depth) + HORIZON_AT_ONCE;
    most = horizon < most ? horizon : most;
    return most > held ? most - held : 0;
}

size_t hr_sched_wanted(const hr_sched *sched) {
    if (sched->keys_ended)
        return 0;
    /* Guesses are confirmed at once, so that no work goes into wrong ones. */
    size_t wanted = room(sched, sched->groups - sched->guesses);
    return wanted > sched->guesses ? wanted : sched->guesses;
}

size_t hr_sched_keys_can_wait(const hr_sched *sched) {
    if (!sched->settings.deepen || sched->step <= 0 || !hr_sched_has_delivered(sched) ||
        hr_sched_wanted(sched) > sched->groups / 2)
        return 0;
    size_t spare = hr_sched_depth(sched) / PARTS_OF_WINDOW;
    return (size_t)fmin((double)spare, LONGEST_WITHOUT_KEYS / fmax(sched->mean_step, sched->step));
}

size_t hr_sched_guesses_wanted(const hr_sched *sched) {
    double first_batch = sched->costs->mean * (double)sched->batch_size / (double)sched->active;
    double drawing = GUESS_SECONDS * (double)(sched->end_position - sched->epoch_position);
    bool pays = sched->guesses || first_batch + sched->collate_time >= drawing;
    return sched->keys_ended && pays ? room(sched, sched->groups) : 0;
}

static uint64_t position_at(const hr_link *link) {
    return HR_OWNER(link, hr_ticket, link)->position;
}

/* A new ticket belongs at the back, a fetched one near it, and a recalled one near the front. */
void hr_queue_insert(hr_link *queue, hr_ticket *ticket) {
    uint64_t position = ticket->position;
    hr_link *place = queue->previous;
    if (place != queue && position_at(place) > position &&
        position < position_at(queue->next) + (position_at(place) - position))
        for (place = queue; position_at(place->next) < position;)
            place = place->next;
    while (place != queue && position_at(place) > position)
        place = place->previous;
    hr_list_insert_after(place, &ticket->link);
}

void hr_sched_enqueue(hr_sched *sched, hr_ticket *ticket) {
    ticket->state = HR_TICKET_WAITING;
    ticket->group->waiting++;
    sched->waiting++;
    ticket->is_fetched |= !sched->fetching.is_on;
    if (!ticket->is_fetched) {
        hr_fetching_admit(sched, ticket);
        return;
    }
    hr_link *list = ticket->needs_process ? &sched->declined
                    : ticket->slow        ? &sched->slow
                                          : &sched->fast;
    hr_queue_insert(list, ticket);
    if (list == &sched->slow) {
        double ahead = head_start(sched, ticket->expected);
        hr_heap_insert(&sched->by_start, &ticket->by_start, (double)ticket->position - ahead);
        if (!ticket->group->guessed)
            hr_heap_insert(&sched->by_length, &ticket->by_length, -ahead);
    }
}

void hr_sched_dequeue(hr_sched *sched, hr_ticket *ticket) {
    if (!ticket->is_fetched)
        hr_fetching_withdraw(sched, ticket);
    hr_list_remove(&ticket->link);
    hr_heap_remove(&sched->by_start, &ticket->by_start);
    hr_heap_remove(&sched->by_length, &ticket->by_length);
    ticket->group->waiting--;
    sched->waiting--;
}

static bool make_room(hr_sched *sched, size_t count) {
    if (count > sched->late_capacity) {
        hr_ticket **late = calloc(count, sizeof(hr_ticket *));
        if (!late)
            return false;
        free(sched->late);
        sched->late = late;
        sched->late_capacity = count;
    }
    return hr_heap_reserve(&sched->by_start, sched->tickets + count) &&
           hr_heap_reserve(&sched->by_length, sched->tickets + count) &&
           (!sched->fetching.is_on ||
            hr_heap_reserve(&sched->fetching.paused, sched->tickets + count));
}

void hr_sched_admit(hr_sched *sched, hr_ticket *ticket, hr_group *group, uint64_t position) {
    hr_cost cost;
    bool seen = hr_costs_predict(sched->costs, ticket->key, &cost);
    ticket->expected = cost.wall;
    ticket->slow = seen && cost.wall > sched->costs->slow_above;
    ticket->position = position;
    ticket->home = group->number;
    ticket->origin = group->number - (uint64_t)(int64_t)ticket->lateness;
    ticket->group = group;
    if (group->made || sched->settings.bound) {
        ticket->state = group->made ? HR_TICKET_STORED : HR_TICKET_DEFERRED;
        sched->open_finished++;
    } else {
        hr_sched_enqueue(sched, ticket);
    }
}

bool hr_sched_append(hr_sched *sched, hr_group *group) {
    if (!make_room(sched, group->count))
        return false;
    group->number = sched->submitted++;
    group->stage = HR_STAGE_OPEN;
    hr_list_append(&sched->window, &group->in_window);
    hr_list_append(&sched->open, &group->in_stage);
    sched->groups++;
    sched->open_groups++;
    sched->tickets += group->count;
    if (group->count > sched->batch_size)
        sched->batch_size = group->count;
    for (size_t index = 0; index < group->count; index++)
        hr_sched_admit(sched, group->members[index], group, sched->positions++);
    hr_group_find_oldest(group);
    hr_sched_seal(sched, group);
    return true;
}

bool hr_sched_submit(hr_sched *sched, hr_group *group) {
    hr_sched_drop_guesses(sched);
    return hr_sched_append(sched, group);
}

void hr_sched_end_of_keys(hr_sched *sched) {
    if (sched->keys_ended)
        return;
    hr_sched_drop_guesses(sched);
    sched->keys_ended = true;
    sched->end_position = sched->positions;
}

bool hr_sched_empty(const hr_sched *sched) {
    return sched->groups == sched->guesses;
}

bool hr_sched_epoch_over(const hr_sched *sched) {
    return sched->keys_ended && hr_sched_empty(sched);
}

void hr_sched_drop(hr_sched *sched, hr_group *group) {
    if (group->stage == HR_STAGE_OPEN) {
        sched->open_groups--;
        sched->open_finished -= hr_group_finished(group);
    }
    for (size_t index = 0; index < group->count; index++) {
        hr_ticket *ticket = group->members[index];
        if (ticket->state == HR_TICKET_WAITING)
            hr_sched_dequeue(sched, ticket);
        else if (ticket->state == HR_TICKET_FAILURE_PENDING)
            hr_sched_remove_failure(sched, ticket, HR_TICKET_SKIPPED);
    }
    sched->groups--;
    sched->tickets -= group->count;
    sched->assembled -= group->stage >= HR_STAGE_ASSEMBLING;
    group->dropped = true;
    hr_list_remove(&group->in_stage);
    hr_list_remove(&group->in_window);
    hr_list_append(&sched->dropped, &group->in_window);
}

void hr_sched_begin_epoch(hr_sched *sched) {
    if (!sched->keys_ended) /* any guesses are at the epoch that is abandoned */
        hr_sched_drop_guesses(sched);
    while (!hr_sched_empty(sched))
        hr_sched_drop(sched, hr_sched_front(sched));
    sched->delivered = sched->epoch_number = sched->submitted - sched->guesses;
    sched->epoch_position = sched->guesses ? sched->end_position : sched->positions;
    sched->batch_size = sched->guesses ? sched->batch_size : 0;
    sched->keys_ended = sched->trainer_waits = false;
    hr_sched_seal(sched, NULL);
}

void hr_sched_abandon(hr_sched *sched) {
    hr_sched_drop_guesses(sched);
    hr_sched_begin_epoch(sched);
}

hr_group *hr_sched_collect(hr_sched *sched) {
    HR_LIST_EACH (link, &sched->dropped) {
        hr_group *group = HR_OWNER(link, hr_group, in_window);
        if (group->running || group->stage == HR_STAGE_COLLATING ||
            group->stage == HR_STAGE_ASSEMBLING)
            continue;
        for (size_t index = 0; index < group->count; index++)
            hr_sched_let_go(sched, group->members[index]);
        hr_sched_hold(sched, &group->bytes, 0);
        hr_list_remove(link);
        return group;
    }
    return NULL;
}

hr_sched_status hr_sched_describe(const hr_sched *sched) {
    return (hr_sched_status){
        .window = hr_sched_depth(sched),
        .slow_pool = hr_sched_slow_pool(sched),
        .held_bytes = sched->held,
        .peak_bytes = sched->peak,
        .whole_batches = sched->settings.whole_batches,
    };
}

/* The window of drawn keys: how deep it is, and how groups enter and leave it. */
#include <math.h>
#include <stdlib.h>

#include "sched/state.h"

#define LEAD_MARGIN 1.25 /* a cost is a prediction, so start a little earlier than it says */
#define DEPTH_MARGIN 2.0
#define LEAST_DEEP_WINDOW 8

hr_sched *hr_sched_create(const hr_sched_settings *settings, hr_costs *costs) {
    hr_sched *sched = calloc(1, sizeof *sched);
    if (!sched)
        return NULL;
    sched->settings = *settings;
    sched->costs = costs;
    sched->step = -1;
    sched->needs_collation = settings->collate;
    hr_link *lists[] = {&sched->window,      &sched->dropped, &sched->open, &sched->to_collate,
                        &sched->to_assemble, &sched->ready,   &sched->fast, &sched->slow,
                        &sched->declined,    &sched->troubled};
    for (size_t index = 0; index < sizeof lists / sizeof lists[0]; index++)
        hr_list_init(lists[index]);
    for (size_t role = 0; role < HR_ROLE_COUNT; role++)
        hr_list_init(&sched->idle[role]);
    /* hr_heap_reserve doubles this, which covers the threads, the processes and the spare. */
    if (!hr_heap_reserve(&sched->overruns, settings->workers + 1)) {
        hr_sched_destroy(sched);
        return NULL;
    }
    return sched;
}

void hr_sched_destroy(hr_sched *sched) {
    if (!sched)
        return;
    hr_heap_free(&sched->by_start);
    hr_heap_free(&sched->by_length);
    hr_heap_free(&sched->overruns);
    free(sched->late);
    free(sched);
}

/* How many other samples the workers get through while one of this cost is made. */
static double lead(const hr_sched *sched, double cost) {
    double mean = sched->costs->mean;
    return mean > 0 ? cost / mean * (double)sched->settings.workers : 0;
}

/* Deep enough for the worst recent sample to start, and to end, before its batch is due. */
static size_t depth(const hr_sched *sched) {
    size_t least = sched->settings.window;
    if (!sched->settings.deepen || !sched->batch_size || least >= HR_MAX_WINDOW)
        return least;
    double cover = DEPTH_MARGIN * lead(sched, sched->costs->worst) / (double)sched->batch_size;
    return (size_t)fmin(fmax((double)least + ceil(cover), LEAST_DEEP_WINDOW), HR_MAX_WINDOW);
}

size_t hr_sched_wanted(const hr_sched *sched) {
    size_t wanted = depth(sched);
    return sched->keys_ended || sched->groups >= wanted ? 0 : wanted - sched->groups;
}

static uint64_t position_at(const hr_link *link) {
    return HR_OWNER(link, hr_ticket, link)->position;
}

void hr_sched_enqueue(hr_sched *sched, hr_ticket *ticket) {
    hr_link *list = ticket->needs_process ? &sched->declined
                    : ticket->slow        ? &sched->slow
                                          : &sched->fast;
    /* A new ticket belongs at the back, and a recalled one near the front. */
    hr_link *place = list->previous;
    if (place != list && position_at(place) > ticket->position)
        for (place = list; position_at(place->next) < ticket->position;)
            place = place->next;
    hr_list_insert_after(place, &ticket->link);
    if (list == &sched->slow) {
        double ahead = LEAD_MARGIN * lead(sched, ticket->expected);
        hr_heap_insert(&sched->by_start, &ticket->by_start, (double)ticket->position - ahead);
        hr_heap_insert(&sched->by_length, &ticket->by_length, -ahead);
    }
    ticket->state = HR_TICKET_WAITING;
    ticket->group->waiting++;
    sched->waiting++;
}

void hr_sched_dequeue(hr_sched *sched, hr_ticket *ticket) {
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
           hr_heap_reserve(&sched->by_length, sched->tickets + count);
}

bool hr_sched_submit(hr_sched *sched, hr_group *group) {
    if (!make_room(sched, group->count))
        return false;
    group->number = group->oldest = sched->submitted++;
    group->stage = HR_STAGE_OPEN;
    hr_list_append(&sched->window, &group->in_window);
    hr_list_append(&sched->open, &group->in_stage);
    sched->groups++;
    sched->open_groups++;
    sched->tickets += group->count;
    if (group->count > sched->batch_size)
        sched->batch_size = group->count;
    for (size_t index = 0; index < group->count; index++) {
        hr_ticket *ticket = group->members[index];
        hr_cost cost;
        bool seen = hr_costs_predict(sched->costs, ticket->key, &cost);
        ticket->expected = cost.wall;
        ticket->slow = seen && cost.wall > sched->costs->slow_above;
        ticket->position = sched->positions++;
        ticket->origin = group->number;
        ticket->group = group;
        hr_sched_enqueue(sched, ticket);
    }
    hr_sched_seal(sched, group);
    return true;
}

void hr_sched_end_of_keys(hr_sched *sched) {
    sched->keys_ended = true;
}

bool hr_sched_empty(const hr_sched *sched) {
    return !sched->groups;
}

bool hr_sched_epoch_over(const hr_sched *sched) {
    return sched->keys_ended && !sched->groups;
}

void hr_sched_begin_epoch(hr_sched *sched) {
    while (hr_sched_troubled(sched))
        hr_sched_end_trouble(sched, hr_sched_troubled(sched), HR_TICKET_SKIPPED);
    for (hr_group *group = hr_sched_front(sched); group; group = hr_sched_front(sched)) {
        for (size_t index = 0; index < group->count; index++)
            if (group->members[index]->state == HR_TICKET_WAITING)
                hr_sched_dequeue(sched, group->members[index]);
        group->dropped = true;
        hr_list_remove(&group->in_stage);
        hr_list_remove(&group->in_window);
        hr_list_append(&sched->dropped, &group->in_window);
    }
    sched->groups = sched->open_groups = sched->assembled = sched->open_finished = 0;
    sched->tickets = sched->batch_size = 0;
    sched->submitted = sched->delivered = sched->positions = 0;
    sched->keys_ended = sched->trainer_waits = false;
}

hr_group *hr_sched_collect(hr_sched *sched) {
    HR_LIST_EACH (link, &sched->dropped) {
        hr_group *group = HR_OWNER(link, hr_group, in_window);
        if (group->running || group->stage == HR_STAGE_COLLATING ||
            group->stage == HR_STAGE_ASSEMBLING)
            continue;
        for (size_t index = 0; index < group->count; index++)
            hr_sched_hold(sched, &group->members[index]->bytes, 0);
        hr_sched_hold(sched, &group->bytes, 0);
        hr_list_remove(link);
        return group;
    }
    return NULL;
}

hr_sched_status hr_sched_describe(const hr_sched *sched) {
    bool to_collate = !hr_list_empty(&sched->to_collate);
    return (hr_sched_status){
        .window = depth(sched),
        .slow_pool = hr_sched_slow_pool(sched),
        .held_bytes = sched->held,
        .peak_bytes = sched->peak,
        .whole_batches = sched->settings.whole_batches,
        .wants_processes = !sched->settings.native || sched->settings.collate || to_collate ||
                           !hr_list_empty(&sched->declined),
        .wants_spare = to_collate && hr_sched_processes_held(sched),
    };
}

/* Which worker does what next.
 *
 * Samples start in the order in which they were drawn. The exception is a sample that is known to
 * be slow: a worker of the slow pool starts it so much earlier that it ends in its turn. The pools
 * are head counts, not fixed sets of workers, so an idle worker always takes what work there is. */
#include <math.h>

#include "sched/state.h"

#define LEAST_SHARE 0.2     /* of a grain: less work is not worth sharing out */
#define CHEAP_SAMPLE 2.5e-4 /* its trip to another worker would add a noticeable share to this */
#define CHEAP_BATCH 2e-2
#define SLACK_BATCHES 2    /* finished batches in hand before slow samples may start early */
#define OVERRUN_FACTOR 2.0 /* times the assignment's expected cost */
#define OVERRUN_GRACE 2e-3
#define UNKNOWN_OVERRUN 0.05 /* before any cost is measured */

size_t hr_sched_slow_pool(const hr_sched *sched) {
    size_t workers = hr_sched_makers(sched);
    size_t share = (size_t)ceil(sched->costs->slow_share * (double)workers);
    return share < workers ? share : workers - 1;
}

bool hr_sched_collators_held(const hr_sched *sched) {
    size_t collators = hr_role_sum(sched->enlisted, HR_DUTY_COLLATION, HR_TIER_MAIN);
    size_t held = hr_role_sum(sched->slow_busy, HR_DUTY_COLLATION, HR_TIER_MAIN);
    return collators && held >= (collators < sched->active ? collators : sched->active);
}

static hr_ticket *first_ticket(const hr_link *list) {
    return HR_LIST_FIRST(list, hr_ticket, link);
}

static inline hr_worker *idle_worker(const hr_sched *sched, unsigned duty, unsigned tiers) {
    size_t most = sched->active < sched->allowed ? sched->active : sched->allowed;
    for (hr_role role = 0; role < HR_ROLE_COUNT; role++)
        if (hr_role_matches(role, duty, tiers) && !hr_list_empty(&sched->idle[role]) &&
            (hr_roles[role].tier == HR_TIER_OVERFLOW || sched->busy[role] < most))
            return HR_LIST_FIRST(&sched->idle[role], hr_worker, idle);
    return NULL;
}

static bool has_slack(const hr_sched *sched) {
    return hr_sched_in_hand(sched) >= SLACK_BATCHES * sched->batch_size;
}

/* A slow sample that should start although only the samples up to `turn` have been reached. */
static hr_ticket *early_ticket(const hr_sched *sched, uint64_t turn) {
    hr_heap_node *urgent = hr_heap_top(&sched->by_start);
    size_t busy = hr_role_sum(sched->slow_busy, hr_sched_sample_duty(sched), HR_TIER_ANY);
    if (!urgent || busy + 1 >= hr_sched_makers(sched))
        return NULL;
    /* Without slack, only a sample that would hold up the trainer whatever else is ready. */
    double grace = 0;
    if (sched->settings.order != HR_ORDER_STRICT && !has_slack(sched) &&
        !hr_sched_overloaded(sched))
        grace = (double)sched->settings.max_delay * (double)sched->batch_size;
    if (busy < hr_sched_slow_pool(sched) && urgent->key + grace <= (double)turn)
        return HR_OWNER(urgent, hr_ticket, by_start);
    /* At the end of the epoch, nothing is left to stand in. */
    hr_heap_node *longest = hr_heap_top(&sched->by_length);
    if (longest && sched->keys_ended && (double)sched->end_position + longest->key <= (double)turn)
        return HR_OWNER(longest, hr_ticket, by_length);
    return NULL;
}

static uint64_t expected_bytes(const hr_sched *sched) {
    return sched->settings.whole_batches ? sched->collated_bytes : sched->sample_bytes;
}

/* The trainer can only wait for an epoch's first batch, so fast samples make it. */
static bool makes_first_batch(const hr_sched *sched, const hr_ticket *fast) {
    return sched->settings.order == HR_ORDER_SAMPLES && !hr_sched_has_delivered(sched) &&
           sched->settings.max_delay > 1 && !sched->settings.whole_batches &&
           !hr_sched_overloaded(sched) &&
           sched->positions - sched->waiting < sched->epoch_position + sched->batch_size &&
           fast->position < sched->epoch_position + 2 * sched->batch_size;
}

/* One worker makes all of a batch, so all of it must have been fetched. */
static hr_ticket *first_whole_batch(const hr_sched *sched) {
    HR_LIST_EACH (link, &sched->open) {
        const hr_group *group = HR_OWNER(link, hr_group, in_stage);
        if (!group->waiting || hr_fetching_holds_up(sched, group))
            continue;
        hr_ticket *const *first = group->members;
        while ((*first)->state != HR_TICKET_WAITING)
            first++;
        bool may_start = hr_sched_in_window(sched, *first) &&
                         hr_sched_may_start(sched, *first, expected_bytes(sched));
        return may_start ? *first : NULL;
    }
    return NULL;
}

hr_ticket *hr_sched_next_ticket(const hr_sched *sched) {
    hr_ticket *fast = first_ticket(&sched->fast);
    hr_ticket *slow = first_ticket(&sched->slow);
    hr_ticket *turn = !slow || (fast && fast->position < slow->position) ? fast : slow;
    if (!turn)
        return NULL;
    if (sched->settings.whole_batches && sched->fetching.tickets)
        return first_whole_batch(sched);
    hr_ticket *choice = early_ticket(sched, turn->position);
    if (!choice && fast && makes_first_batch(sched, fast))
        choice = fast;
    if (choice && hr_sched_may_start(sched, choice, expected_bytes(sched)))
        return choice;
    return hr_sched_in_window(sched, turn) && hr_sched_may_start(sched, turn, expected_bytes(sched))
               ? turn
               : NULL;
}

static void join_slow_pool(hr_sched *sched, hr_worker *worker) {
    worker->slow = true;
    sched->slow_busy[worker->role]++;
    sched->chunks -= worker->assignment == HR_ASSIGNMENT_SAMPLES && worker->count > 1;
}

static hr_worker *start(hr_sched *sched, hr_worker *worker, hr_assignment assignment, double now,
                        double expected, uint64_t bytes) {
    hr_list_remove(&worker->idle);
    sched->busy[worker->role]++;
    worker->assignment = assignment;
    worker->started = now;
    worker->reserved = bytes;
    sched->reserved += bytes;
    if (assignment == HR_ASSIGNMENT_ASSEMBLE)
        return worker;
    sched->chunks += assignment == HR_ASSIGNMENT_SAMPLES && worker->count > 1;
    double usual = sched->costs->observed ? sched->costs->slow_above : UNKNOWN_OVERRUN;
    hr_heap_insert(&sched->overruns, &worker->overrun,
                   now + fmax(OVERRUN_FACTOR * expected, usual) + OVERRUN_GRACE);
    return worker;
}

static double expected_cost(const hr_sched *sched, const hr_ticket *ticket) {
    return ticket->expected > 0 ? ticket->expected : sched->costs->median;
}

static void take(hr_sched *sched, hr_worker *worker, hr_ticket *ticket) {
    hr_sched_dequeue(sched, ticket);
    ticket->state = HR_TICKET_RUNNING;
    ticket->group->running++;
    sched->running++;
    worker->tickets[worker->count++] = ticket;
}

/* Adds the fast samples that follow, up to the grain and to this worker's share of them. */
static double extend_chunk(hr_sched *sched, hr_worker *worker, double expected) {
    double grain = hr_roles[worker->role].grain;
    size_t share = (sched->waiting - sched->fetching.tickets) / hr_sched_makers(sched) + 1;
    while (worker->count < HR_MAX_CHUNK &&
           (worker->count < share || expected < LEAST_SHARE * grain)) {
        hr_ticket *ticket = first_ticket(&sched->fast);
        if (!ticket || !hr_sched_in_window(sched, ticket) ||
            (ticket->group != worker->tickets[0]->group && sched->needs_collation) ||
            expected + expected_cost(sched, ticket) > grain ||
            !hr_sched_may_start(sched, ticket, (worker->count + 1) * sched->sample_bytes))
            break;
        expected += expected_cost(sched, ticket);
        take(sched, worker, ticket);
    }
    return expected;
}

static hr_worker *start_samples(hr_sched *sched, hr_worker *worker, hr_ticket *ticket, double now) {
    double expected = expected_cost(sched, ticket);
    take(sched, worker, ticket);
    worker->first_key = ticket->key;
    /* A size must be known before many samples are risked, and a suspect of a death goes alone. */
    if (hr_roles[worker->role].grain > 0 && !ticket->strikes && !ticket->slow &&
        !ticket->needs_process && sched->costs->observed && sched->sample_bytes)
        expected = extend_chunk(sched, worker, expected);
    start(sched, worker, HR_ASSIGNMENT_SAMPLES, now, expected, worker->count * sched->sample_bytes);
    if (ticket->slow) {
        hr_heap_remove(&sched->overruns, &worker->overrun);
        join_slow_pool(sched, worker);
    }
    return worker;
}

static hr_worker *start_collation(hr_sched *sched, hr_worker *worker, hr_group *group, double now) {
    hr_sched_set_stage(sched, group, HR_STAGE_COLLATING);
    worker->group = group;
    return start(sched, worker, HR_ASSIGNMENT_COLLATE, now, sched->collate_time,
                 sched->collated_bytes);
}

/* Leaves the group's waiting members to the worker that collates it. */
static void defer(hr_sched *sched, hr_group *group) {
    for (size_t index = 0; index < group->count; index++) {
        hr_ticket *ticket = group->members[index];
        if (ticket->state != HR_TICKET_WAITING)
            continue;
        hr_sched_dequeue(sched, ticket);
        ticket->state = HR_TICKET_DEFERRED;
        sched->open_finished++;
    }
    if (!group->running)
        hr_sched_seal_now(sched, group);
    hr_sched_seal(sched, NULL);
}

/* Whether to make the group's samples where they will be collated. */
static bool goes_whole(const hr_sched *sched, const hr_group *group) {
    if (sched->settings.whole_batches)
        return true;
    if (sched->settings.native || !sched->needs_collation || !sched->costs->observed ||
        group->kept_open || group->waiting < sched->batch_size ||
        hr_fetching_holds_up(sched, group) ||
        !hr_sched_may_finish(sched, group, sched->collated_bytes))
        return false;
    double total = 0;
    for (size_t index = 0; index < group->count; index++)
        total +=
            group->members[index]->slow ? INFINITY : expected_cost(sched, group->members[index]);
    return total <= fmin(CHEAP_SAMPLE * (double)group->count, CHEAP_BATCH);
}

static hr_worker *assign_samples(hr_sched *sched, double now) {
    hr_worker *worker = idle_worker(sched, HR_DUTY_OTHER_SAMPLES, HR_TIER_MAIN);
    hr_ticket *ticket = first_ticket(&sched->declined);
    if (worker && ticket && hr_sched_may_start(sched, ticket, sched->sample_bytes))
        return start_samples(sched, worker, ticket, now);
    worker = idle_worker(sched, hr_sched_sample_duty(sched), HR_TIER_MAIN);
    while (worker && (ticket = hr_sched_next_ticket(sched))) {
        hr_group *group = ticket->group;
        if (!goes_whole(sched, group))
            return start_samples(sched, worker, ticket, now);
        defer(sched, group);
        if (group->stage == HR_STAGE_TO_COLLATE)
            return start_collation(sched, worker, group, now);
    }
    return NULL;
}

/* A remote worker's time goes into the trip as well, so it gets what no local one is free for. */
static hr_worker *assign_overflow(hr_sched *sched, double now) {
    hr_worker *worker = idle_worker(sched, hr_sched_sample_duty(sched), HR_TIER_OVERFLOW);
    hr_ticket *ticket = worker ? hr_sched_next_ticket(sched) : NULL;
    if (!ticket || !sched->settings.whole_batches)
        return ticket ? start_samples(sched, worker, ticket, now) : NULL;
    hr_group *group = ticket->group;
    if (group->waiting < group->count) /* samples that are made stay on this machine */
        return NULL;
    defer(sched, group);
    return start_collation(sched, worker, group, now);
}

/* If a worker's first group may not start, neither may its later ones. */
static hr_worker *assign_bound(hr_sched *sched, double now) {
    if (!idle_worker(sched, HR_DUTY_COLLATION, HR_TIER_MAIN))
        return NULL;
    HR_LIST_EACH (link, &sched->to_collate) {
        hr_group *group = HR_OWNER(link, hr_group, in_stage);
        bool is_idle = group->maker->idle.next && !hr_list_empty(&group->maker->idle);
        if (is_idle && hr_sched_may_start_bound(sched, group))
            return start_collation(sched, group->maker, group, now);
    }
    return NULL;
}

static hr_worker *assign_collation(hr_sched *sched, double now) {
    if (sched->settings.bound)
        return assign_bound(sched, now);
    hr_group *group = hr_sched_first(&sched->to_collate);
    hr_worker *worker = idle_worker(sched, HR_DUTY_COLLATION, HR_TIER_MAIN);
    if (!worker && hr_sched_collators_held(sched))
        worker = idle_worker(sched, HR_DUTY_COLLATION, HR_TIER_RESERVE);
    if (!group || !worker || !hr_sched_may_finish(sched, group, sched->collated_bytes))
        return NULL;
    return start_collation(sched, worker, group, now);
}

/* Only a few batches are assembled at a time. Later ones that wait for their turn, or for the next
 * epoch, must not keep one from the trainer that it could have now. */
static bool is_due_for_assembly(const hr_sched *sched, const hr_group *group) {
    size_t ahead = hr_sched_assemble_ahead(sched);
    if (sched->assembled < ahead || group->number < hr_sched_front(sched)->number + ahead)
        return true;
    const hr_group *ready = hr_sched_first(&sched->ready);
    return ready && ready->number > group->number && hr_sched_may_go_next(sched, group);
}

static hr_worker *assign_assembly(hr_sched *sched, double now) {
    hr_group *group = hr_sched_first(&sched->to_assemble);
    if (!group || !is_due_for_assembly(sched, group) ||
        !hr_sched_may_finish(sched, group, sched->assembled_bytes))
        return NULL;
    /* A waiting trainer saves waking a thread. A thread that has just made a sample is awake. */
    hr_worker *worker = idle_worker(sched, HR_DUTY_ASSEMBLY, HR_TIER_MAIN);
    hr_worker *trainer = idle_worker(sched, HR_DUTY_ASSEMBLY, HR_TIER_TRANSIENT);
    bool awake = worker && hr_roles[worker->role].duties & hr_sched_sample_duty(sched);
    if (trainer && (group == hr_sched_front(sched) || !sched->assembled) && !awake)
        worker = trainer;
    if (!worker)
        return NULL;
    hr_sched_set_stage(sched, group, HR_STAGE_ASSEMBLING);
    worker->group = group;
    return start(sched, worker, HR_ASSIGNMENT_ASSEMBLE, now, 0, sched->assembled_bytes);
}

hr_worker *hr_sched_assign(hr_sched *sched, double now) {
    hr_sched_size_pool(sched, now);
    hr_sched_trade(sched, now);
    hr_worker *worker = assign_assembly(sched, now);
    if (!worker)
        worker = assign_collation(sched, now);
    if (!worker)
        worker = assign_samples(sched, now);
    /* Deferring samples can complete a group without giving the worker an assignment. */
    if (!worker && sched->settings.whole_batches)
        worker = assign_assembly(sched, now);
    if (!worker && sched->settings.whole_batches)
        worker = assign_collation(sched, now);
    return worker ? worker : assign_overflow(sched, now);
}

hr_worker *hr_sched_overrun(hr_sched *sched, double now) {
    hr_heap_node *node = hr_heap_top(&sched->overruns);
    if (!node || node->key > now)
        return NULL;
    hr_worker *worker = HR_OWNER(node, hr_worker, overrun);
    hr_heap_remove(&sched->overruns, node);
    join_slow_pool(sched, worker);
    if (worker->group)
        worker->group->overran = true;
    return worker;
}

double hr_sched_alarm(const hr_sched *sched) {
    double alarm = sched->trade_blocked ? INFINITY : hr_sched_trade_time(sched);
    /* An overrun is noticed at the next event anyway. It is worth an alarm only if it holds back
     * other samples, a collation, a ready batch, or a stand-in that the budget would not admit. */
    const hr_heap_node *node = hr_heap_top(&sched->overruns);
    bool starved = sched->waiting &&
                   idle_worker(sched, hr_sched_sample_duty(sched), HR_TIER_MAIN | HR_TIER_OVERFLOW);
    bool blocked = sched->trainer_waits && !hr_list_empty(&sched->ready);
    if (node && (sched->chunks || starved || blocked || !hr_list_empty(&sched->to_collate)))
        alarm = fmin(alarm, node->key);
    return fmin(alarm, hr_fetching_alarm(sched));
}

hr_cause hr_sched_holdup(const hr_sched *sched) {
    const hr_group *front = hr_sched_front(sched);
    if (!front)
        return HR_CAUSE_SAMPLER;
    size_t busy = hr_role_sum(sched->busy, hr_sched_sample_duty(sched), HR_TIER_MAIN);
    if (busy >= sched->active)
        return HR_CAUSE_WORK;
    if (hr_fetching_holds_up(sched, front))
        return HR_CAUSE_FETCHING;
    if (front->stage < HR_STAGE_TO_COLLATE ||
        (front->stage < HR_STAGE_TO_ASSEMBLE && front->count &&
         front->members[0]->state == HR_TICKET_DEFERRED))
        return HR_CAUSE_SLOW_SAMPLES;
    return front->stage < HR_STAGE_TO_ASSEMBLE ? HR_CAUSE_COLLATION : HR_CAUSE_COPYING;
}

/* Workers coming and going, and what becomes of the results of their assignments. */
#include <assert.h>

#include "sched/state.h"

/* The worker that was idle last goes first: its caches are warm, and it may still be awake. */
static void make_idle(hr_sched *sched, hr_worker *worker) {
    hr_list_insert_after(&sched->idle[worker->role], &worker->idle);
}

void hr_sched_enlist(hr_sched *sched, hr_worker *worker) {
    sched->enlisted[worker->role]++;
    make_idle(sched, worker);
}

void hr_sched_withdraw(hr_sched *sched, hr_worker *worker) {
    assert(worker->assignment == HR_ASSIGNMENT_NONE);
    sched->enlisted[worker->role]--;
    hr_list_remove(&worker->idle);
}

static void stop_running(hr_sched *sched, hr_ticket *ticket) {
    assert(ticket->state == HR_TICKET_RUNNING);
    ticket->group->running--;
    sched->running--;
}

static void requeue(hr_sched *sched, hr_ticket *ticket) {
    ticket->state = HR_TICKET_WAITING;
    if (!ticket->group->dropped)
        hr_sched_enqueue(sched, ticket);
}

/* Gives up the reservation for one of the assignment's unreported samples. */
static void release_share(hr_sched *sched, hr_worker *worker) {
    uint64_t share = worker->reserved / (worker->count - worker->reported);
    worker->reserved -= share;
    sched->reserved -= share;
}

void hr_sched_recall(hr_sched *sched, hr_worker *worker, size_t keep) {
    assert(keep >= worker->reported);
    sched->chunks -= !worker->slow && worker->count > 1 && keep <= 1;
    /* Last first, so that each goes to the front of the queue. */
    while (worker->count > keep) {
        release_share(sched, worker);
        hr_ticket *ticket = worker->tickets[--worker->count];
        stop_running(sched, ticket);
        requeue(sched, ticket);
    }
}

/* From now on each batch is made by one worker. Groups that stayed open to give samples away have
 * no more reason to. */
static void keep_batches_whole(hr_sched *sched) {
    sched->settings.whole_batches = true;
    sched->settings.native = false;
    for (hr_link *link = sched->open.next, *next = NULL; link != &sched->open; link = next) {
        hr_group *group = HR_OWNER(link, hr_group, in_stage);
        next = link->next;
        if (hr_group_finished(group) == group->count)
            hr_sched_seal_now(sched, group);
    }
}

void hr_sched_sample_done(hr_sched *sched, hr_worker *worker, hr_outcome outcome, uint64_t bytes) {
    assert(worker->reported < worker->count);
    release_share(sched, worker);
    hr_ticket *ticket = worker->tickets[worker->reported++];
    stop_running(sched, ticket);
    if (outcome == HR_OUTCOME_DECLINED) {
        ticket->needs_process = true;
        requeue(sched, ticket);
        return;
    }
    ticket->state = outcome == HR_OUTCOME_DONE     ? HR_TICKET_STORED
                    : outcome == HR_OUTCOME_FAILED ? HR_TICKET_FAILED
                                                   : HR_TICKET_DEFERRED;
    hr_sched_hold(sched, &ticket->bytes, bytes);
    if (outcome != HR_OUTCOME_IMMOBILE)
        hr_fetching_hold(sched, ticket, 0);
    if (outcome == HR_OUTCOME_DONE)
        hr_sched_expect(&sched->sample_bytes, bytes);
    if (ticket->group->dropped)
        return;
    if (outcome == HR_OUTCOME_FAILED && sched->settings.tolerant) {
        hr_sched_add_failure(sched, ticket);
        return;
    }
    sched->open_finished++;
    hr_sched_seal(sched, ticket->group);
    if (outcome == HR_OUTCOME_IMMOBILE && !sched->settings.whole_batches)
        keep_batches_whole(sched);
}

static void expect_time(double *estimate, double seconds) {
    *estimate += (seconds - *estimate) * (seconds > *estimate ? 0.5 : 0.125);
}

static void finish_group(hr_sched *sched, hr_worker *worker, double now, hr_outcome outcome,
                         uint64_t bytes) {
    hr_group *group = worker->group;
    if (outcome == HR_OUTCOME_DECLINED) {
        hr_sched_route(sched, group, true);
        return;
    }
    /* The result and what it was made of exist together for a moment. */
    uint64_t result = 0;
    hr_sched_hold(sched, &result, bytes);
    for (size_t index = 0; index < group->count; index++)
        hr_sched_let_go(sched, group->members[index]);
    hr_sched_hold(sched, &group->bytes, 0);
    group->bytes = result;
    if (worker->assignment == HR_ASSIGNMENT_COLLATE) {
        group->collated = true;
        hr_sched_expect(&sched->collated_bytes, bytes);
        expect_time(&sched->collate_time, now - worker->started);
        hr_sched_set_stage(sched, group, HR_STAGE_TO_ASSEMBLE);
    } else {
        sched->needs_collation = group->collated;
        hr_sched_expect(&sched->assembled_bytes, bytes);
        expect_time(&sched->assemble_time, now - worker->started);
        hr_sched_set_stage(sched, group, HR_STAGE_READY);
    }
}

void hr_sched_assignment_done(hr_sched *sched, hr_worker *worker, double now, hr_outcome outcome,
                              uint64_t bytes) {
    assert(worker->assignment != HR_ASSIGNMENT_NONE);
    if (worker->assignment == HR_ASSIGNMENT_SAMPLES) {
        hr_sched_recall(sched, worker, worker->reported);
        sched->chunks -= !worker->slow && worker->count > 1;
    } else {
        finish_group(sched, worker, now, outcome, bytes);
    }
    hr_heap_remove(&sched->overruns, &worker->overrun);
    sched->busy[worker->role]--;
    sched->slow_busy[worker->role] -= worker->slow;
    sched->reserved -= worker->reserved;
    worker->assignment = HR_ASSIGNMENT_NONE;
    worker->group = NULL;
    worker->slow = false;
    worker->reserved = 0;
    worker->count = worker->reported = 0;
    make_idle(sched, worker);
    if (hr_roles[worker->role].tier == HR_TIER_TRANSIENT)
        hr_sched_withdraw(sched, worker);
}

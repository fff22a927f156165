/* An epoch: handing out assignments, and the trainer's wait for each batch. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "loader/runtime.h"
#include "sched/roles.h"

static bool has_chores(const hr_loader *loader) {
    return loader->lost || hr_sched_next_failure(loader->sched) ||
           hr_vacant_slot(loader) != HR_NO_SLOT;
}

/* Whether hr_loader_take has anything to do but sleep. */
static bool trainer_is_needed(const hr_loader *loader) {
    return loader->trainer.assignment != HR_ASSIGNMENT_NONE ||
           hr_sched_deliverable(loader->sched) || has_chores(loader);
}

static void start_assignments(hr_loader *loader, double now) {
    hr_worker *worker = NULL;
    while ((worker = hr_sched_overrun(loader->sched, now)))
        if (hr_roles[worker->role].grain > 0) /* it takes chunks */
            hr_process_cut_short(loader, HR_OWNER(worker, hr_process, worker));
    while (!loader->failure.status && (worker = hr_sched_assign(loader->sched, now))) {
        if (worker->role == HR_ROLE_THREAD)
            pthread_cond_signal(&HR_OWNER(worker, hr_pool_thread, worker)->wake);
        else if (worker->role != HR_ROLE_TRAINER)
            hr_process_start_assignment(loader, HR_OWNER(worker, hr_process, worker));
    }
}

static void follow_holdup(hr_loader *loader, double now) {
    if (loader->asked_at == 0)
        return;
    loader->held_up[loader->holdup] += now - fmax(loader->holdup_since, loader->asked_at);
    loader->holdup = hr_sched_holdup(loader->sched);
    loader->holdup_since = now;
}

/* Only now is it known whether the samples that were waited for were slow ones. */
static void note_wait(hr_loader *loader, bool has_slow_sample, double now) {
    follow_holdup(loader, now);
    double start = loader->asked_at;
    for (hr_cause cause = 0; cause < HR_CAUSE_COUNT; cause++) {
        hr_cause blamed =
            cause == HR_CAUSE_SLOW_SAMPLES && !has_slow_sample ? HR_CAUSE_WORK : cause;
        hr_journal_wait(loader->history->journal, loader->delivered ? blamed : HR_CAUSE_EPOCH_START,
                        start, loader->held_up[cause]);
        start += loader->held_up[cause];
        loader->held_up[cause] = 0;
    }
}

void hr_note_assignment(hr_loader *loader, const hr_worker *worker, double now) {
    hr_event event = {.start = worker->started, .seconds = now - worker->started};
    bool makes_samples = worker->assignment == HR_ASSIGNMENT_SAMPLES;
    event.count = (uint32_t)(makes_samples ? worker->count : worker->group->count);
    event.kind = makes_samples                                 ? HR_DOING_SAMPLES
                 : worker->assignment == HR_ASSIGNMENT_COLLATE ? HR_DOING_COLLATION
                                                               : HR_DOING_ASSEMBLY;
    event.key = worker->first_key;
    if (worker->role == HR_ROLE_THREAD)
        event.lane = (int16_t)(loader->threads - HR_OWNER(worker, hr_pool_thread, worker) - 1);
    else if (worker->role != HR_ROLE_TRAINER)
        event.lane = (int16_t)(HR_OWNER(worker, hr_process, worker) - loader->processes + 1);
    if (event.lane)
        hr_journal_note(loader->history->journal, event);
}

hr_history *hr_loader_history(const hr_loader *loader) {
    return loader->history;
}

void hr_pump(hr_loader *loader) {
    hr_group *dropped = NULL;
    while ((dropped = hr_sched_collect(loader->sched))) {
        hr_batch_release_records(hr_batch_of(dropped), &loader->arena);
        hr_batch_release(hr_batch_of(dropped));
    }
    if (loader->stopping || loader->failure.status)
        return;
    hr_allowance_update(loader);
    /* A pool that cannot grow makes do, and tries again later. */
    if (loader->sizes_itself)
        (void)hr_pool_grow(loader, NULL);
    double now = hr_now();
    start_assignments(loader, now);
    hr_fetcher_pump(loader, now);
    follow_holdup(loader, now);
    if (!hr_list_empty(&loader->outbox) || hr_sched_alarm(loader->sched) < loader->dispatcher_alarm)
        hr_dispatcher_ring(loader);
    if (loader->trainer_asleep && trainer_is_needed(loader))
        pthread_cond_signal(&loader->trainer_wake);
}

void hr_loader_begin_epoch(hr_loader *loader) {
    hr_loader_begin_epoch_as(loader, loader->settings.seed, loader->epoch + 1, 0);
}

void hr_loader_begin_epoch_as(hr_loader *loader, uint64_t seed, uint64_t epoch, uint64_t position) {
    hr_lock(loader);
    hr_sched_begin_epoch(loader->sched);
    for (size_t slot = 0; slot < loader->slots; slot++)
        hr_process_cut_short(loader, &loader->processes[slot]);
    hr_keytable_clear(&loader->repeats);
    loader->seed = seed;
    loader->epoch = epoch;
    loader->positions = position;
    loader->guessed_positions = loader->submitted = loader->delivered = 0;
    loader->last_delivery = hr_now();
    loader->asked_at = 0;
    memset(loader->held_up, 0, sizeof loader->held_up);
    loader->history->stats.epochs++;
    hr_pump(loader);
    hr_unlock(loader);
}

static void count_delivery(hr_loader *loader, const hr_group *group) {
    hr_stats *stats = &loader->history->stats;
    double now = hr_now();
    uint64_t samples = loader->bound ? hr_batch_of(group)->samples : group->count;
    stats->batches += samples || !loader->bound; /* the end of a stream is no batch */
    stats->samples += samples;
    stats->elapsed += now - loader->last_delivery;
    stats->waited += now - loader->asked_at;
    stats->waited_for_first += loader->delivered ? 0 : now - loader->asked_at;
    uint64_t peak = hr_sched_describe(loader->sched).peak_bytes;
    stats->peak_bytes = peak > stats->peak_bytes ? peak : stats->peak_bytes;
    uint64_t slow_before = stats->slow_samples;
    for (size_t index = 0; index < group->count; index++) {
        int64_t delay = (int64_t)(group->turn - group->members[index]->origin);
        bool slow = hr_item_of(group->members[index])->seconds > loader->history->costs.slow_above;
        loader->moved += delay != 0;
        stats->moved_samples += delay != 0;
        stats->total_shift += (uint64_t)llabs(delay);
        stats->slow_samples += slow;
        stats->slow_delay += slow ? delay : 0;
        if (delay > (int64_t)stats->longest_delay)
            stats->longest_delay = (uint64_t)delay;
    }
    note_wait(loader, stats->slow_samples > slow_before, now);
    loader->delivered++;
    loader->last_delivery = now;
    loader->asked_at = 0;
}

/* Sleeps until there is news, and meanwhile assembles a batch if asked to. */
static void wait_and_help(hr_loader *loader, double deadline) {
    hr_worker *trainer = &loader->trainer;
    hr_sched_enlist(loader->sched, trainer);
    hr_pump(loader);
    loader->trainer_asleep = true;
    if (!trainer_is_needed(loader) && !loader->failure.status)
        hr_condition_wait(&loader->trainer_wake, &loader->history->lock, deadline);
    loader->trainer_asleep = false;
    if (trainer->assignment == HR_ASSIGNMENT_NONE)
        hr_sched_withdraw(loader->sched, trainer);
    else
        hr_run_assembly(loader, trainer);
}

static hr_status take(hr_loader *loader, double deadline, hr_batch **batch) {
    for (bool waited = false; !loader->failure.status; waited = true) {
        if (hr_sched_epoch_over(loader->sched))
            return HR_END;
        double now = hr_now();
        if (loader->asked_at == 0)
            loader->asked_at = now;
        hr_group *group = hr_sched_deliver(loader->sched, now);
        if (group) {
            assert(!hr_sched_check(loader->sched));
            count_delivery(loader, group);
            *batch = hr_batch_of(group);
            return HR_OK;
        }
        if ((waited && now >= deadline) || hr_sched_empty(loader->sched) || has_chores(loader))
            return HR_AGAIN;
        wait_and_help(loader, deadline);
    }
    return loader->failure.status;
}

hr_status hr_loader_take(hr_loader *loader, double timeout, hr_batch **batch, hr_error *error) {
    *batch = NULL;
    double deadline = hr_now() + fmax(timeout, 0);
    hr_lock(loader);
    hr_status status = take(loader, deadline, batch);
    hr_pump(loader);
    if (status > HR_END && error)
        *error = loader->failure;
    hr_unlock(loader);
    return status;
}

hr_status hr_loader_next(hr_loader *loader, double timeout, hr_batch **batch, hr_error *error) {
    hr_status status = hr_loader_take(loader, timeout, batch, error);
    return status ? status : hr_batch_unless_failed(batch, error);
}

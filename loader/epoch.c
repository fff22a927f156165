/* An epoch, as the trainer sees it: keys go in and batches come out. */
#include <assert.h>
#include <math.h>

#include "loader/runtime.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15U
/* Values of a seed's last part that no repeat count reaches. */
#define COLLATE_STREAM UINT64_MAX
#define POSITION_STREAM ((uint64_t)1 << 32)

static uint64_t make_seed(const hr_loader *loader, uint64_t subject, uint64_t stream) {
    const uint64_t parts[] = {loader->seed, loader->settings.rank, loader->epoch, subject, stream};
    uint64_t seed = 0;
    for (size_t index = 0; index < sizeof parts / sizeof parts[0]; index++)
        seed = hr_scramble(seed + GOLDEN_RATIO + hr_scramble(parts[index]));
    return seed;
}

uint64_t hr_loader_collate_seed(const hr_loader *loader, uint64_t number) {
    return make_seed(loader, number, COLLATE_STREAM);
}

void hr_loader_draw(hr_loader *loader, hr_key *keys, size_t count) {
    for (hr_key *key = keys; key < keys + count; key++) {
        /* Where repeats cannot be counted, the position is as unique and as repeatable. */
        uint32_t *repeats = hr_keytable_slot(&loader->repeats, key->number);
        key->position = loader->positions++;
        key->seed = make_seed(loader, (uint64_t)key->number,
                              repeats ? (*repeats)++ : POSITION_STREAM + key->position);
    }
}

static bool has_chores(const hr_loader *loader) {
    return loader->lost || hr_sched_troubled(loader->sched) || hr_vacant_slot(loader) != HR_NO_SLOT;
}

/* Whether hr_loader_take has anything to do but sleep. */
static bool trainer_is_needed(const hr_loader *loader) {
    return loader->trainer.job != HR_JOB_NONE || hr_sched_deliverable(loader->sched) ||
           has_chores(loader);
}

static void start_jobs(hr_loader *loader, double now) {
    hr_worker *worker = NULL;
    while ((worker = hr_sched_overrun(loader->sched, now)))
        if (worker->role == HR_ROLE_PROCESS)
            hr_process_cut_short(loader, HR_OWNER(worker, hr_process, worker));
    while (!loader->failure.status && (worker = hr_sched_assign(loader->sched, now))) {
        if (worker->role == HR_ROLE_THREAD)
            pthread_cond_signal(&HR_OWNER(worker, hr_pool_thread, worker)->wake);
        else if (worker->role != HR_ROLE_TRAINER)
            hr_process_start_job(loader, HR_OWNER(worker, hr_process, worker));
    }
}

void hr_pump(hr_loader *loader) {
    hr_group *dropped = NULL;
    while ((dropped = hr_sched_collect(loader->sched))) {
        hr_batch_release_records(hr_batch_of(dropped), &loader->arena);
        hr_batch_release(hr_batch_of(dropped));
    }
    if (loader->stopping || loader->failure.status)
        return;
    start_jobs(loader, hr_now());
    if (!hr_list_empty(&loader->outbox) || hr_sched_alarm(loader->sched) < loader->dispatcher_alarm)
        hr_dispatcher_ring(loader);
    if (loader->trainer_asleep && trainer_is_needed(loader))
        pthread_cond_signal(&loader->trainer_wake);
}

void hr_loader_begin_epoch(hr_loader *loader) {
    hr_loader_begin_epoch_as(loader, loader->settings.seed, loader->epoch + 1);
}

void hr_loader_begin_epoch_as(hr_loader *loader, uint64_t seed, uint64_t epoch) {
    hr_lock(loader);
    hr_sched_begin_epoch(loader->sched);
    for (size_t slot = 0; slot < loader->slots; slot++)
        hr_process_cut_short(loader, &loader->processes[slot]);
    hr_keytable_clear(&loader->repeats);
    loader->seed = seed;
    loader->epoch = epoch;
    loader->positions = loader->submitted = loader->delivered = 0;
    loader->last_delivery = hr_now();
    loader->asked_at = 0;
    loader->history->stats.epochs++;
    hr_pump(loader);
    hr_unlock(loader);
}

size_t hr_loader_wanted(hr_loader *loader) {
    hr_lock(loader);
    size_t wanted = hr_sched_wanted(loader->sched);
    hr_unlock(loader);
    return wanted;
}

hr_status hr_loader_submit_keys(hr_loader *loader, const hr_submission *submission,
                                hr_error *error) {
    size_t count = submission->count;
    if (!loader->epoch || (!count && !loader->processes))
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       loader->epoch ? "a batch needs a key" : "no epoch has begun");
    hr_batch *batch = hr_batch_create(submission->keys, count);
    if (batch) {
        batch->number = submission->number;
        batch->seed = hr_loader_collate_seed(loader, submission->number);
        batch->group.firm = submission->firm;
    }
    hr_lock(loader);
    bool accepted = batch && hr_sched_submit(loader->sched, &batch->group);
    loader->submitted += accepted;
    hr_pump(loader);
    hr_unlock(loader);
    if (accepted)
        return HR_OK;
    hr_batch_release(batch);
    return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a batch of %zu keys", count);
}

hr_status hr_loader_submit(hr_loader *loader, const int64_t *keys, size_t count, hr_error *error) {
    hr_key *plain = calloc(count ? count : 1, sizeof *plain);
    if (!plain)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a batch of %zu keys", count);
    for (size_t index = 0; index < count; index++)
        plain[index].number = keys[index];
    hr_loader_draw(loader, plain, count);
    hr_status status = hr_loader_submit_keys(
        loader, &(hr_submission){plain, count, loader->submitted, false}, error);
    free(plain);
    return status;
}

void hr_loader_end_of_keys(hr_loader *loader) {
    hr_lock(loader);
    hr_sched_end_of_keys(loader->sched);
    hr_pump(loader);
    hr_unlock(loader);
}

static void count_delivery(hr_loader *loader, const hr_group *group) {
    hr_stats *stats = &loader->history->stats;
    double now = hr_now();
    stats->batches++;
    stats->samples += group->count;
    stats->elapsed += now - loader->last_delivery;
    stats->waited += now - loader->asked_at;
    stats->waited_for_first += loader->delivered ? 0 : now - loader->asked_at;
    uint64_t peak = hr_sched_describe(loader->sched).peak_bytes;
    stats->peak_bytes = peak > stats->peak_bytes ? peak : stats->peak_bytes;
    for (size_t index = 0; index < group->count; index++) {
        uint64_t origin = group->members[index]->origin;
        loader->moved += origin != loader->delivered;
        stats->moved_samples += origin != loader->delivered;
        if (origin + stats->longest_delay < loader->delivered)
            stats->longest_delay = loader->delivered - origin;
    }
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
    if (trainer->job == HR_JOB_NONE)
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
    if (!*batch || !(*batch)->failed)
        return status;
    hr_reader reader = {.data = (*batch)->value.record, .size = (*batch)->value.size};
    hr_node text;
    if (hr_read(&reader, &text) && text.kind == HR_KIND_TEXT)
        hr_error_set(error, HR_ERROR_DATA, "%.*s", (int)text.count, (const char *)text.array.data);
    else
        hr_error_set(error, HR_ERROR_DATA, "a worker process failed to make a batch");
    hr_batch_release(*batch);
    *batch = NULL;
    return HR_ERROR_DATA;
}

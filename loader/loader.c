/* A loader's life: making it, and taking it down in any state. */
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "datasets/jpeg_index.h"
#include "loader/device/machine.h"
#include "loader/runtime.h"
#include "loader/source.h"

#define SECONDS_TO_STOP 1.0
#define MEMORY_TO_GROW ((size_t)2 << 30)

hr_settings hr_settings_default(void) {
    return (hr_settings){.order = HR_ORDER_STRICT, .workers = 1, .max_delay = 64, .deepen = true};
}

void hr_loader_fail(hr_loader *loader, const hr_error *error) {
    if (!loader->failure.status)
        loader->failure = *error;
    pthread_cond_signal(&loader->trainer_wake);
}

static void close_descriptors(hr_loader *loader) {
    for (size_t slot = 0; slot < loader->slots; slot++)
        if (loader->processes[slot].socket >= 0)
            close(loader->processes[slot].socket);
    if (loader->poller >= 0)
        close(loader->poller);
    if (loader->doorbell >= 0)
        close(loader->doorbell);
    if (loader->fetcher.socket >= 0)
        close(loader->fetcher.socket);
    if (loader->fetcher.doorbell >= 0)
        close(loader->fetcher.doorbell);
}

void hr_loader_disown(hr_loader *loader) {
    hr_allowance_leave(loader);
    close_descriptors(loader);
    close(loader->arena.mapping.file);
}

/* Frees every batch that was not delivered. No thread is left, so no lock is needed. */
static void drain(hr_loader *loader) {
    hr_sched_abandon(loader->sched);
    for (size_t slot = 0; slot < loader->slots; slot++) {
        hr_worker *worker = &loader->processes[slot].worker;
        if (worker->assignment != HR_ASSIGNMENT_NONE)
            hr_sched_assignment_done(loader->sched, worker, 0, HR_OUTCOME_DECLINED, 0);
    }
    hr_pump(loader);
}

static void free_loader(hr_loader *loader) {
    if (loader->sched)
        drain(loader);
    for (size_t index = 0; index < loader->thread_count; index++) {
        hr_pool_thread *thread = &loader->threads[index];
        if (thread->local && loader->source->free_local)
            loader->source->free_local(thread->local);
        pthread_cond_destroy(&thread->wake);
    }
    if (loader->trainer_wake_made)
        pthread_cond_destroy(&loader->trainer_wake);
    close_descriptors(loader);
    hr_readahead_free(&loader->readahead);
    free(loader->fetcher.orders.data);
    hr_sched_destroy(loader->sched);
    hr_arena_free(&loader->arena);
    hr_buffer_pool_close(loader->buffers);
    hr_keytable_clear(&loader->repeats);
    hr_source_release(loader->source);
    hr_history_release(loader->history);
    free(loader->threads);
    free(loader->processes);
    free(loader);
}

void hr_loader_leave(hr_loader *loader) {
    bool last = --loader->live_threads == 0;
    bool clean_up = last && loader->orphaned;
    if (last)
        pthread_cond_signal(&loader->trainer_wake);
    hr_unlock(loader);
    if (clean_up)
        free_loader(loader);
}

static void let_go(pthread_t thread, bool finished) {
    if (finished)
        pthread_join(thread, NULL);
    else
        pthread_detach(thread);
}

void hr_loader_destroy(hr_loader *loader) {
    if (!loader)
        return;
    hr_lock(loader);
    loader->stopping = true;
    hr_allowance_leave(loader);
    for (size_t slot = 0; slot < loader->slots; slot++) {
        hr_process_cut_short(loader, &loader->processes[slot]);
        /* Unlike closing, this reaches the worker even if a child of ours holds a copy. It fails
         * only if the worker is gone. */
        if (loader->processes[slot].socket >= 0)
            (void)shutdown(loader->processes[slot].socket, SHUT_RDWR);
    }
    for (size_t index = 0; index < loader->thread_count; index++)
        pthread_cond_signal(&loader->threads[index].wake);
    hr_dispatcher_ring(loader);
    hr_fetcher_ring(&loader->fetcher);
    hr_readahead_wake(&loader->readahead);
    for (double deadline = hr_now() + SECONDS_TO_STOP; loader->live_threads && hr_now() < deadline;)
        hr_condition_wait(&loader->trainer_wake, &loader->history->lock, deadline);

    bool finished = !loader->live_threads;
    loader->orphaned = !finished;
    for (size_t index = 0; index < loader->thread_count; index++)
        let_go(loader->threads[index].id, finished);
    for (size_t index = 0; index < loader->readahead.thread_count; index++)
        let_go(loader->readahead.threads[index], finished);
    if (loader->fetcher.has_thread)
        let_go(loader->fetcher.thread, finished);
    if (loader->dispatcher_started)
        let_go(loader->dispatcher, finished);
    hr_unlock(loader);
    if (finished)
        free_loader(loader);
}

static bool has_memory_to_grow(void) {
    return hr_memory_fits(MEMORY_TO_GROW);
}

static hr_status build(hr_loader *loader, const hr_process_settings *processes, hr_error *error) {
    hr_settings *settings = &loader->settings;
    hr_status status = hr_arena_init(&loader->arena, error);
    if (status)
        return status;
    loader->arena.fits = hr_memory_fits;
    loader->bound = processes && processes->bound;
    if (!settings->memory_budget)
        hr_allowance_join(loader);
    size_t remote = processes ? processes->remote : 0;
    hr_sched_settings policy = {
        .order = settings->order,
        .workers = settings->workers,
        .remote = remote,
        .max_delay = settings->max_delay,
        .memory_budget = settings->memory_budget,
        .window = settings->window ? settings->window : 2 * settings->workers,
        .cores = processes ? processes->cores : 0,
        .time_sliced = processes && processes->time_sliced,
        .may_grow = has_memory_to_grow,
        .deepen = settings->deepen,
        .native = loader->source != NULL,
        .collate = processes && processes->collate,
        .whole_batches = processes && processes->whole_batches,
        .tolerant = processes && processes->tolerant,
        .bound = processes && processes->bound,
    };
    hr_lock(loader);
    loader->sched = hr_sched_create(&policy, &loader->history->costs);
    hr_unlock(loader);
    loader->threads = calloc(settings->workers, sizeof *loader->threads);
    loader->buffers = hr_buffer_pool_create(hr_memory_fits, processes ? processes->supplier : NULL);
    loader->trainer_wake_made = hr_condition_init(&loader->trainer_wake);
    if (processes)
        loader->processes = calloc(settings->workers + 1 + remote, sizeof *loader->processes);
    if (!loader->sched || !loader->threads || !loader->buffers || !loader->trainer_wake_made ||
        (processes && !loader->processes))
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a loader");
    for (; processes && loader->slots <= settings->workers + remote; loader->slots++) {
        hr_process *process = &loader->processes[loader->slots];
        process->worker.role = loader->slots < settings->workers    ? HR_ROLE_PROCESS
                               : loader->slots == settings->workers ? HR_ROLE_SPARE
                                                                    : HR_ROLE_REMOTE;
        process->channel.arena = &loader->arena;
        process->socket = -1;
        process->cpu_share = 1;
        hr_list_init(&process->outbox);
    }
    hr_lock(loader);
    status = hr_pool_grow(loader, error);
    if (!status)
        status = hr_dispatcher_start(loader, error);
    hr_unlock(loader);
    return status;
}

hr_status hr_loader_create_with(hr_loader **loader, hr_source *source, const hr_settings *settings,
                                const hr_process_settings *processes, hr_history *history,
                                hr_error *error) {
    *loader = NULL;
    if (settings->workers < 1 || settings->workers > HR_MAX_WORKERS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a loader has 1 to %d workers, not %zu",
                       HR_MAX_WORKERS, settings->workers);
    if (processes && processes->remote > HR_MAX_WORKERS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a loader has at most %d remote workers",
                       HR_MAX_WORKERS);
    if (settings->order > HR_ORDER_SAMPLES)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "there is no order %d", (int)settings->order);
    if (settings->collation.kind > HR_COLLATE_LISTED)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "there is no collation %d",
                       (int)settings->collation.kind);
    if (source ? processes && processes->whole_batches : !processes)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "nothing could make this loader's samples");
    hr_loader *self = calloc(1, sizeof *self);
    if (!self)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a loader");
    self->settings = *settings;
    self->history = hr_history_retain(history);
    self->source = source;
    if (source)
        atomic_fetch_add(&source->references, 1);
    if (source)
        hr_jpeg_index_open(-1, hr_default_index_size(), source->count);
    size_t share = source ? hr_own_cores("") / settings->workers : 0;
    self->sample_threads = share ? share : 1;
    if (processes) {
        self->cpus = processes->cpus;
        self->seeding = processes->seeding;
        self->native_salt = processes->native_salt;
    }
    self->may_pack =
        settings->collation.kind != HR_COLLATE_STACKED || !settings->collation.channels_last;
    self->sizes_itself = processes && processes->cores;
    self->tolerant = processes && processes->tolerant;
    self->spare_allowed = processes && processes->spare;
    self->trainer.role = HR_ROLE_TRAINER;
    self->poller = self->doorbell = self->fetcher.socket = self->fetcher.doorbell = -1;
    hr_list_init(&self->outbox);
    hr_keytable_init(&self->repeats, history->key_count);
    hr_status status = build(self, processes, error);
    if (status)
        hr_loader_destroy(self);
    else
        *loader = self;
    return status;
}

hr_status hr_loader_create(hr_loader **loader, hr_source *source, const hr_settings *settings,
                           hr_error *error) {
    *loader = NULL;
    hr_history *history = hr_history_create(source ? source->count : 0);
    if (!history)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a loader");
    hr_status status = hr_loader_create_with(loader, source, settings, NULL, history, error);
    hr_history_release(history);
    return status;
}

hr_loader_state hr_loader_describe(hr_loader *loader) {
    hr_lock(loader);
    hr_allowance_update(loader);
    hr_sched_status status = hr_sched_describe(loader->sched);
    hr_loader_state state = {.window = status.window,
                             .slow_pool = status.slow_pool,
                             .workers = hr_sched_active(loader->sched),
                             .guesses_wanted = hr_sched_guesses_wanted(loader->sched),
                             .guesses_begun = hr_sched_next_guess(loader->sched)
                                                  ? hr_sched_guesses_begun(loader->sched)
                                                  : 0,
                             .memory_budget = loader->settings.memory_budget,
                             .moved_samples = loader->moved,
                             .whole_batches = status.whole_batches,
                             .reads_ahead = loader->readahead.thread_count > 0,
                             .burst = hr_sched_burst(loader->sched),
                             .keys_can_wait = hr_sched_keys_can_wait(loader->sched),
                             .failed = loader->failure.status != HR_OK,
                             .has_lost_fetcher = loader->fetcher.was_lost,
                             .has_failure = hr_sched_next_failure(loader->sched) != NULL,
                             .vacant_slot = hr_vacant_slot(loader),
                             .lost_slot = hr_lost_slot(loader)};
    hr_unlock(loader);
    return state;
}

uint64_t hr_loader_bytes(hr_loader *loader) {
    struct stat arena;
    return hr_buffer_pool_bytes(loader->buffers) +
           (fstat(loader->arena.mapping.file, &arena) ? 0 : 512 * (uint64_t)arena.st_blocks);
}

hr_stats hr_loader_stats(hr_loader *loader) {
    hr_lock(loader);
    hr_stats stats = hr_history_stats(loader->history);
    hr_unlock(loader);
    return stats;
}

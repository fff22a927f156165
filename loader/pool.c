/* The pool of C threads, which make native samples and assemble batches. */
#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "loader/runtime.h"
#include "loader/source.h"

#define KEPT_BATCHES 6 /* those assembled ahead, and the two that a training loop holds */

static void write_problem(hr_writer *writer, const hr_error *problem) {
    hr_write_string(writer, HR_KIND_TEXT, problem->message, strlen(problem->message));
}

/* Called and left with the lock. */
static bool store_problem(hr_loader *loader, hr_item *item, const hr_error *cause) {
    hr_error problem;
    hr_error_set(&problem, HR_ERROR_DATA, "sample %" PRId64 ": %s", item->key.number,
                 cause->message);
    hr_writer writer = {0};
    write_problem(&writer, &problem);
    if (!hr_make_room(loader, &writer, &item->stored))
        return false;
    write_problem(&writer, &problem);
    return true;
}

/* Called and left without the lock. HR_END if there is no room, which has failed the loader. */
static hr_status make_and_store(hr_loader *loader, hr_pool_thread *thread, const hr_item *item,
                                hr_stored *stored, hr_error *cause) {
    hr_random random;
    hr_seeds seeds = item->key.seeds;
    hr_random_seed(&random, loader->native_salt ? seeds.fixed ^ loader->native_salt : seeds.usual);
    hr_request request = {item->key.number, &random, loader->sample_threads, {0}, loader->may_pack};
    if (item->fetched.block)
        request.fetched = (hr_bytes){item->fetched.block->data, item->fetched.span.size};
    hr_draft draft;
    hr_writer writer = {0};
    const hr_source *source = loader->source;
    assert(source); /* or no thread would be given a sample */
    hr_status status = source->make(source, &thread->local, &request, &draft, cause);
    if (status)
        return status == HR_END ? HR_ERROR_DATA : status;
    (void)hr_draft_write(&draft, &writer, NULL);
    hr_lock(loader);
    bool has_room = hr_make_room(loader, &writer, stored);
    hr_unlock(loader);
    status = has_room ? hr_draft_write(&draft, &writer, cause) : HR_END;
    if (status && has_room && source->explain)
        source->explain(source, request.key, cause);
    return status;
}

static void run_sample(hr_loader *loader, hr_pool_thread *thread) {
    hr_worker *worker = &thread->worker;
    hr_item *item = hr_item_of(worker->tickets[0]);
    hr_unlock(loader);
    hr_stored stored = {0};
    hr_error cause;
    hr_journal *journal = loader->history->journal;
    /* A busy kernel takes the core away as it gives a stamp, which must not count as a step. */
    hr_stamp started = hr_stamp_now(thread->queue_clock);
    hr_step_times_begin(journal ? &thread->step_times : NULL);
    hr_status status = make_and_store(loader, thread, item, &stored, &cause);
    hr_step_ended("write the sample");
    hr_spent spent = hr_spent_between(started, hr_stamp_now(thread->queue_clock));
    hr_lock(loader);
    hr_journal_step_times(journal, thread->step_times.list, thread->step_times.count);
    hr_note_assignment(loader, worker, started.wall + spent.wall);
    if (status)
        hr_stored_release(&loader->arena, &stored);
    else
        item->stored = stored;

    if (status && status != HR_END && status != HR_ERROR_LIMIT && loader->processes) {
        hr_sched_sample_done(loader->sched, worker, HR_OUTCOME_DECLINED, 0);
    } else if (!status || (status != HR_END && store_problem(loader, item, &cause))) {
        item->seconds = hr_history_observe(loader->history, item->key, spent);
        loader->history->stats.native_samples += !status;
        hr_stored_release(&loader->arena, &item->fetched);
        hr_sched_sample_done(loader->sched, worker, status ? HR_OUTCOME_FAILED : HR_OUTCOME_DONE,
                             item->stored.block->size);
    }
    hr_sched_assignment_done(loader->sched, worker, hr_now(), HR_OUTCOME_DONE, 0);
}

/* Addresses are taken under the lock, because a block that holds several records is shared. */
static size_t find_records(hr_batch *batch, hr_reader *readers) {
    if (batch->collated.block) {
        readers[0] = hr_stored_reader(&batch->collated);
        return 1;
    }
    for (size_t index = 0; index < batch->group.present; index++) {
        const hr_item *item = hr_item_of(batch->members[index]);
        if (item->ticket.state == HR_TICKET_FAILED) {
            batch->failed = true;
            readers[0] = hr_stored_reader(&item->stored);
            return 1;
        }
        if (item->stored.block)
            readers[index] = hr_stored_reader(&item->stored);
    }
    if (batch->group.present || !batch->group.count)
        return batch->group.present;
    /* Every sample is skipped. Zeros are a record of None. */
    static const uint8_t nothing[16];
    readers[0] = (hr_reader){.data = nothing, .size = sizeof nothing};
    return 1;
}

static hr_status describe_mismatch(hr_batch *batch) {
    hr_error problem;
    hr_error_set(&problem, HR_ERROR_DATA,
                 "the batch that starts with sample %" PRId64 " has fields of different shapes",
                 batch->members[0]->key);
    return hr_batch_fail(batch, problem.message, strlen(problem.message));
}

static void keep_buffers_for(hr_loader *loader, size_t bytes) {
    loader->largest_batch = bytes > loader->largest_batch ? bytes : loader->largest_batch;
    size_t rounded = loader->largest_batch + loader->largest_batch / 8;
    size_t wanted = KEPT_BATCHES + hr_sched_burst(loader->sched);
    size_t batches = loader->settings.memory_budget / 2 / rounded;
    batches = batches < 1 ? 1 : batches < wanted ? batches : wanted;
    hr_buffer_pool_limit(loader->buffers, batches * rounded);
}

void hr_run_assembly(hr_loader *loader, hr_worker *worker) {
    hr_batch *batch = hr_batch_of(worker->group);
    hr_status status = HR_ERROR_MEMORY;
    hr_reader *readers = calloc(batch->group.count + 1, sizeof *readers);
    if (readers) {
        size_t count = find_records(batch, readers);
        bool finished = batch->failed || batch->collated.block || count > batch->group.present;
        hr_unlock(loader);
        status = finished ? hr_detach(readers[0], loader->buffers, &batch->value)
                          : hr_collate(readers, count, loader->settings.collation, loader->buffers,
                                       &batch->value);
        if (status == HR_ERROR_DATA && finished)
            status = HR_ERROR_SYSTEM;
        else if (status == HR_ERROR_DATA && !loader->processes)
            status = describe_mismatch(batch);
        free(readers);
        hr_lock(loader);
    }
    double now = hr_now();
    loader->history->stats.collate_seconds += now - worker->started;
    if (loader->history->journal)
        loader->history->journal->effort.assembling += now - worker->started;
    hr_note_assignment(loader, worker, now);
    if (status == HR_OK) {
        hr_batch_release_records(batch, &loader->arena);
        keep_buffers_for(loader, batch->value.bytes);
    } else if (status != HR_ERROR_DATA) {
        hr_error error;
        if (status == HR_ERROR_MEMORY)
            hr_error_set(&error, status, "no memory for a batch of %zu samples and %zu bytes",
                         batch->group.count, batch->value.bytes);
        else
            hr_error_set(&error, status, "a worker has garbled a batch in shared memory");
        hr_loader_fail(loader, &error);
    }
    hr_sched_assignment_done(loader->sched, worker, now,
                             status ? HR_OUTCOME_DECLINED : HR_OUTCOME_DONE, batch->value.bytes);
}

static void *run_thread(void *argument) {
    hr_pool_thread *thread = argument;
    hr_loader *loader = thread->loader;
    hr_thread_be_patient();
    (void)sched_setaffinity(0, sizeof loader->cpus,
                            loader->cpus.sets); /* it refuses an empty set */
    thread->queue_clock = loader->source ? hr_queue_clock_open() : -1;
    hr_lock(loader);
    while (thread->worker.assignment != HR_ASSIGNMENT_NONE || !loader->stopping) {
        if (thread->worker.assignment == HR_ASSIGNMENT_NONE) {
            hr_condition_wait(&thread->wake, &loader->history->lock, INFINITY);
            continue;
        }
        if (thread->worker.assignment == HR_ASSIGNMENT_SAMPLES)
            run_sample(loader, thread);
        else
            hr_run_assembly(loader, &thread->worker);
        hr_pump(loader);
    }
    if (thread->queue_clock >= 0)
        close(thread->queue_clock);
    hr_loader_leave(loader);
    return NULL;
}

hr_status hr_pool_grow(hr_loader *loader, hr_error *error) {
    size_t count = hr_sched_workers_wanted(loader->sched, HR_ROLE_THREAD);
    while (loader->thread_count < count) {
        hr_pool_thread *thread = &loader->threads[loader->thread_count];
        thread->loader = loader;
        thread->worker.role = HR_ROLE_THREAD;
        if (!hr_condition_init(&thread->wake))
            return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot create a condition variable");
        hr_status status = hr_thread_start(&thread->id, "headrace-pool", run_thread, thread, error);
        if (status) {
            pthread_cond_destroy(&thread->wake);
            return status;
        }
        loader->thread_count++;
        loader->live_threads++;
        hr_sched_enlist(loader->sched, &thread->worker);
    }
    return HR_OK;
}

/* The jobs of worker processes: writing them down, and taking in their results. */
#include "loader/runtime.h"

static hr_ticket *const *job_tickets(const hr_worker *worker, size_t *count) {
    bool collating = worker->job == HR_JOB_COLLATE;
    *count = collating ? worker->group->count : worker->count;
    return collating ? worker->group->members : worker->tickets;
}

void hr_process_start_job(hr_loader *loader, hr_process *process) {
    const hr_worker *worker = &process->worker;
    bool collating = worker->job == HR_JOB_COLLATE;
    size_t count = 0;
    hr_ticket *const *tickets = job_tickets(worker, &count);
    size_t name_bytes = 0;
    for (size_t index = 0; index < count; index++)
        name_bytes += hr_item_of(tickets[index])->name_size;
    hr_error error;
    if (hr_channel_begin(&process->channel, collating ? HR_MESSAGE_COLLATE : HR_MESSAGE_SAMPLES,
                         count, name_bytes, worker->reserved, &error)) {
        hr_loader_fail(loader, &error);
        return;
    }
    for (size_t index = 0; index < count; index++) {
        const hr_item *item = hr_item_of(tickets[index]);
        hr_task task = {.key = item->ticket.key, .seed = item->seed, .record = item->stored.span};
        hr_channel_add(&process->channel, task, item->name, item->name_size);
    }
    if (collating)
        process->channel.outgoing.seed = hr_batch_of(worker->group)->seed;
    hr_list_append(&loader->outbox, &process->outbox);
}

void hr_process_lost(hr_loader *loader, hr_process *process, const char *cause) {
    size_t slot = (size_t)(process - loader->processes);
    if (!loader->failure.status)
        loader->lost_slot = slot;
    hr_error error;
    hr_error_set(&error, HR_ERROR_WORKER, "worker %zu %s", slot, cause);
    hr_loader_fail(loader, &error);
}

static void observe(hr_loader *loader, const hr_process *process, const hr_item *item,
                    double seconds) {
    hr_history_observe(loader->history, hr_item_key(item),
                       (hr_cost){seconds, seconds * process->cpu_share});
}

static bool collect(hr_loader *loader, hr_process *process, hr_span span, hr_stored *stored) {
    if (hr_channel_collect(&process->channel, span, stored))
        return true;
    hr_process_lost(loader, process, "wrote a result outside its space");
    return false;
}

static void collect_samples(hr_loader *loader, hr_process *process) {
    hr_worker *worker = &process->worker;
    size_t finished = hr_channel_finished(&process->channel);
    while (worker->reported < finished && worker->reported < worker->count) {
        hr_task task = process->channel.sheet->tasks[worker->reported];
        hr_item *item = hr_item_of(worker->tickets[worker->reported]);
        hr_outcome outcome = task.result == HR_RESULT_VALUE   ? HR_OUTCOME_DONE
                             : task.result == HR_RESULT_ERROR ? HR_OUTCOME_FAILED
                                                              : HR_OUTCOME_IMMOBILE;
        if (outcome != HR_OUTCOME_IMMOBILE && !collect(loader, process, task.record, &item->stored))
            return;
        observe(loader, process, item, task.seconds);
        hr_sched_sample_done(loader->sched, worker, outcome,
                             hr_arena_align(item->stored.span.size));
    }
}

void hr_process_cut_short(hr_loader *loader, hr_process *process) {
    hr_worker *worker = &process->worker;
    if (worker->job != HR_JOB_SAMPLES || !process->channel.sheet)
        return;
    size_t claimed = hr_channel_stop(&process->channel);
    collect_samples(loader, process);
    hr_sched_recall(loader->sched, worker, claimed > worker->reported ? claimed : worker->reported);
}

static bool collect_batch(hr_loader *loader, hr_process *process, const hr_message *message) {
    hr_batch *batch = hr_batch_of(process->worker.group);
    double seconds = hr_now() - process->worker.started;
    size_t finished = hr_channel_finished(&process->channel);
    for (size_t index = 0; index < finished; index++) {
        const hr_item *item = hr_item_of(batch->members[index]);
        double made_in = process->channel.sheet->tasks[index].seconds;
        if (item->ticket.state == HR_TICKET_DEFERRED) {
            observe(loader, process, item, made_in);
            seconds -= made_in;
        }
    }
    loader->history->stats.collate_seconds += seconds;
    hr_batch_release_records(batch, &loader->arena);
    batch->failed = message->result != HR_RESULT_VALUE;
    return collect(loader, process, message->space, &batch->collated);
}

static void finish_job(hr_loader *loader, hr_process *process, const hr_message *message) {
    process->cpu_share = message->cpu_share;
    if (process->worker.job == HR_JOB_SAMPLES)
        collect_samples(loader, process);
    else if (!collect_batch(loader, process, message))
        return;
    hr_channel_end(&process->channel);
    hr_sched_job_done(loader->sched, &process->worker, hr_now(), HR_OUTCOME_DONE,
                      hr_arena_align(message->space.size));
}

static void grant_more(hr_loader *loader, hr_process *process, uint64_t size) {
    if (process->worker.job == HR_JOB_SAMPLES)
        collect_samples(loader, process);
    hr_error error;
    if (hr_channel_regrant(&process->channel, size, &error))
        hr_loader_fail(loader, &error);
    else
        hr_list_append(&loader->outbox, &process->outbox);
}

void hr_process_handle(hr_loader *loader, hr_process *process, const hr_message *message) {
    bool has_job = process->channel.sheet && hr_list_empty(&process->outbox);
    if (message->type == HR_MESSAGE_READY && !process->worker.idle.next)
        hr_sched_enlist(loader->sched, &process->worker);
    else if (message->type == HR_MESSAGE_NEED && has_job)
        grant_more(loader, process, message->space.size);
    else if (message->type == HR_MESSAGE_DONE && has_job)
        finish_job(loader, process, message);
    else
        hr_process_lost(loader, process, "sent a message out of turn");
}

static hr_activity activity_of(const hr_worker *worker, const hr_channel *channel) {
    hr_activity activity = {.busy = worker->job == HR_JOB_SAMPLES || worker->job == HR_JOB_COLLATE};
    if (!activity.busy || (channel && !channel->sheet))
        return (hr_activity){0};
    activity.seconds = hr_now() - worker->started;
    size_t count = 0;
    hr_ticket *const *tickets = job_tickets(worker, &count);
    size_t index = channel ? hr_channel_finished(channel) : 0;
    activity.has_sample = index < count && index >= worker->reported &&
                          (!channel || index < hr_channel_claimed(channel));
    if (activity.has_sample) {
        activity.key = tickets[index]->key;
        activity.position = hr_item_of(tickets[index])->position;
        activity.abandoned = tickets[index]->group->dropped;
    } else {
        activity.busy = worker->job == HR_JOB_COLLATE;
    }
    return activity;
}

bool hr_loader_activity(hr_loader *loader, size_t index, hr_activity *activity) {
    hr_lock(loader);
    size_t processes = loader->process_count;
    bool exists = index < processes + loader->thread_count;
    if (index < processes)
        *activity =
            activity_of(&loader->processes[index].worker, &loader->processes[index].channel);
    else if (exists)
        *activity = activity_of(&loader->threads[index - processes].worker, NULL);
    hr_unlock(loader);
    return exists;
}

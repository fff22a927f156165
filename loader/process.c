/* The assignments of worker processes: writing them down, and taking in their results. */
#include "loader/runtime.h"

static hr_ticket *const *assignment_tickets(const hr_worker *worker, size_t *count) {
    bool collating = worker->assignment == HR_ASSIGNMENT_COLLATE;
    *count = collating ? worker->group->present : worker->count;
    return collating ? worker->group->members : worker->tickets;
}

void hr_process_start_assignment(hr_loader *loader, hr_process *process) {
    const hr_worker *worker = &process->worker;
    bool collating = worker->assignment == HR_ASSIGNMENT_COLLATE;
    size_t count = 0;
    hr_ticket *const *tickets = assignment_tickets(worker, &count);
    size_t name_bytes = 0;
    for (size_t index = 0; index < count; index++)
        name_bytes += hr_item_of(tickets[index])->key.name_size;
    hr_error error;
    if (hr_channel_begin(&process->channel, collating ? HR_MESSAGE_COLLATE : HR_MESSAGE_SAMPLES,
                         count, name_bytes, worker->reserved, &error)) {
        hr_loader_fail(loader, &error);
        return;
    }
    for (size_t index = 0; index < count; index++) {
        const hr_item *item = hr_item_of(tickets[index]);
        hr_task task = {.key = item->key.number,
                        .seed = item->key.seeds.usual,
                        .fixed_seed = item->key.seeds.fixed,
                        .record = item->stored.span,
                        .fetched = item->fetched.span};
        hr_channel_add(&process->channel, task, item->key.name, item->key.name_size);
    }
    process->channel.outgoing.seconds = worker->overrun.key - worker->started;
    if (collating) {
        process->channel.outgoing.seed = hr_batch_of(worker->group)->seeds.usual;
        process->channel.outgoing.fixed_seed = hr_batch_of(worker->group)->seeds.fixed;
        process->channel.outgoing.probe = hr_batch_of(worker->group)->probe;
    }
    hr_list_append(&loader->outbox, &process->outbox);
}

hr_ticket *hr_process_current(const hr_process *process) {
    if (!process->channel.sheet)
        return NULL;
    size_t count = 0;
    hr_ticket *const *tickets = assignment_tickets(&process->worker, &count);
    size_t index = hr_channel_finished(&process->channel);
    bool inside = index < count && index >= process->worker.reported &&
                  hr_channel_claimed(&process->channel) == index + 1;
    return inside ? tickets[index] : NULL;
}

void hr_process_fail_member(hr_loader *loader, hr_ticket *ticket, hr_stored problem) {
    hr_item *item = hr_item_of(ticket);
    hr_stored_release(&loader->arena, &item->stored);
    item->stored = problem;
    hr_sched_member_failed(loader->sched, ticket, hr_arena_align(problem.span.size));
}

static void observe(hr_loader *loader, const hr_process *process, hr_item *item, double seconds) {
    item->seconds = hr_history_observe(loader->history, item->key,
                                       (hr_spent){seconds, seconds * process->cpu_share,
                                                  seconds * process->queued_share,
                                                  seconds * process->stolen_share});
}

static bool collect(hr_loader *loader, hr_process *process, hr_span span, hr_stored *stored) {
    if (hr_channel_collect(&process->channel, span, stored))
        return true;
    hr_process_mark_dead(loader, process);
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
        if (outcome != HR_OUTCOME_IMMOBILE)
            hr_stored_release(&loader->arena, &item->fetched);
        hr_sched_sample_done(loader->sched, worker, outcome,
                             hr_arena_align(item->stored.span.size));
    }
}

void hr_process_cut_short(hr_loader *loader, hr_process *process) {
    hr_worker *worker = &process->worker;
    if (worker->assignment != HR_ASSIGNMENT_SAMPLES || !process->channel.sheet)
        return;
    size_t claimed = hr_channel_stop(&process->channel);
    collect_samples(loader, process);
    hr_sched_recall(loader->sched, worker, claimed > worker->reported ? claimed : worker->reported);
}

static void observe_collation(hr_loader *loader, const hr_process *process) {
    const hr_group *group = process->worker.group;
    double seconds = hr_now() - process->worker.started;
    size_t finished = hr_channel_finished(&process->channel);
    for (size_t index = 0; index < finished; index++) {
        hr_item *item = hr_item_of(group->members[index]);
        double made_in = process->channel.sheet->tasks[index].seconds;
        if (item->ticket.state == HR_TICKET_DEFERRED) {
            observe(loader, process, item, made_in);
            seconds -= made_in;
        }
    }
    loader->history->stats.collate_seconds += seconds;
}

static hr_outcome collect_batch(hr_loader *loader, hr_process *process, const hr_message *message) {
    hr_batch *batch = hr_batch_of(process->worker.group);
    hr_stored result;
    if (message->result == HR_RESULT_RETRY || !collect(loader, process, message->space, &result)) {
        batch->probe = true;
        return HR_OUTCOME_DECLINED;
    }
    hr_ticket *culprit = message->result != HR_RESULT_VALUE ? hr_process_current(process) : NULL;
    if (culprit && loader->tolerant) {
        hr_process_fail_member(loader, culprit, result);
        return HR_OUTCOME_DECLINED;
    }
    observe_collation(loader, process);
    hr_batch_release_records(batch, &loader->arena);
    batch->failed = message->result != HR_RESULT_VALUE;
    batch->collated = result;
    batch->samples = message->samples;
    batch->group.unseen = loader->bound && !message->samples;
    return HR_OUTCOME_DONE;
}

static void note_in_journal(hr_loader *loader, const hr_worker *worker, const hr_message *message) {
    hr_journal *journal = loader->history->journal;
    double now = hr_now();
    bool collating = worker->assignment == HR_ASSIGNMENT_COLLATE;
    hr_journal_step_times(journal, message->step_times, HR_STEP_TIMES_IN_MESSAGE);
    hr_journal_images(journal, message->images, HR_STEP_TIMES_IN_MESSAGE);
    hr_note_assignment(loader, worker, now);
    if (!journal)
        return;
    journal->effort.writing[collating] += message->writing_share * message->seconds;
    double awake = message->cpu_share + message->queued_share + message->stolen_share;
    if (collating && awake < 1)
        journal->effort.collating_asleep += (1 - awake) * message->seconds;
}

static void finish_assignment(hr_loader *loader, hr_process *process, const hr_message *message) {
    hr_outcome outcome = HR_OUTCOME_DONE;
    note_in_journal(loader, &process->worker, message);
    process->cpu_share = message->cpu_share;
    process->queued_share = message->queued_share;
    process->stolen_share = message->stolen_share;
    if (process->worker.assignment == HR_ASSIGNMENT_SAMPLES)
        collect_samples(loader, process);
    else
        outcome = collect_batch(loader, process, message);
    process->stolen_share = 0;
    if (process->state == HR_PROCESS_MARKED_DEAD)
        return;
    process->strikes = 0;
    hr_channel_end(&process->channel);
    hr_sched_assignment_done(loader->sched, &process->worker, hr_now(), outcome,
                             hr_arena_align(message->space.size));
}

static void grant_more(hr_loader *loader, hr_process *process, uint64_t size) {
    if (process->worker.assignment == HR_ASSIGNMENT_SAMPLES)
        collect_samples(loader, process);
    if (process->state == HR_PROCESS_MARKED_DEAD)
        return;
    hr_error error;
    if (hr_channel_regrant(&process->channel, size, &error))
        hr_loader_fail(loader, &error);
    else
        hr_list_append(&loader->outbox, &process->outbox);
}

static void welcome(hr_loader *loader, hr_process *process) {
    process->state = HR_PROCESS_READY;
    process->has_started = true;
    hr_sched_enlist(loader->sched, &process->worker);
}

void hr_process_handle(hr_loader *loader, hr_process *process, const hr_message *message) {
    bool has_assignment = process->channel.sheet && hr_list_empty(&process->outbox);
    if (message->type == HR_MESSAGE_READY && process->state == HR_PROCESS_STARTING)
        welcome(loader, process);
    else if (message->type == HR_MESSAGE_NEED && has_assignment)
        grant_more(loader, process, message->space.size);
    else if (message->type == HR_MESSAGE_DONE && has_assignment)
        finish_assignment(loader, process, message);
    else
        hr_process_mark_dead(loader, process);
}

static hr_activity activity_of(const hr_worker *worker, const hr_ticket *ticket) {
    if (!ticket && worker->assignment != HR_ASSIGNMENT_COLLATE)
        return (hr_activity){0};
    hr_activity activity = {.busy = true, .seconds = hr_now() - worker->started};
    activity.collating = !ticket;
    activity.abandoned = (ticket ? ticket->group : worker->group)->dropped;
    size_t count = ticket ? 1 : worker->group->present;
    for (; activity.count < count && activity.count < HR_MEMBERS_NAMED; activity.count++) {
        const hr_item *item = hr_item_of(ticket ? ticket : worker->group->members[activity.count]);
        activity.keys[activity.count] = item->key.number;
        activity.positions[activity.count] = item->key.position;
    }
    return activity;
}

bool hr_loader_activity(hr_loader *loader, size_t index, hr_activity *activity) {
    hr_lock(loader);
    bool exists = index < loader->slots + loader->thread_count;
    if (index < loader->slots) {
        const hr_process *process = &loader->processes[index];
        *activity = activity_of(&process->worker, hr_process_current(process));
        activity->starting = process->state == HR_PROCESS_STARTING;
    } else if (exists) {
        const hr_worker *worker = &loader->threads[index - loader->slots].worker;
        *activity = activity_of(
            worker, worker->assignment == HR_ASSIGNMENT_SAMPLES ? worker->tickets[0] : NULL);
    }
    hr_unlock(loader);
    return exists;
}

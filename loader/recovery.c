/* Going on after a worker process has died, or a sample has failed. */
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loader/runtime.h"

void hr_process_mark_dead(hr_loader *loader, hr_process *process) {
    if (process->state != HR_PROCESS_STARTING && process->state != HR_PROCESS_READY)
        return;
    if (process->state == HR_PROCESS_READY && process->worker.assignment == HR_ASSIGNMENT_NONE)
        hr_sched_withdraw(loader->sched, &process->worker);
    else if (process->state == HR_PROCESS_STARTING)
        process->died_starting = true;
    process->state = HR_PROCESS_MARKED_DEAD;
    hr_list_remove(&process->outbox);
    /* The dispatcher now reads the end. This fails only if it would anyway. */
    (void)shutdown(process->socket, SHUT_RDWR);
}

void hr_process_lose(hr_loader *loader, hr_process *process) {
    hr_process_mark_dead(loader, process);
    hr_process_cut_short(loader, process);
    int socket = process->socket;
    process->socket = -1; /* first, or a child forked meanwhile would close a stranger's file */
    if (epoll_ctl(loader->poller, EPOLL_CTL_DEL, socket, NULL)) {
        hr_error error;
        hr_error_set(&error, HR_ERROR_SYSTEM, "cannot let go of a dead worker: %m");
        hr_loader_fail(loader, &error);
    }
    close(socket);
    process->state = HR_PROCESS_LOST;
    loader->lost++;
}

void hr_loader_declare_dead(hr_loader *loader, size_t slot) {
    hr_lock(loader);
    /* What it said before it died is still read. */
    if (slot < loader->slots && loader->processes[slot].socket >= 0)
        (void)shutdown(loader->processes[slot].socket, SHUT_RDWR);
    hr_unlock(loader);
}

static size_t first_slot(const hr_loader *loader, size_t from, hr_process_state state) {
    while (from < loader->slots && loader->processes[from].state != state)
        from++;
    return from < loader->slots ? from : HR_NO_SLOT;
}

size_t hr_lost_slot(const hr_loader *loader) {
    return loader->lost ? first_slot(loader, 0, HR_PROCESS_LOST) : HR_NO_SLOT;
}

static bool lacks(const hr_loader *loader, hr_role role) {
    return loader->attached[role] < hr_sched_workers_wanted(loader->sched, role);
}

size_t hr_vacant_slot(const hr_loader *loader) {
    if (!loader->slots)
        return HR_NO_SLOT;
    if (lacks(loader, HR_ROLE_PROCESS))
        return first_slot(loader, 0, HR_PROCESS_VACANT);
    if (loader->spare_allowed && lacks(loader, HR_ROLE_SPARE))
        return loader->settings.workers;
    if (lacks(loader, HR_ROLE_REMOTE))
        return first_slot(loader, loader->settings.workers + 1, HR_PROCESS_VACANT);
    return HR_NO_SLOT;
}

static bool store_text(hr_loader *loader, const char *text, hr_stored *stored) {
    hr_writer writer = {0};
    hr_write_string(&writer, HR_KIND_TEXT, text, strlen(text));
    if (!hr_make_room(loader, &writer, stored))
        return false;
    hr_write_string(&writer, HR_KIND_TEXT, text, strlen(text));
    return true;
}

/* Lays the death to the sample in hand, or else to the batch. Returns how the assignment ends. */
static hr_outcome blame(hr_loader *loader, hr_process *process, const char *cause, bool outside) {
    hr_worker *worker = &process->worker;
    hr_stored problem;
    if (worker->assignment == HR_ASSIGNMENT_SAMPLES) {
        hr_ticket *ticket =
            worker->reported < worker->count ? worker->tickets[worker->reported] : NULL;
        if (ticket && hr_channel_claimed(&process->channel) > worker->reported &&
            hr_strike(&ticket->strikes, outside) && store_text(loader, cause, &problem)) {
            hr_item_of(ticket)->stored = problem;
            hr_sched_sample_done(loader->sched, worker, HR_OUTCOME_FAILED, problem.block->size);
        }
        return HR_OUTCOME_DONE;
    }
    hr_batch *batch = hr_batch_of(worker->group);
    hr_ticket *ticket = hr_process_current(process);
    /* One kill, or two, may well be chance. */
    batch->probe |= !outside || batch->group.strikes > 1;
    if (!hr_strike(ticket ? &ticket->strikes : &batch->group.strikes, outside) ||
        !store_text(loader, cause, &problem))
        return HR_OUTCOME_DECLINED;
    if (ticket) {
        hr_process_fail_member(loader, ticket, problem);
        return HR_OUTCOME_DECLINED;
    }
    hr_batch_release_records(batch, &loader->arena);
    batch->collated = problem;
    batch->failed = true;
    return HR_OUTCOME_DONE;
}

/* Returns whether the process had begun its assignment. */
static bool end_assignment(hr_loader *loader, hr_process *process, const char *cause,
                           bool outside) {
    hr_process_cut_short(loader, process);
    bool begun = process->channel.sheet && hr_channel_claimed(&process->channel);
    hr_outcome outcome = begun ? blame(loader, process, cause, outside) : HR_OUTCOME_DECLINED;
    hr_channel_end(&process->channel);
    hr_sched_assignment_done(loader->sched, &process->worker, hr_now(), outcome, 0);
    hr_sched_withdraw(loader->sched, &process->worker);
    return begun;
}

void hr_loader_reap(hr_loader *loader, size_t slot, const char *cause, bool from_outside) {
    hr_lock(loader);
    hr_process *process = slot < loader->slots ? &loader->processes[slot] : NULL;
    if (process && process->state == HR_PROCESS_LOST) {
        bool useless = process->died_starting;
        if (process->worker.assignment != HR_ASSIGNMENT_NONE)
            useless = !end_assignment(loader, process, cause, from_outside);
        if (!useless)
            process->strikes = 0;
        /* A program that cannot start even once will not do better the second time. */
        else if (hr_strike(&process->strikes, from_outside) ||
                 !(process->has_started || from_outside)) {
            hr_error error;
            hr_error_set(&error, HR_ERROR_WORKER, "%s, before it did any work", cause);
            hr_loader_fail(loader, &error);
        }
        process->state = HR_PROCESS_VACANT;
        process->died_starting = false;
        loader->lost--;
        loader->attached[process->worker.role]--;
        loader->history->stats.replaced_workers++;
        hr_pump(loader);
    }
    hr_unlock(loader);
}

hr_status hr_loader_next_failure(hr_loader *loader, hr_key *key, hr_value *problem) {
    hr_lock(loader);
    const hr_ticket *ticket = hr_sched_next_failure(loader->sched);
    hr_status status = HR_END;
    if (ticket) {
        *key = hr_item_of(ticket)->key;
        status = hr_detach(hr_stored_reader(&hr_item_of(ticket)->stored), NULL, problem);
    }
    hr_unlock(loader);
    return status;
}

hr_status hr_loader_resolve_failure(hr_loader *loader, const hr_key *replacement) {
    hr_lock(loader);
    hr_ticket *ticket = hr_sched_next_failure(loader->sched);
    hr_status status = ticket ? HR_OK : HR_END;
    if (ticket && replacement) {
        hr_item *item = hr_item_of(ticket);
        hr_key key = *replacement;
        key.position = item->key.position;
        key.seeds = item->key.seeds;
        status = hr_item_set_key(item, key) ? HR_OK : HR_ERROR_MEMORY;
    }
    if (!status) {
        hr_stored_release(&loader->arena, &hr_item_of(ticket)->stored);
        hr_stored_release(&loader->arena, &hr_item_of(ticket)->fetched);
        hr_sched_resolve_failure(loader->sched, ticket, replacement != NULL);
        hr_pump(loader);
    }
    hr_unlock(loader);
    return status;
}

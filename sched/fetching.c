/* The stage before the workers: which ticket's bytes to ask for, and when to ask again.
 *
 * A ticket in this stage counts as waiting, but is in none of the queues that workers take from. */
#include <math.h>
#include <stdlib.h>

#include "sched/state.h"

#define BUDGET_SHARE 4 /* fetched bytes take at most one part in so many */

bool hr_sched_begin_fetching(hr_sched *sched) {
    hr_fetching *self = &sched->fetching;
    if (!self->transfers && (self->transfers = calloc(HR_MOST_TRANSFERS, sizeof(hr_transfer))))
        for (size_t slot = 0; slot < HR_MOST_TRANSFERS; slot++) {
            self->transfers[slot].slot = slot;
            hr_list_append(&self->free, &self->transfers[slot].link);
        }
    self->up_since = self->is_on ? self->up_since : INFINITY;
    self->is_on = self->transfers && hr_heap_reserve(&self->paused, sched->tickets);
    return self->is_on;
}

static void move_to(hr_link *list, hr_transfer *transfer) {
    hr_list_remove(&transfer->link);
    hr_list_append(list, &transfer->link);
}

static void release(hr_sched *sched, hr_transfer *transfer) {
    hr_fetching *self = &sched->fetching;
    self->reserved -= transfer->reserved;
    sched->reserved -= transfer->reserved;
    transfer->reserved = 0;
    transfer->is_out = false;
    move_to(&self->free, transfer);
}

/* Takes a transfer from its ticket, which is then no longer running unless it has another. */
static void detach(hr_sched *sched, hr_transfer *transfer) {
    hr_ticket *ticket = transfer->ticket;
    ticket->transfers[transfer->is_hedge] = NULL;
    transfer->ticket = NULL;
    sched->fetching.running -= !ticket->transfers[!transfer->is_hedge];
}

void hr_fetching_withdraw(hr_sched *sched, hr_ticket *ticket) {
    hr_fetching *self = &sched->fetching;
    for (size_t index = 0; index < 2; index++) {
        hr_transfer *transfer = ticket->transfers[index];
        if (transfer) {
            detach(sched, transfer);
            move_to(&self->unwanted, transfer);
        }
    }
    hr_heap_remove(&self->paused, &ticket->by_start);
    hr_list_remove(&ticket->link);
    self->tickets--;
}

void hr_fetching_admit(hr_sched *sched, hr_ticket *ticket) {
    hr_queue_insert(&sched->fetching.due, ticket);
    sched->fetching.tickets++;
}

static void pass_on(hr_sched *sched, hr_ticket *ticket) {
    hr_sched_dequeue(sched, ticket);
    ticket->is_fetched = true;
    hr_sched_enqueue(sched, ticket);
}

void hr_sched_end_fetching(hr_sched *sched) {
    hr_fetching *self = &sched->fetching;
    self->is_on = false;
    for (size_t slot = 0; self->transfers && slot < HR_MOST_TRANSFERS; slot++)
        if (self->transfers[slot].ticket)
            pass_on(sched, self->transfers[slot].ticket);
    while (self->paused.count)
        pass_on(sched, HR_OWNER(hr_heap_top(&self->paused), hr_ticket, by_start));
    while (!hr_list_empty(&self->due))
        pass_on(sched, HR_OWNER(self->due.next, hr_ticket, link));
    for (size_t slot = 0; self->transfers && slot < HR_MOST_TRANSFERS; slot++)
        release(sched, &self->transfers[slot]);
}

void hr_fetching_hold(hr_sched *sched, hr_ticket *ticket, uint64_t bytes) {
    sched->fetching.held = sched->fetching.held - ticket->fetched_bytes + bytes;
    hr_sched_hold(sched, &ticket->fetched_bytes, bytes);
}

static bool is_for_next_batch(const hr_sched *sched, const hr_ticket *ticket) {
    return ticket->home <= hr_sched_front(sched)->number || ticket->group == hr_sched_front(sched);
}

static uint64_t expected_bytes(const hr_sched *sched, const hr_ticket *ticket) {
    return ticket->needed_bytes ? ticket->needed_bytes : sched->fetching.expected_bytes;
}

/* The next batch may always be fetched, so later ones can never crowd it out. */
static bool may_start(const hr_sched *sched, const hr_ticket *ticket) {
    const hr_fetching *self = &sched->fetching;
    uint64_t bytes = expected_bytes(sched, ticket);
    /* The next epoch may never come, so no more is fetched for it than hides the latency. */
    double ahead = (double)ticket->home - (double)sched->delivered;
    if (ticket->group->guessed && ahead > 2 + hr_fetching_depth(sched))
        return false;
    return is_for_next_batch(sched, ticket) ||
           (self->knows_size && hr_sched_in_window(sched, ticket) &&
            bytes < hr_sched_sample_room(sched) &&
            self->held + self->reserved + bytes <= sched->settings.memory_budget / BUDGET_SHARE);
}

/* Hundreds may be in flight when objects suddenly get larger. Even then they fit the budget. */
static uint64_t allowance(const hr_sched *sched, const hr_ticket *ticket) {
    if (ticket->needed_bytes || is_for_next_batch(sched, ticket))
        return UINT64_MAX;
    return (BUDGET_SHARE - 1) * sched->fetching.expected_bytes +
           sched->settings.memory_budget / BUDGET_SHARE / HR_MOST_TRANSFERS;
}

static hr_transfer *start(hr_sched *sched, hr_ticket *ticket, bool is_hedge, double began) {
    hr_fetching *self = &sched->fetching;
    hr_transfer *transfer = HR_OWNER(self->free.previous, hr_transfer, link);
    hr_list_remove(&transfer->link);
    transfer->ticket = ticket;
    transfer->is_hedge = is_hedge;
    transfer->is_out = true;
    transfer->began = began;
    transfer->reserved = expected_bytes(sched, ticket);
    transfer->allowance = allowance(sched, ticket);
    self->reserved += transfer->reserved;
    sched->reserved += transfer->reserved;
    ticket->transfers[is_hedge] = transfer;
    ticket->fetch_has_begun = true;
    hr_storage_charge(&sched->costs->storage, is_hedge);
    return transfer;
}

static double hedge_time(const hr_sched *sched) {
    const hr_fetching *self = &sched->fetching;
    if (hr_list_empty(&self->alone) || hr_list_empty(&self->free))
        return INFINITY;
    return HR_OWNER(self->alone.next, hr_transfer, link)->began +
           hr_storage_hedge_age(&sched->costs->storage);
}

double hr_fetching_alarm(const hr_sched *sched) {
    const hr_heap_node *paused = hr_heap_top(&sched->fetching.paused);
    return fmin(hedge_time(sched), paused ? paused->key : INFINITY);
}

hr_transfer *hr_sched_next_transfer(hr_sched *sched, double now) {
    hr_fetching *self = &sched->fetching;
    hr_storage *storage = &sched->costs->storage;
    if (!self->is_on)
        return NULL;
    hr_transfer *transfer = HR_LIST_FIRST(&self->unwanted, hr_transfer, link);
    if (transfer) {
        hr_list_remove(&transfer->link);
        return transfer;
    }
    for (hr_heap_node *node = NULL; (node = hr_heap_top(&self->paused)) && node->key <= now;) {
        hr_heap_remove(&self->paused, node);
        hr_queue_insert(&self->due, HR_OWNER(node, hr_ticket, by_start));
    }
    if (hedge_time(sched) <= now) {
        transfer = HR_OWNER(self->alone.next, hr_transfer, link);
        hr_list_remove(&transfer->link);
        return start(sched, transfer->ticket, true, transfer->began);
    }
    hr_ticket *ticket = HR_LIST_FIRST(&self->due, hr_ticket, link);
    if (!ticket || hr_list_empty(&self->free) || !may_start(sched, ticket))
        return NULL;
    if (self->running >= hr_storage_limit(storage)) {
        self->full_at = now;
        return NULL;
    }
    hr_list_remove(&ticket->link);
    if (++self->running > storage->totals.most_in_flight)
        storage->totals.most_in_flight = self->running;
    storage->totals.retries += ticket->tries > 0;
    transfer = start(sched, ticket, false, now);
    hr_list_append(&self->alone, &transfer->link);
    return transfer;
}

/* Returns whether the ticket has had all its tries. */
static bool try_later(hr_sched *sched, hr_ticket *ticket, double now) {
    if (++ticket->tries == HR_MOST_TRIES)
        return true;
    hr_heap_insert(&sched->fetching.paused, &ticket->by_start,
                   now + hr_retry_pause(ticket->tries, ticket->position));
    return false;
}

hr_ticket *hr_sched_transfer_done(hr_sched *sched, size_t slot, double now, hr_answer answer,
                                  uint64_t bytes) {
    hr_fetching *self = &sched->fetching;
    hr_storage *storage = &sched->costs->storage;
    if (!self->is_on || slot >= HR_MOST_TRANSFERS || !self->transfers[slot].is_out)
        return NULL;
    hr_transfer *transfer = &self->transfers[slot];
    hr_ticket *ticket = transfer->ticket;
    self->up_since = fmin(self->up_since, now);
    if (answer == HR_ANSWER_OVERLOADED)
        hr_storage_overloaded(storage, transfer->began, now);
    if (ticket)
        detach(sched, transfer);
    release(sched, transfer);
    if (ticket && answer == HR_ANSWER_TOO_LARGE) {
        ticket->needed_bytes = bytes;
        hr_sched_expect(&self->expected_bytes, bytes);
        if (!ticket->transfers[!transfer->is_hedge])
            hr_queue_insert(&self->due, ticket);
        return NULL;
    }
    bool may_help = answer >= HR_ANSWER_FAULT;
    if (!ticket ||
        (may_help && (ticket->transfers[!transfer->is_hedge] || !try_later(sched, ticket, now))))
        return NULL;
    if (answer == HR_ANSWER_FETCHED && transfer->began >= self->up_since)
        hr_storage_observe(storage, now - transfer->began, self->full_at >= transfer->began);
    storage->totals.local += answer == HR_ANSWER_LOCAL;
    storage->totals.failures += answer >= HR_ANSWER_REFUSED;
    if (answer < HR_ANSWER_REFUSED)
        hr_sched_expect(&self->expected_bytes, bytes);
    self->knows_size = true;
    hr_fetching_hold(sched, ticket, bytes);
    pass_on(sched, ticket);
    return ticket;
}

bool hr_fetching_holds_up(const hr_sched *sched, const hr_group *group) {
    for (size_t index = 0; sched->fetching.tickets && index < group->count; index++)
        if (group->members[index]->state == HR_TICKET_WAITING && !group->members[index]->is_fetched)
            return true;
    return false;
}

double hr_fetching_depth(const hr_sched *sched) {
    if (!sched->fetching.is_on)
        return 0;
    double making = sched->costs->mean * (double)sched->batch_size / (double)hr_sched_makers(sched);
    double pace = fmax(making, sched->mean_step);
    return pace > 0 ? hr_storage_lead(&sched->costs->storage) / pace : 0;
}

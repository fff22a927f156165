/* Samples that fail, and work that kills its worker. */
#include <assert.h>

#include "sched/state.h"

/* Three crashes, or ten kills, which may be the OOM killer's answer to this very sample. */
#define STRIKE_LIMIT 10
#define STRIKES_FOR_CRASH 4

bool hr_strike(uint8_t *strikes, bool from_outside) {
    if (*strikes < STRIKE_LIMIT)
        *strikes = (uint8_t)(*strikes + (from_outside ? 1 : STRIKES_FOR_CRASH));
    return *strikes >= STRIKE_LIMIT;
}

void hr_sched_add_failure(hr_sched *sched, hr_ticket *ticket) {
    ticket->state = HR_TICKET_FAILURE_PENDING;
    ticket->group->running++;
    sched->running++;
    hr_list_append(&sched->pending_failures, &ticket->link);
}

void hr_sched_remove_failure(hr_sched *sched, hr_ticket *ticket, hr_ticket_state state) {
    assert(ticket->state == HR_TICKET_FAILURE_PENDING);
    ticket->state = state;
    ticket->strikes = 0;
    ticket->group->running--;
    sched->running--;
    hr_list_remove(&ticket->link);
    hr_sched_let_go(sched, ticket);
}

void hr_sched_member_failed(hr_sched *sched, hr_ticket *ticket, uint64_t bytes) {
    assert(ticket->group->stage == HR_STAGE_COLLATING);
    hr_sched_hold(sched, &ticket->bytes, bytes);
    if (sched->settings.tolerant && !ticket->group->dropped)
        hr_sched_add_failure(sched, ticket);
    else
        ticket->state = HR_TICKET_FAILED;
}

hr_ticket *hr_sched_next_failure(const hr_sched *sched) {
    HR_LIST_EACH (link, &sched->pending_failures) {
        hr_ticket *ticket = HR_OWNER(link, hr_ticket, link);
        if (!ticket->group->guessed)
            return ticket;
    }
    return NULL;
}

void hr_sched_resolve_failure(hr_sched *sched, hr_ticket *ticket, bool again) {
    hr_group *group = ticket->group;
    hr_sched_remove_failure(sched, ticket, again ? HR_TICKET_DEFERRED : HR_TICKET_SKIPPED);
    if (group->stage == HR_STAGE_PARKED) {
        hr_sched_route(sched, group, true);
    } else if (again) {
        ticket->needs_process = ticket->is_fetched = false;
        ticket->tries = 0;
        ticket->needed_bytes = 0;
        hr_sched_enqueue(sched, ticket);
    } else {
        sched->open_finished++;
        hr_sched_seal(sched, group);
    }
}

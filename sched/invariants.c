/* What must hold between any two calls, as code. Debug builds of the loader check it at every
 * delivery, and the property tests after every event. */
#include "sched/state.h"

typedef struct totals {
    size_t groups, guesses, open_groups, assembled, open_finished, tickets, waiting, running;
    size_t unfetched, fetching;
    uint64_t held, fetched_bytes;
} totals;

static const char *check_group(const hr_group *group, totals *sum) {
    size_t waiting = 0;
    size_t running = 0;
    for (size_t index = 0; index < group->count; index++) {
        const hr_ticket *ticket = group->members[index];
        if (ticket->group != group)
            return "a member points at another group";
        if (ticket->origin < group->oldest)
            return "a member is older than its group's oldest";
        waiting += ticket->state == HR_TICKET_WAITING && !group->dropped;
        running += hr_ticket_running(ticket);
        sum->held += ticket->bytes + ticket->fetched_bytes;
        sum->fetched_bytes += ticket->fetched_bytes;
        sum->unfetched +=
            ticket->state == HR_TICKET_WAITING && !group->dropped && !ticket->is_fetched;
        sum->fetching += ticket->transfers[0] || ticket->transfers[1];
    }
    if (waiting != group->waiting || running != group->running)
        return "a group miscounts its members";
    if (group->stage > HR_STAGE_PARKED && waiting + running)
        return "a closed group has unfinished members";
    sum->held += group->bytes;
    sum->waiting += waiting;
    sum->running += running;
    if (!group->dropped) {
        if (sum->guesses && !group->guessed)
            return "a real group follows a guess";
        sum->groups++;
        sum->guesses += group->guessed;
        sum->tickets += group->count;
        sum->assembled += group->stage >= HR_STAGE_ASSEMBLING;
        sum->open_groups += group->stage == HR_STAGE_OPEN;
        sum->open_finished += group->stage == HR_STAGE_OPEN ? hr_group_finished(group) : 0;
    }
    return NULL;
}

/* The length of a queue of waiting tickets, or SIZE_MAX if it is out of order. */
static size_t queue_length(const hr_link *queue) {
    size_t length = 0;
    uint64_t last = 0;
    HR_LIST_EACH (link, queue) {
        const hr_ticket *ticket = HR_OWNER(link, hr_ticket, link);
        if (ticket->state != HR_TICKET_WAITING || (length++ && ticket->position <= last))
            return SIZE_MAX;
        last = ticket->position;
    }
    return length;
}

static const char *check_queues(const hr_sched *sched) {
    size_t fast = queue_length(&sched->fast);
    size_t slow = queue_length(&sched->slow);
    size_t declined = queue_length(&sched->declined);
    if (fast == SIZE_MAX || slow == SIZE_MAX || declined == SIZE_MAX)
        return "a queue is out of order";
    if (fast + slow + declined + sched->fetching.tickets != sched->waiting)
        return "a waiting ticket is in no queue";
    if (slow != sched->by_start.count || slow < sched->by_length.count ||
        (!sched->guesses && slow != sched->by_length.count))
        return "the heaps and the slow queue differ";
    size_t chunks = 0;
    for (size_t index = 0; index < sched->overruns.count; index++)
        chunks += HR_OWNER(sched->overruns.nodes[index], hr_worker, overrun)->count > 1;
    return chunks == sched->chunks ? NULL : "running chunks are miscounted";
}

const char *hr_sched_check(const hr_sched *sched) {
    totals sum = {0};
    const hr_link *lists[] = {&sched->window, &sched->dropped};
    for (size_t list = 0; list < 2; list++) {
        HR_LIST_EACH (link, lists[list]) {
            const hr_group *group = HR_OWNER(link, hr_group, in_window);
            if (!group->dropped &&
                !hr_sched_in_time(sched, group->oldest, sched->delivered + sum.groups))
                return "a sample can no longer arrive within max_delay";
            const char *fault = check_group(group, &sum);
            if (fault)
                return fault;
        }
    }
    if (sum.groups != sched->groups || sum.guesses != sched->guesses ||
        sum.open_groups != sched->open_groups || sum.assembled != sched->assembled ||
        sum.groups + sched->delivered != sched->submitted)
        return "groups are miscounted";
    if (sum.tickets != sched->tickets || sum.waiting != sched->waiting ||
        sum.running != sched->running || sum.open_finished != sched->open_finished)
        return "tickets are miscounted";
    if (sum.held != sched->held)
        return "bytes are miscounted";
    const hr_fetching *fetching = &sched->fetching;
    if (sum.unfetched != fetching->tickets || sum.fetching != fetching->running ||
        sum.fetched_bytes != fetching->held ||
        queue_length(&fetching->due) != sum.unfetched - sum.fetching - fetching->paused.count)
        return "fetches are miscounted";
    return check_queues(sched);
}

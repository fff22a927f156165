/* Work on the next epoch, before its keys are known for sure. */
#include <assert.h>

#include "sched/state.h"

bool hr_sched_guess(hr_sched *sched, hr_group *group) {
    assert(sched->keys_ended);
    group->guessed = true;
    if (!hr_sched_append(sched, group))
        return false;
    if (!sched->guesses++)
        sched->first_guess = group;
    return true;
}

hr_group *hr_sched_next_guess(const hr_sched *sched) {
    return sched->keys_ended ? NULL : sched->first_guess;
}

size_t hr_sched_guesses_begun(const hr_sched *sched) {
    size_t count = sched->guesses;
    for (const hr_link *link = sched->window.previous; count; link = link->previous, count--) {
        const hr_group *group = HR_OWNER(link, hr_group, in_window);
        bool is_fetching = group->count && group->members[0]->fetch_has_begun;
        if (group->waiting < group->count || is_fetching)
            break;
    }
    return count;
}

void hr_sched_drop_guesses(hr_sched *sched) {
    for (; sched->guesses; sched->guesses--) {
        hr_group *last = HR_OWNER(sched->window.previous, hr_group, in_window);
        sched->submitted--;
        sched->positions -= last->count;
        hr_sched_drop(sched, last);
    }
    sched->first_guess = NULL;
}

/* Takes a wrong member out of an open guess, into a group that is being dropped. */
static void expel(hr_sched *sched, hr_ticket *ticket, hr_group *to) {
    if (ticket->state == HR_TICKET_WAITING) {
        hr_sched_dequeue(sched, ticket);
    } else if (ticket->state == HR_TICKET_FAILURE_PENDING) {
        hr_sched_remove_failure(sched, ticket, HR_TICKET_SKIPPED);
    } else if (ticket->state == HR_TICKET_RUNNING) {
        ticket->group->running--;
        to->running++;
    } else {
        sched->open_finished--;
    }
    ticket->group = to;
}

void hr_sched_confirm(hr_sched *sched, hr_group *real,
                      bool (*right)(const hr_ticket *guess, const hr_ticket *real)) {
    hr_group *group = hr_sched_next_guess(sched);
    assert(group && group->count == real->count);
    sched->first_guess =
        --sched->guesses ? HR_OWNER(group->in_window.next, hr_group, in_window) : NULL;
    group->guessed = group->kept_open = false;
    group->firm = real->firm;
    for (size_t index = 0; index < group->count; index++) {
        hr_ticket *guess = group->members[index];
        hr_ticket *other = real->members[index];
        if (!right(guess, other)) {
            assert(group->stage == HR_STAGE_OPEN);
            expel(sched, guess, real);
            real->members[index] = guess;
            group->members[index] = other;
            hr_sched_admit(sched, other, group, guess->position);
            continue;
        }
        other->group = real;
        guess->origin = group->number - (uint64_t)(int64_t)other->lateness;
        if (guess->state == HR_TICKET_WAITING && guess->slow && !guess->needs_process &&
            guess->is_fetched)
            hr_heap_insert(&sched->by_length, &guess->by_length,
                           guess->by_start.key - (double)guess->position);
    }
    hr_group_find_oldest(group);
    real->dropped = true;
    hr_list_init(&real->in_stage);
    hr_list_append(&sched->dropped, &real->in_window);
    hr_sched_seal(sched, group);
}

/* Which samples make up a batch, and which batch the trainer gets next. */
#include <math.h>
#include <stdlib.h>

#include "sched/state.h"

/* A batch is closed this long before the trainer is expected, beyond the time that finishing it
 * takes: timers are coarse and a woken worker does not run at once. */
#define TRADE_MARGIN 2e-3
#define STEPS_IN_MEAN 32

static hr_link *stage_list(hr_sched *sched, hr_stage stage) {
    return stage == HR_STAGE_TO_COLLATE    ? &sched->to_collate
           : stage == HR_STAGE_TO_ASSEMBLE ? &sched->to_assemble
           : stage == HR_STAGE_READY       ? &sched->ready
                                           : NULL;
}

void hr_sched_set_stage(hr_sched *sched, hr_group *group, hr_stage stage) {
    hr_stage before = group->stage;
    stage = stage == HR_STAGE_TO_ASSEMBLE && sched->supplies_only ? HR_STAGE_READY : stage;
    group->stage = stage;
    if (group->dropped)
        return;
    sched->assembled += stage >= HR_STAGE_ASSEMBLING;
    sched->assembled -= before >= HR_STAGE_ASSEMBLING;
    hr_list_remove(&group->in_stage);
    hr_link *list = stage_list(sched, stage);
    if (!list)
        return;
    hr_link *place = list->previous;
    while (place != list && HR_OWNER(place, hr_group, in_stage)->number > group->number)
        place = place->previous;
    hr_list_insert_after(place, &group->in_stage);
}

void hr_sched_route(hr_sched *sched, hr_group *group, bool collate) {
    group->present = 0;
    for (size_t index = 0; index < group->count; index++) {
        hr_ticket *ticket = group->members[index];
        if (ticket->state == HR_TICKET_SKIPPED)
            continue;
        collate |= ticket->state == HR_TICKET_DEFERRED;
        group->failed |= ticket->state == HR_TICKET_FAILED;
        group->members[index] = group->members[group->present];
        group->members[group->present++] = ticket;
    }
    collate &= !group->failed && (group->present || !group->count);
    hr_sched_set_stage(sched, group,
                       group->running ? HR_STAGE_PARKED
                       : collate      ? HR_STAGE_TO_COLLATE
                                      : HR_STAGE_TO_ASSEMBLE);
}

void hr_sched_seal_now(hr_sched *sched, hr_group *group) {
    sched->open_groups--;
    sched->open_finished -= group->count;
    hr_sched_route(sched, group, sched->settings.collate || group->made);
}

static bool complete(const hr_group *group) {
    return group && group->stage == HR_STAGE_OPEN && !group->waiting && !group->running &&
           !group->kept_open;
}

static bool trades(const hr_sched *sched) {
    return sched->settings.order == HR_ORDER_SAMPLES && !sched->settings.whole_batches;
}

void hr_sched_seal(hr_sched *sched, hr_group *changed) {
    /* Where samples may move, a complete group stays open while an earlier one may need them. */
    if (!trades(sched) && complete(changed))
        hr_sched_seal_now(sched, changed);
    while (complete(hr_sched_first(&sched->open)))
        hr_sched_seal_now(sched, hr_sched_first(&sched->open));
}

double hr_sched_trade_time(const hr_sched *sched) {
    const hr_group *group = hr_sched_first(&sched->open);
    if (!trades(sched) || !group || group->firm || group->guessed ||
        sched->open_finished < group->count)
        return INFINITY;
    if (!sched->trainer_waits && (sched->step < 0 || !hr_sched_has_delivered(sched)))
        return INFINITY;
    double step = fmax(sched->step, 0);
    double next_request = sched->trainer_waits ? sched->asked_at : sched->served_at + step;
    uint64_t before = group->number > sched->delivered ? group->number - sched->delivered : 0;
    double finishing = sched->assemble_time + (sched->needs_collation ? sched->collate_time : 0);
    return next_request + (double)before * step - finishing - TRADE_MARGIN;
}

static int by_age(const void *left, const void *right) {
    const hr_ticket *first = *(hr_ticket *const *)left;
    const hr_ticket *second = *(hr_ticket *const *)right;
    if (first->origin != second->origin)
        return first->origin > second->origin ? 1 : -1;
    return (first->position > second->position) - (first->position < second->position);
}

static void move(hr_ticket *ticket, hr_group *to) {
    if (ticket->state == HR_TICKET_WAITING) {
        ticket->group->waiting--;
        to->waiting++;
    } else if (hr_ticket_running(ticket)) {
        ticket->group->running--;
        to->running++;
    }
    ticket->group = to;
}

void hr_group_find_oldest(hr_group *group) {
    group->oldest = group->count ? UINT64_MAX : group->number;
    for (size_t index = 0; index < group->count; index++)
        if (group->members[index]->origin < group->oldest)
            group->oldest = group->members[index]->origin;
}

/* Swaps `count` of the donor's finished members for `late`, which the caller takes out of their
 * group. The finished ones are left in `late`. */
static void swap_with(hr_group *donor, hr_ticket **late, size_t count) {
    for (size_t index = 0; count; index++) {
        hr_ticket *stand_in = donor->members[index];
        if (!hr_ticket_finished(stand_in))
            continue;
        move(stand_in, (*late)->group);
        move(*late, donor);
        donor->members[index] = *late;
        *late++ = stand_in;
        count--;
    }
    hr_group_find_oldest(donor);
}

/* Pairs the late members, oldest first, with the nearest finished samples of later groups. False
 * if one of them would then be too late. Changes nothing unless `commit`. */
static bool match(hr_sched *sched, const hr_group *group, size_t count, bool commit) {
    uint64_t index = sched->delivered;
    for (const hr_link *link = sched->window.next; link != &group->in_window; link = link->next)
        index++;
    size_t matched = 0;
    for (hr_link *link = group->in_window.next; link != &sched->window; link = link->next) {
        hr_group *donor = HR_OWNER(link, hr_group, in_window);
        if (donor->guessed || !hr_sched_in_time(sched, sched->late[matched]->origin, ++index))
            return false;
        if (donor->stage != HR_STAGE_OPEN || donor->firm)
            continue;
        size_t taken = hr_group_finished(donor);
        taken = taken < count - matched ? taken : count - matched;
        if (commit && taken)
            swap_with(donor, sched->late + matched, taken);
        matched += taken;
        if (matched == count)
            return true;
    }
    return false;
}

/* Bias control. If the trainer must wait in any order, a trade gains nothing while the workers have
 * work, and would only push the samples that are known to be slow towards the epoch's end. */
static bool keeps_its_place(const hr_sched *sched, const hr_ticket *ticket) {
    return ticket->slow && hr_sched_overloaded(sched) && hr_sched_next_ticket(sched);
}

static bool fill_with_stand_ins(hr_sched *sched, hr_group *group) {
    size_t count = 0;
    for (size_t index = 0; index < group->count; index++)
        if (!hr_ticket_finished(group->members[index]))
            sched->late[count++] = group->members[index];
    for (size_t index = 0; index < count; index++)
        if (keeps_its_place(sched, sched->late[index]))
            return false;
    qsort(sched->late, count, sizeof(hr_ticket *), by_age);
    if (!match(sched, group, count, false))
        return false;
    match(sched, group, count, true);
    for (size_t index = 0, next = 0; index < group->count; index++)
        if (group->members[index]->group != group)
            group->members[index] = sched->late[next++];
    hr_group_find_oldest(group);
    return true;
}

void hr_sched_trade(hr_sched *sched, double now) {
    sched->trade_blocked = false;
    while (hr_sched_trade_time(sched) <= now) {
        if (!fill_with_stand_ins(sched, hr_sched_first(&sched->open))) {
            sched->trade_blocked = true;
            return;
        }
        hr_sched_seal(sched, NULL);
    }
}

bool hr_sched_may_go_next(const hr_sched *sched, const hr_group *group) {
    if (group->guessed)
        return false;
    if (group == hr_sched_front(sched) || sched->supplies_only)
        return true;
    if (sched->settings.order == HR_ORDER_STRICT || group->firm)
        return false;
    /* Where batches have no identity, users still expect the short one to be the last. Only a
     * batch that is stuck, and cannot trade, is reason enough to surprise them. */
    if (sched->settings.order == HR_ORDER_SAMPLES && group->count < sched->batch_size &&
        !hr_sched_front(sched)->overran)
        return false;
    uint64_t index = sched->delivered;
    for (hr_link *link = sched->window.next; link != &group->in_window; link = link->next) {
        const hr_group *passed = HR_OWNER(link, hr_group, in_window);
        bool is_sibling = sched->settings.bound && passed->maker == group->maker;
        if (passed->firm || is_sibling || !hr_sched_in_time(sched, passed->oldest, ++index))
            return false;
    }
    return true;
}

static hr_group *next_delivery(const hr_sched *sched) {
    hr_group *group = hr_sched_first(&sched->ready);
    return group && hr_sched_may_go_next(sched, group) ? group : NULL;
}

bool hr_sched_deliverable(const hr_sched *sched) {
    return next_delivery(sched) != NULL;
}

/* Leans towards the shortest recent step: a pause to validate or to save must not make the next
 * batch late. */
static void time_step(hr_sched *sched, double step) {
    hr_sched_note_step(sched, step);
    sched->steps_timed = fmin(sched->steps_timed + 1, STEPS_IN_MEAN);
    sched->mean_step += (step - sched->mean_step) / sched->steps_timed;
    if (sched->step < 0)
        sched->step = step;
    sched->step += (fmin(step, 2 * sched->step + TRADE_MARGIN) - sched->step) *
                   (step < sched->step ? 0.5 : 0.125);
}

hr_group *hr_sched_deliver(hr_sched *sched, double now) {
    if (!sched->trainer_waits) {
        if (hr_sched_has_delivered(sched) && sched->is_stepping)
            time_step(sched, now - sched->served_at);
        sched->trainer_waits = true;
        sched->asked_at = now;
    }
    hr_group *group = next_delivery(sched);
    if (!group)
        return NULL;
    hr_list_remove(&group->in_stage);
    hr_list_remove(&group->in_window);
    hr_sched_hold(sched, &group->bytes, 0);
    for (size_t index = 0; sched->supplies_only && index < group->count; index++)
        hr_sched_let_go(sched, group->members[index]);
    sched->tickets -= group->count;
    sched->groups--;
    sched->assembled--;
    group->turn = sched->delivered++;
    sched->interval.starved |= now > sched->asked_at;
    sched->trainer_waits = false;
    sched->is_stepping = !group->unseen;
    sched->served_at = now;
    return group;
}

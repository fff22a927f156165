/* The memory budget. Work starts only if its expected result fits, except for the work that the
 * next batch needs: so the budget can be passed by one batch in the making and by one surprise for
 * each worker, and can never stall an epoch. */
#include "sched/state.h"

#define ASSEMBLY_MARGIN 3.0
#define WAKING 1e-2 /* seconds for which a thread may wait for a core */

void hr_sched_set_budget(hr_sched *sched, uint64_t bytes) {
    sched->settings.memory_budget = bytes;
}

void hr_sched_hold(hr_sched *sched, uint64_t *account, uint64_t bytes) {
    sched->held = sched->held - *account + bytes;
    *account = bytes;
    if (sched->held > sched->peak)
        sched->peak = sched->held;
}

void hr_sched_let_go(hr_sched *sched, hr_ticket *ticket) {
    hr_sched_hold(sched, &ticket->bytes, 0);
    hr_fetching_hold(sched, ticket, 0);
}

/* Rises at once and sinks slowly, since a guess that is too low is the costly one. */
void hr_sched_expect(uint64_t *estimate, uint64_t bytes) {
    *estimate = bytes >= *estimate ? bytes : *estimate - (*estimate - bytes + 15) / 16;
}

/* Samples are smaller than their batch or as large, so they wait as samples until they are nearly
 * due. One batch is enough where the next can be made well within a step, even by a thread that
 * must first finish a sample. More workers finish more batches while one is assembled. */
size_t hr_sched_assemble_ahead(const hr_sched *sched) {
    double making = sched->assemble_time + (sched->settings.native ? sched->costs->p99 : 0);
    bool is_tight = sched->step >= 0 && ASSEMBLY_MARGIN * making + WAKING > sched->step;
    return (is_tight ? 2U : 1U) + sched->active / 8 + hr_sched_burst(sched);
}

static uint64_t room_below(const hr_sched *sched, uint64_t limit) {
    uint64_t used = sched->held + sched->reserved;
    return used < limit ? limit - used : 0;
}

uint64_t hr_sched_sample_room(const hr_sched *sched) {
    /* Samples leave room for the batches that will be made of them. Otherwise a full budget
     * would put off each assembly until the trainer is already waiting for it. */
    uint64_t budget = sched->settings.memory_budget;
    uint64_t batch = sched->assembled_bytes + sched->collated_bytes;
    uint64_t ahead = hr_sched_assemble_ahead(sched);
    uint64_t spared = batch && batch < budget / 2 / ahead ? batch * ahead : budget / 2;
    return room_below(sched, budget - spared);
}

bool hr_sched_may_start(const hr_sched *sched, const hr_ticket *ticket, uint64_t bytes) {
    uint64_t room = hr_sched_sample_room(sched);
    if (room && bytes <= room)
        return true;
    const hr_group *front = hr_sched_front(sched);
    if (ticket->home <= front->number)
        return true;
    /* A stand-in for a slow member of the next batch is needed as much as a member. */
    size_t slow = hr_role_sum(sched->slow_busy, HR_DUTY_SAMPLES, HR_TIER_ANY);
    return sched->settings.order == HR_ORDER_SAMPLES && front->stage == HR_STAGE_OPEN &&
           !ticket->group->guessed && !sched->settings.whole_batches &&
           sched->open_finished + sched->running < front->count + slow;
}

bool hr_sched_may_start_bound(const hr_sched *sched, const hr_group *group) {
    if (sched->collated_bytes && sched->collated_bytes <= hr_sched_sample_room(sched))
        return true;
    /* Every worker may have one batch, since some streams wait for each other as they begin. */
    for (const hr_link *link = sched->window.next; link != &group->in_window; link = link->next)
        if (HR_OWNER(link, hr_group, in_window)->maker == group->maker)
            return false;
    return true;
}

/* Whether it is the one batch that a waiting trainer could have in the place of a late one. */
static bool overtakes_next(const hr_sched *sched, const hr_group *group) {
    if (!sched->trainer_waits || sched->assembled || !hr_sched_may_go_next(sched, group))
        return false;
    if (group->stage != HR_STAGE_TO_COLLATE)
        return group->stage == HR_STAGE_TO_ASSEMBLE;
    for (const hr_link *link = sched->window.next; link != &group->in_window; link = link->next) {
        const hr_group *passed = HR_OWNER(link, hr_group, in_window);
        if (passed->stage > HR_STAGE_TO_COLLATE && !passed->overran)
            return false;
    }
    return true;
}

bool hr_sched_may_finish(const hr_sched *sched, const hr_group *group, uint64_t bytes) {
    if (group == hr_sched_front(sched) || overtakes_next(sched, group))
        return true;
    /* No batch has been measured yet: one at a time, if there is plenty of room. */
    if (!bytes)
        return !sched->assembled && sched->held <= sched->settings.memory_budget / 8;
    return bytes <= room_below(sched, sched->settings.memory_budget);
}

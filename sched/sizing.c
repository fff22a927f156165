/* How many workers there should be.
 *
 * A pool that sizes itself aims at what the trainer asks for, with some to spare, but takes no more
 * workers than can keep its cores busy. That is more than the cores for samples that wait on
 * storage. Time spent waiting for a core does not count as such, or a crowded pool would grow.
 * Waits that more workers only lengthen, as for a lock or a saturated disk, show by trial. */
#include <math.h>

#include "sched/state.h"

#define MOST_AT_FIRST 8
#define SHORTEST_INTERVAL 0.03
#define AIMED_LOAD 0.75
#define CPU_BOUND 0.85 /* the share of a sample's time, or of the cores, from which it is that */
#define OVERLAP 1.3    /* waits do not interleave perfectly */
#define FULL_QUEUE 0.5
#define TELLING_GROWTH 1.4
#define LEAST_GAIN 0.25 /* of what the added workers would bring if nothing held them back */
#define FIRST_HOLD 2.0
#define LONGEST_HOLD 300.0

size_t hr_sched_first_size(const hr_sched *sched) {
    const hr_sched_settings *settings = &sched->settings;
    if (!settings->cores)
        return settings->workers;
    size_t size = settings->cores < MOST_AT_FIRST ? settings->cores : MOST_AT_FIRST;
    size = sched->costs->workers ? sched->costs->workers : size;
    return size < settings->workers ? size : settings->workers;
}

static double aim(const hr_sched *sched, hr_cost spent, double samples, double seconds) {
    double active = (double)sched->active;
    double cores = (double)sched->settings.cores;
    double own_time = fmax(spent.wall - spent.queued, spent.cpu);
    double useful =
        spent.cpu > CPU_BOUND * own_time ? cores : ceil(OVERLAP * cores * own_time / spent.cpu);
    /* This holds it back where the wait for a core cannot be measured. */
    if (spent.cpu > CPU_BOUND * cores * seconds)
        useful = fmin(useful, fmax(active, cores));
    double batch_time = own_time / samples * (double)sched->batch_size + sched->collate_time;
    double asked =
        sched->mean_step > 0 ? ceil(batch_time / sched->mean_step / AIMED_LOAD) : INFINITY;

    bool all_busy = spent.wall > AIMED_LOAD * active * seconds || sched->waiting;
    bool full = (double)hr_sched_in_hand(sched) >= FULL_QUEUE * (double)sched->tickets;
    if (sched->interval.starved && all_busy && !full)
        asked = fmax(asked, active + 1);
    if (!all_busy)
        asked = fmin(asked, active);
    if (!full || sched->interval.starved)
        asked = fmax(asked, active);
    return fmin(fmax(fmin(asked, useful), ceil(0.75 * active) - 1), fmax(2 * active, cores));
}

static size_t on_trial(hr_sched *sched, size_t size, double busy, double rate, double now) {
    hr_trial *trial = &sched->trial;
    if (trial->active && busy > TELLING_GROWTH * trial->busy) {
        if (rate / trial->rate - 1 < LEAST_GAIN * (busy / trial->busy - 1)) {
            trial->ceiling = trial->active;
            trial->hold = fmin(fmax(2 * trial->hold, FIRST_HOLD), LONGEST_HOLD);
            trial->until = now + trial->hold;
        }
        trial->active = 0;
    }
    if (now < trial->until && size > trial->ceiling)
        size = trial->ceiling;
    if (size < sched->active)
        trial->active = 0;
    if (size > sched->active && !trial->active) {
        trial->active = sched->active;
        trial->busy = busy;
        trial->rate = rate;
    }
    return size;
}

/* Starting a process takes as much CPU as many samples do. Until all are up, the pool looks short
 * of workers, and its growth useless. */
static bool is_starting(const hr_sched *sched) {
    return !sched->settings.native &&
           hr_role_sum(sched->enlisted, HR_DUTY_OTHER_SAMPLES, HR_TIER_MAIN) < sched->active;
}

void hr_sched_size_pool(hr_sched *sched, double now) {
    hr_interval *interval = &sched->interval;
    hr_costs *costs = sched->costs;
    uint64_t samples = costs->observed - interval->observed;
    double seconds = now - interval->started;
    if (!sched->settings.cores)
        return;
    bool counts = interval->started > 0 && !interval->starting;
    if (counts ? seconds < SHORTEST_INTERVAL || samples < 2 * sched->active : is_starting(sched))
        return;
    if (counts && sched->batch_size) {
        hr_cost spent = {costs->total.wall - interval->total.wall,
                         costs->total.cpu - interval->total.cpu,
                         costs->total.queued - interval->total.queued};
        interval->starved |= sched->trainer_waits && !hr_sched_empty(sched);
        size_t size = (size_t)fmin(fmax(aim(sched, spent, (double)samples, seconds), 1),
                                   (double)sched->settings.workers);
        size = on_trial(sched, size, (spent.wall - spent.queued) / seconds,
                        (double)samples / seconds, now);
        bool outgrows = size > sched->active && size > sched->settings.cores;
        if (!outgrows || !sched->settings.may_grow || sched->settings.may_grow())
            sched->active = costs->workers = size;
    }
    *interval = (hr_interval){now, costs->observed, costs->total, false, is_starting(sched)};
}

size_t hr_sched_active(const hr_sched *sched) {
    return sched->active;
}

void hr_sched_allow(hr_sched *sched, size_t workers) {
    sched->allowed = workers;
}

size_t hr_sched_workers_wanted(const hr_sched *sched, hr_role role) {
    bool to_collate = !hr_list_empty(&sched->to_collate);
    const hr_role_rules *rules = &hr_roles[role];
    if (rules->tier == HR_TIER_OVERFLOW)
        return sched->settings.remote;
    if (rules->tier == HR_TIER_RESERVE)
        return to_collate && hr_sched_collators_held(sched);
    if (rules->tier == HR_TIER_TRANSIENT)
        return 0;
    unsigned needed = hr_sched_sample_duty(sched);
    if (!hr_list_empty(&sched->declined))
        needed |= HR_DUTY_OTHER_SAMPLES;
    if (sched->settings.collate || to_collate)
        needed |= HR_DUTY_COLLATION;
    if (rules->duties & needed)
        return sched->active;
    /* One that only assembles copies for several that make samples. */
    return rules->duties & HR_DUTY_ASSEMBLY ? (sched->active + 3) / 4 : 0;
}

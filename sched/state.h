/* The scheduler's state, shared by the files of sched/ and by nothing else. */
#ifndef HR_SCHED_STATE_H
#define HR_SCHED_STATE_H

#include "sched/roles.h"

/* What has happened since the pool was last sized. */
typedef struct hr_interval {
    double started;
    uint64_t observed;
    hr_cost total;
    bool starved;  /* the trainer has had to wait */
    bool starting; /* it lasts until the workers are up, and is not judged */
} hr_interval;

/* Whether growing the pool has paid. */
typedef struct hr_trial {
    size_t active;      /* before it grew; 0 if no growth is on trial */
    double busy, rate;  /* the mean number of busy workers then, and their samples a second */
    size_t ceiling;     /* after growth that did not pay */
    double until, hold; /* when that ends, and how long it lasted */
} hr_trial;

typedef struct hr_fetching {
    bool is_on, knows_size;
    /* Its tickets are due, by position; or running; or paused, by when to try again. */
    size_t tickets, running;
    hr_link due;
    hr_heap paused;
    hr_transfer *transfers;
    hr_link free, alone,
        unwanted; /* `alone` have no hedge, oldest first; `unwanted` are to cancel */
    uint64_t held, reserved, expected_bytes; /* the first two are parts of the scheduler's */
    /* The first answer: a request begun before it has also waited for the fetcher to start. */
    double up_since;
    double full_at; /* when the limit last held a request back */
} hr_fetching;

struct hr_sched {
    hr_sched_settings settings;
    hr_costs *costs;

    /* Groups, each list by number. If the window were delivered front to back, no sample would
     * be later than max_delay: every trade and every overtaking keeps that true. */
    hr_link window, dropped;
    hr_link open, to_collate, to_assemble, ready;
    size_t groups, open_groups;
    size_t assembled;     /* groups that are ASSEMBLING or READY */
    size_t open_finished; /* members of open groups that neither wait nor run */
    size_t batch_size;    /* of the epoch's largest group */
    uint64_t submitted, delivered, positions;
    uint64_t epoch_number, epoch_position; /* of this epoch's first group */
    uint64_t end_position;                 /* of this epoch, once its keys have ended */
    hr_group *first_guess;                 /* the guesses are the end of the window */
    size_t guesses;
    bool keys_ended;
    bool trade_blocked; /* for a reason that only an event can change */
    hr_ticket **late;   /* scratch for one group's members */
    size_t late_capacity;

    /* Waiting tickets, each list by position. The slow ones are in the heaps too. */
    hr_link fast, slow, declined;
    hr_heap by_start;  /* the position at which it must start to finish in its turn */
    hr_heap by_length; /* longest first */
    size_t tickets, waiting, running;
    hr_link pending_failures;
    hr_fetching fetching;

    hr_link idle[HR_ROLE_COUNT];
    hr_heap overruns;
    size_t active; /* how many may make samples at one time */
    size_t allowed;
    bool supplies_only;
    hr_interval interval;
    hr_trial trial;
    size_t enlisted[HR_ROLE_COUNT], busy[HR_ROLE_COUNT];
    size_t slow_busy[HR_ROLE_COUNT];
    size_t chunks;        /* running assignments that have samples to recall or to collect */
    bool needs_collation; /* the last group went through a process */

    uint64_t held, reserved, peak;
    uint64_t sample_bytes, collated_bytes, assembled_bytes; /* recent maxima */

    bool trainer_waits, is_stepping;
    double asked_at, served_at;
    double step;      /* the trainer's time between batches; negative if unknown */
    double mean_step; /* `step` leans to the shortest; this does not */
    double steps_timed;
    size_t quick_steps, last_quick_steps; /* since the last pause, and before it */
    double burst;                         /* fades */
    double collate_time, assemble_time;   /* recent maxima */
};

/* window.c */
void hr_queue_insert(hr_link *queue, hr_ticket *ticket);
void hr_sched_enqueue(hr_sched *sched, hr_ticket *ticket);
void hr_sched_dequeue(hr_sched *sched, hr_ticket *ticket);

/* The batches in which any sample may start, and how many to hold in all. */
size_t hr_sched_depth(const hr_sched *sched);
size_t hr_sched_horizon(const hr_sched *sched);
/* Gives a new ticket its place and its prediction, and queues it. */
void hr_sched_admit(hr_sched *sched, hr_ticket *ticket, hr_group *group, uint64_t position);
bool hr_sched_append(hr_sched *sched, hr_group *group);
void hr_sched_drop(hr_sched *sched, hr_group *group);

/* fetching.c */
void hr_fetching_admit(hr_sched *sched, hr_ticket *ticket);
void hr_fetching_withdraw(hr_sched *sched, hr_ticket *ticket);
void hr_fetching_hold(hr_sched *sched, hr_ticket *ticket, uint64_t bytes);
bool hr_fetching_holds_up(const hr_sched *sched, const hr_group *group);
/* How many batches the trainer takes during a fetch that has to be hedged. */
double hr_fetching_depth(const hr_sched *sched);
double hr_fetching_alarm(const hr_sched *sched);

/* guesses.c */
void hr_sched_drop_guesses(hr_sched *sched);

/* sizing.c */
void hr_sched_size_pool(hr_sched *sched, double now);
size_t hr_sched_first_size(const hr_sched *sched);

/* assembly.c */
void hr_group_find_oldest(hr_group *group);
void hr_sched_set_stage(hr_sched *sched, hr_group *group, hr_stage stage);
/* Closes every group whose members are final. */
void hr_sched_seal(hr_sched *sched, hr_group *changed);
void hr_sched_seal_now(hr_sched *sched, hr_group *group);
/* Sends a closed group to the stage that its members call for. */
void hr_sched_route(hr_sched *sched, hr_group *group, bool collate);
/* When the first open group should stop waiting for its late members; may be INFINITY. */
double hr_sched_trade_time(const hr_sched *sched);
void hr_sched_trade(hr_sched *sched, double now);
/* Whether the order lets it be the next delivery, once it is ready. */
bool hr_sched_may_go_next(const hr_sched *sched, const hr_group *group);

/* failures.c */
void hr_sched_add_failure(hr_sched *sched, hr_ticket *ticket);
void hr_sched_remove_failure(hr_sched *sched, hr_ticket *ticket, hr_ticket_state state);

/* budget.c */
void hr_sched_hold(hr_sched *sched, uint64_t *account, uint64_t bytes);
/* Of its sample, and of what was fetched for it. */
void hr_sched_let_go(hr_sched *sched, hr_ticket *ticket);
void hr_sched_expect(uint64_t *estimate, uint64_t bytes);
size_t hr_sched_assemble_ahead(const hr_sched *sched);
/* The bytes that new samples may still take. */
uint64_t hr_sched_sample_room(const hr_sched *sched);
bool hr_sched_may_start(const hr_sched *sched, const hr_ticket *ticket, uint64_t bytes);
bool hr_sched_may_start_bound(const hr_sched *sched, const hr_group *group);
bool hr_sched_may_finish(const hr_sched *sched, const hr_group *group, uint64_t bytes);

/* dispatch.c */
/* The sample that a free worker would start now, or NULL. */
hr_ticket *hr_sched_next_ticket(const hr_sched *sched);
size_t hr_sched_slow_pool(const hr_sched *sched);
bool hr_sched_collators_held(const hr_sched *sched);

static inline hr_group *hr_sched_front(const hr_sched *sched) {
    return HR_LIST_FIRST(&sched->window, hr_group, in_window);
}

static inline hr_group *hr_sched_first(const hr_link *stage) {
    return HR_LIST_FIRST(stage, hr_group, in_stage);
}

/* bursts.c */
void hr_sched_note_step(hr_sched *sched, double step);

/* All that make samples, here or elsewhere. */
static inline size_t hr_sched_makers(const hr_sched *sched) {
    return sched->active + hr_role_sum(sched->enlisted, HR_DUTY_SAMPLES, HR_TIER_OVERFLOW);
}

static inline size_t hr_sched_least_window(const hr_sched *sched) {
    return sched->settings.window * (sched->settings.cores ? sched->active : 1);
}

/* Beyond it, only slow samples start. */
static inline bool hr_sched_in_window(const hr_sched *sched, const hr_ticket *ticket) {
    size_t least = hr_sched_least_window(sched);
    return !sched->settings.deepen ||
           ticket->home < sched->delivered + (least > HR_MAX_WINDOW ? least : HR_MAX_WINDOW);
}

static inline bool hr_sched_has_delivered(const hr_sched *sched) {
    return sched->delivered > sched->epoch_number;
}

/* Samples that are made and not yet delivered, about. */
static inline size_t hr_sched_in_hand(const hr_sched *sched) {
    return (sched->groups - sched->open_groups) * sched->batch_size + sched->open_finished;
}

/* Whether the trainer asks for more than the workers can make. It then waits in any order.
 */
static inline bool hr_sched_overloaded(const hr_sched *sched) {
    return sched->step >= 0 && sched->costs->mean * (double)sched->batch_size >
                                   1.05 * sched->mean_step * (double)hr_sched_makers(sched);
}

/* The duty that this scheduler's samples call for. */
static inline unsigned hr_sched_sample_duty(const hr_sched *sched) {
    return sched->settings.native ? HR_DUTY_NATIVE_SAMPLES : HR_DUTY_OTHER_SAMPLES;
}

static inline bool hr_ticket_running(const hr_ticket *ticket) {
    return ticket->state == HR_TICKET_RUNNING || ticket->state == HR_TICKET_FAILURE_PENDING;
}

static inline bool hr_ticket_finished(const hr_ticket *ticket) {
    return ticket->state != HR_TICKET_WAITING && !hr_ticket_running(ticket);
}

static inline size_t hr_group_finished(const hr_group *group) {
    return group->count - group->waiting - group->running;
}

/* Whether what was drawn into batch `origin` may be delivered as batch `index`. */
static inline bool hr_sched_in_time(const hr_sched *sched, uint64_t origin, uint64_t index) {
    return index <= origin || index - origin <= sched->settings.max_delay;
}

#endif

/* The scheduler: every decision of the loader, with no threads, clock or I/O.
 *
 * The owner reports events, with the time in seconds where it matters, and asks for decisions.
 * It allocates the tickets, groups and workers, zeroed and usually inside larger structs of its
 * own, and may read their fields; only the scheduler writes them. Calls must not overlap.
 *
 * A ticket is one drawn key and a group is one batch. A group passes through these stages:
 *
 *     OPEN -> [TO_COLLATE -> COLLATING ->] TO_ASSEMBLE -> ASSEMBLING -> READY -> delivered
 *                  ^-- PARKED <--'
 *
 * Collation is the user's function, in a worker process. Assembly is C code that writes the batch
 * into the memory that the trainer receives. Every submitted group returns to the owner exactly
 * once, from hr_sched_deliver or hr_sched_collect, and its members return with it. */
#ifndef HR_SCHED_SCHEDULER_H
#define HR_SCHED_SCHEDULER_H

#include <stdint.h>

#include "headrace/order.h"
#include "sched/cause.h"
#include "sched/cost.h"
#include "sched/heap.h"
#include "sched/list.h"

#define HR_MAX_CHUNK 256  /* samples in one assignment */
#define HR_MAX_WINDOW 128 /* batches, unless the caller's own minimum is larger */
#define HR_MAX_HORIZON                                                                             \
    ((size_t)1 << 17) /* keys beyond the window, of which only slow ones start                     \
                       */

typedef enum hr_ticket_state {
    HR_TICKET_WAITING,
    HR_TICKET_RUNNING,
    HR_TICKET_FAILURE_PENDING, /* it counts as running until the owner resolves the failure */
    HR_TICKET_SKIPPED,         /* its batch goes without it */
    HR_TICKET_STORED,          /* the sample is made */
    HR_TICKET_FAILED,          /* its error is stored instead */
    HR_TICKET_DEFERRED         /* the worker that collates its group will make it */
} hr_ticket_state;

typedef struct hr_ticket {
    int64_t key; /* set by the owner */
    int32_t
        lateness; /* set by the owner: batches between the sampler's place for it and this one */
    hr_ticket_state state;
    bool slow;          /* by prediction */
    bool needs_process; /* a thread has declined it */
    uint8_t strikes;    /* for hr_strike */
    bool is_fetched;    /* it has passed that stage, with its bytes or without */
    bool fetch_has_begun;
    uint8_t tries;     /* to fetch it, that have failed */
    uint64_t position; /* among all keys submitted */
    uint64_t home;     /* the number of the group that it was submitted in */
    uint64_t origin;   /* the number that the sampler's place for it has */
    uint64_t bytes, fetched_bytes;
    uint64_t needed_bytes; /* to fetch it, once that has proved too large for an allowance */
    double expected;
    struct hr_transfer *transfers[2]; /* the one in flight, and its hedge */
    struct hr_group *group;
    hr_link link;
    hr_heap_node by_start, by_length;
} hr_ticket;

typedef enum hr_stage {
    HR_STAGE_OPEN,
    HR_STAGE_PARKED, /* a member has failed during its collation, and the failure is pending */
    HR_STAGE_TO_COLLATE,
    HR_STAGE_COLLATING,
    HR_STAGE_TO_ASSEMBLE,
    HR_STAGE_ASSEMBLING,
    HR_STAGE_READY
} hr_stage;

typedef struct hr_group {
    hr_ticket **members; /* set by the owner, with `count`, which may be zero */
    size_t count;
    bool firm;      /* set by the owner: it keeps its members and its place in any order */
    bool guessed;   /* it is a guess at the next epoch, and not yet confirmed */
    bool kept_open; /* set by the owner, for a guess in which single keys may prove wrong */
    bool made;      /* set by the owner: its members are stored already, and are to be collated */
    bool unseen;    /* set by the owner: no step follows it, as it only tells of a stream's end */
    struct hr_worker *maker; /* set by the owner, where groups are bound */
    hr_stage stage;
    size_t present;  /* once it is closed: the members that are not skipped, which come first */
    uint8_t strikes; /* for hr_strike */
    bool overran;    /* its collation has */
    bool collated;   /* a worker process has turned the members into one value */
    bool failed;     /* a member has failed */
    bool dropped;    /* its epoch was abandoned */
    uint64_t number; /* as submitted, counting on through the epochs */
    uint64_t oldest; /* the least origin of its members */
    uint64_t turn;   /* once delivered: its place in the delivery, on the scale of `number` */
    uint64_t bytes;  /* of its collated or assembled form */
    size_t waiting, running;
    hr_link in_window, in_stage;
} hr_group;

/* sched/roles.h says what each may do. */
typedef enum hr_role {
    HR_ROLE_THREAD,
    HR_ROLE_PROCESS,
    HR_ROLE_SPARE,   /* one more process */
    HR_ROLE_REMOTE,  /* on another machine */
    HR_ROLE_TRAINER, /* while it has nothing to do but wait */
    HR_ROLE_COUNT
} hr_role;

typedef enum hr_assignment {
    HR_ASSIGNMENT_NONE,
    HR_ASSIGNMENT_SAMPLES,
    HR_ASSIGNMENT_COLLATE,
    HR_ASSIGNMENT_ASSEMBLE
} hr_assignment;

typedef struct hr_worker {
    hr_role role; /* set by the owner */
    hr_assignment assignment;
    bool slow; /* it is in the slow pool until the assignment ends */
    double started;
    uint64_t reserved; /* the bytes that the assignment is expected to add */
    hr_group *group;   /* to collate or assemble */
    size_t count, reported;
    hr_ticket *tickets[HR_MAX_CHUNK]; /* to make, in this order */
    hr_link idle;
    hr_heap_node overrun;
    int64_t first_key; /* of its latest assignment of samples */
} hr_worker;

typedef enum hr_outcome {
    HR_OUTCOME_DONE,
    HR_OUTCOME_FAILED,   /* the result is an error for the user */
    HR_OUTCOME_DECLINED, /* a thread leaves it to a process, or a collation must be repeated */
    HR_OUTCOME_IMMOBILE  /* the sample cannot leave its process until it is collated */
} hr_outcome;

/* One request for all that a ticket will read. */
typedef struct hr_transfer {
    size_t slot;       /* below HR_MOST_TRANSFERS */
    hr_ticket *ticket; /* NULL once it is not wanted */
    bool is_hedge, is_out;
    double began; /* its try did */
    uint64_t reserved;
    uint64_t allowance; /* the most bytes that it may bring */
    hr_link link;
} hr_transfer;

typedef struct hr_sched_settings {
    hr_order order;
    size_t workers; /* that make samples at one time; with `cores`, the most */
    uint64_t max_delay, memory_budget;
    size_t window;      /* the batches of keys to hold in any case */
    bool deepen;        /* the sampler may be read further ahead than that */
    bool native;        /* threads make the samples */
    bool collate;       /* every group needs a process to collate it */
    bool whole_batches; /* a group's samples must be made by one worker */
    bool tolerant;      /* a sample's failure is left pending, instead of failing its group */
    size_t cores; /* not 0: size the pool, for this many cores; `window` is then for each worker */
    bool time_sliced;       /* the trainer's GPU is */
    bool (*may_grow)(void); /* asked before the pool outgrows the cores; may be NULL */
    size_t remote;          /* workers besides `workers`, on other machines */
    /* Each group is made whole by its `maker`, after that worker's earlier groups, and never
     * overtakes those. Nothing else of a worker may change: there is no sizing and no reserve. */
    bool bound;
} hr_sched_settings;

typedef struct hr_sched_status {
    size_t window, slow_pool;
    uint64_t held_bytes, peak_bytes;
    bool whole_batches;
} hr_sched_status;

typedef struct hr_sched hr_sched;

/* Work that has begun goes on, even if it no longer fits. */
void hr_sched_set_budget(hr_sched *sched, uint64_t bytes);

/* `costs` must outlive the scheduler. NULL if memory is short. */
hr_sched *hr_sched_create(const hr_sched_settings *settings, hr_costs *costs);
void hr_sched_destroy(hr_sched *sched);
hr_sched_status hr_sched_describe(const hr_sched *sched);
/* The first invariant that does not hold, or NULL. Linear in the window. */
const char *hr_sched_check(const hr_sched *sched);

/* For an owner that makes batches of its own, and before any group: from now on each group is
 * delivered as soon as it is made, without assembly. Order and budget are left to the owner. */
void hr_sched_supply_only(hr_sched *sched);

hr_cause hr_sched_holdup(const hr_sched *sched);

/* ---- Keys ---- */

/* Abandons what is left of the last epoch, whose running assignments must still be reported.
 * Guesses stay. */
void hr_sched_begin_epoch(hr_sched *sched);
/* Abandons everything, guesses too. */
void hr_sched_abandon(hr_sched *sched);
/* How many more groups to submit now. */
size_t hr_sched_wanted(const hr_sched *sched);
/* How many deliveries may follow that before the owner asks again. */
size_t hr_sched_keys_can_wait(const hr_sched *sched);
/* False, with nothing changed, if memory is short. */
bool hr_sched_submit(hr_sched *sched, hr_group *group);
void hr_sched_end_of_keys(hr_sched *sched);
/* An abandoned group that no worker uses any more, or NULL. */
hr_group *hr_sched_collect(hr_sched *sched);

/* ---- The next epoch ----
 *
 * Once the keys have ended, the owner may submit guesses at the next epoch's first groups. They are
 * worked on like any others, but never trade and are not delivered. In the new epoch, each is
 * confirmed in place of being submitted; hr_sched_submit abandons all that are left. */

size_t hr_sched_guesses_wanted(const hr_sched *sched);
bool hr_sched_guess(hr_sched *sched, hr_group *group);
/* The first guess that is yet to be confirmed, or NULL. */
hr_group *hr_sched_next_guess(const hr_sched *sched);
/* How many guesses there are up to the last one on which work has begun. */
size_t hr_sched_guesses_begun(const hr_sched *sched);
/* Confirms that guess by a group of the same size, which the scheduler takes over and which comes
 * back from hr_sched_collect. Members that are not `right`, as only an open guess's may be, change
 * places with the real ones. */
void hr_sched_confirm(hr_sched *sched, hr_group *real,
                      bool (*right)(const hr_ticket *guess, const hr_ticket *real));

/* ---- Fetching ----
 *
 * While this is on, a new ticket waits for its bytes before any worker is given it. The owner keeps
 * them until the ticket is STORED or FAILED, its failure is resolved, or its group is finished. */

/* Not where groups are bound. False if memory is short. */
bool hr_sched_begin_fetching(hr_sched *sched);
/* Forgets every transfer, and lets their tickets go on without bytes. */
void hr_sched_end_fetching(hr_sched *sched);
/* A transfer to start, or if it has no ticket to cancel; or NULL. Call it after each event until
 * NULL. Each that is started must be reported once, cancelled or not. */
hr_transfer *hr_sched_next_transfer(hr_sched *sched, double now);
/* The ticket that is to keep the result, which may be an error; or NULL if none is. `bytes` are
 * those of the result, or those that were too many. */
hr_ticket *hr_sched_transfer_done(hr_sched *sched, size_t slot, double now, hr_answer answer,
                                  uint64_t bytes);

/* ---- Workers ---- */

/* How many workers of a role there should be now. It is for the owner to add them. */
size_t hr_sched_workers_wanted(const hr_sched *sched, hr_role role);
/* How many may make samples at one time. */
size_t hr_sched_active(const hr_sched *sched);
/* Keeps that lower still, while other schedulers have the cores. */
void hr_sched_allow(hr_sched *sched, size_t workers);
/* How many more batches than one the trainer takes in quick succession, as on a time-sliced GPU. */
size_t hr_sched_burst(const hr_sched *sched);

/* Adds an idle worker: at most settings.workers threads and as many processes, one spare, and
 * settings.remote.
 * The trainer is added whenever it starts to wait, and withdrawn while idle. */
void hr_sched_enlist(hr_sched *sched, hr_worker *worker);
void hr_sched_withdraw(hr_sched *sched, hr_worker *worker);
/* A worker that has just been given an assignment, or NULL. Call it after each event until NULL. */
hr_worker *hr_sched_assign(hr_sched *sched, double now);
/* A worker that has just overrun and joined the slow pool, or NULL. It keeps the sample that it
 * is making; the owner reports those that it has finished and recalls those not yet started. */
hr_worker *hr_sched_overrun(hr_sched *sched, double now);
/* Takes back all but the first `keep` samples of the worker's assignment. */
void hr_sched_recall(hr_sched *sched, hr_worker *worker, size_t keep);
/* Reports the next sample of the worker's assignment. */
void hr_sched_sample_done(hr_sched *sched, hr_worker *worker, hr_outcome outcome, uint64_t bytes);
/* Ends an assignment; its unreported samples are recalled. `outcome` and `bytes` are those of a
 * collation or an assembly. The worker becomes idle, except that the trainer is withdrawn. */
void hr_sched_assignment_done(hr_sched *sched, hr_worker *worker, double now, hr_outcome outcome,
                              uint64_t bytes);
/* When to ask for overruns, transfers and assignments even if nothing happens; may be INFINITY. */
double hr_sched_alarm(const hr_sched *sched);

/* ---- Failures ---- */

/* Counts a worker's death against what it was doing; true once that has had all its tries. A kill
 * from outside says less about the work than a crash does, and so counts for less. */
bool hr_strike(uint8_t *strikes, bool from_outside);
/* Reports a member of the group that a worker is collating. The assignment must end as DECLINED. */
void hr_sched_member_failed(hr_sched *sched, hr_ticket *ticket, uint64_t bytes);
/* The ticket whose failure has been pending for longest, or NULL. */
hr_ticket *hr_sched_next_failure(const hr_sched *sched);
/* Has the ticket made `again`, as whatever the owner puts in its place, or else skips it. */
void hr_sched_resolve_failure(hr_sched *sched, hr_ticket *ticket, bool again);

/* ---- The trainer ---- */

/* The trainer asks for a batch. If there is none, it counts as waiting until it gets one. */
hr_group *hr_sched_deliver(hr_sched *sched, double now);
bool hr_sched_deliverable(const hr_sched *sched);
bool hr_sched_empty(const hr_sched *sched);
bool hr_sched_epoch_over(const hr_sched *sched);

#endif

/* The loader's calls beyond the public header: worker processes, keys that are not integers,
 * batches of any structure, and measurements that outlive a loader. It is not installed, and shows
 * nothing of the inside of a loader or of its scheduler. */
#ifndef HR_LOADER_PRIVATE_H
#define HR_LOADER_PRIVATE_H

#include "headrace/headrace.h"
#include "loader/device/machine.h"
#include "sched/cause.h"
#include "sched/storage.h"

typedef struct hr_journal hr_journal;
typedef struct hr_supplier hr_supplier;
typedef struct hr_value hr_value;

/* ---- Costs and statistics, shared by the loaders that serve one dataset in turn or at once.
 * Any thread may call. ---- */

typedef struct hr_history hr_history;

hr_history *hr_history_create(uint64_t key_count);
void hr_history_release(hr_history *history);
/* names[i] becomes the pickled key of stats->slowest[i], for the caller to free, or NULL. */
hr_status hr_history_read(hr_history *history, hr_stats *stats, void *names[HR_SLOWEST],
                          size_t name_sizes[HR_SLOWEST]);

hr_storage_totals hr_history_fetches(hr_history *history);

/* Before any loader uses it. False if memory is short. */
bool hr_history_keep_journal(hr_history *history);
/* A copy, for the caller to free; NULL if there is none, or memory is short. */
hr_journal *hr_history_copy_journal(hr_history *history);
/* For a wait of the trainer's outside hr_loader_take, which ends now. */
void hr_history_charge(hr_history *history, hr_cause cause, double since);

/* For a batch that the trainer has made for itself, from `started` until now. It had received the
 * one before, or begun the epoch, at `since`. If it has not slept, it has queued for a core. */
void hr_history_note_own_batch(hr_history *history, double since, double started, double cpu,
                               uint64_t samples, bool has_slept);
void hr_history_note_epoch(hr_history *history);

/* A copy of what each key has cost, as sched/cost.h encodes it. */
typedef struct hr_cost_states {
    uint32_t *states; /* of the keys 0 to dense - 1, and then of `keys` */
    int64_t *keys;
    size_t dense, sparse;
} hr_cost_states;

/* The caller frees both arrays, even if this fails for want of memory. */
bool hr_history_export(hr_history *history, hr_cost_states *copy);
/* As hr_costs_restore. */
bool hr_history_restore(hr_history *history, const int64_t *keys, const uint32_t *states,
                        size_t length);

/* ---- Loaders with worker processes ---- */

#define HR_NO_SLOT SIZE_MAX
#define HR_MEMBERS_NAMED 64

/* Under torch a sample's draws depend on its place in the epoch. A seed must then depend on it too,
 * unless the base seed differs whenever the order does. */
typedef enum hr_seeding {
    HR_SEEDING_BY_KEY,         /* it does; the fixed seed is the same as the usual one */
    HR_SEEDING_FIXED_BY_PLACE, /* the order is always the same */
    HR_SEEDING_BY_PLACE
} hr_seeding;

typedef struct hr_seeds {
    uint64_t usual;
    uint64_t fixed; /* without the base seed, for a generator that the user has seeded */
} hr_seeds;

typedef struct hr_process_settings {
    bool collate;       /* only a process can collate */
    bool whole_batches; /* only whole batches can be made */
    bool spare;         /* one more process may be started, to collate while the others are held */
    bool tolerant;      /* a sample that fails waits for hr_loader_resolve_failure */
    size_t cores;       /* not 0: size the pools for this many cores, up to settings.workers */
    hr_supplier *supplier; /* of memory for batches, or NULL */
    bool time_sliced;      /* the trainer's GPU is */
    hr_cpus cpus;          /* for the threads; empty for any */
    size_t remote;         /* further slots, for what stands in for workers on other machines */
    bool bound;            /* each batch is made once, by the process in its submission's slot */
    hr_seeding seeding;
    uint64_t native_salt; /* not 0: the threads XOR it with the fixed seed, and use that */
} hr_process_settings;

typedef struct hr_key {
    int64_t number;   /* the key, or a stable hash of it */
    const void *name; /* the pickled key, unless it is a plain integer */
    size_t name_size;
    uint64_t position; /* this and the next are from hr_loader_draw */
    hr_seeds seeds;
} hr_key;

typedef struct hr_submission {
    const hr_key *keys;
    size_t count;
    uint64_t number;         /* seeds the collation */
    bool firm;               /* the batch keeps its samples and its place in any order */
    const int32_t *lateness; /* for each key, if the caller has moved it from its batch; or NULL */
    size_t slot;             /* where batches are bound */
} hr_submission;

typedef struct hr_loader_state {
    size_t window, slow_pool, workers;
    size_t guesses_wanted, guesses_begun;
    size_t burst, keys_can_wait;
    uint64_t memory_budget, moved_samples;
    bool whole_batches, reads_ahead;
    bool failed; /* for good */
    bool has_lost_fetcher;
    bool has_failure;              /* hr_loader_next_failure has something */
    size_t vacant_slot, lost_slot; /* to attach and to reap, or HR_NO_SLOT */
} hr_loader_state;

/* What a worker is doing. */
typedef struct hr_activity {
    bool starting;
    bool busy, collating;
    bool abandoned; /* that epoch is not the current one */
    double seconds; /* since the assignment began */
    /* The sample in hand, or the first keys of a collation, and their places in the epoch. */
    int64_t keys[HR_MEMBERS_NAMED];
    uint64_t positions[HR_MEMBERS_NAMED];
    size_t count;
} hr_activity;

/* With `source` NULL, processes make all samples; otherwise those that the source fails on. With
 * `processes` NULL there are none. */
hr_status hr_loader_create_with(hr_loader **loader, hr_source *source, const hr_settings *settings,
                                const hr_process_settings *processes, hr_history *history,
                                hr_error *error);
/* Takes over the socket, even on failure. The slots are 0 to `workers`, which is the spare's,
 * and then the remote ones. */
hr_status hr_loader_attach(hr_loader *loader, size_t slot, int socket, hr_error *error);
/* What a loader sends to its fetcher over a stream socket. The pickled key follows, if it has one.
 */
typedef struct hr_fetch_order {
    uint64_t slot, cancels, tries, allowance;
    int64_t key;
    uint64_t name_size;
} hr_fetch_order;

/* `size` bytes follow, as datasets/fetched.h describes them. */
typedef struct hr_fetch_reply {
    uint64_t slot, answer; /* an hr_answer */
    uint64_t requests, downloaded;
    uint64_t needed; /* by what was too large */
    uint64_t size;
} hr_fetch_reply;

/* Keys that are submitted from now on are fetched first. Takes over the socket, even on failure. */
hr_status hr_loader_attach_fetcher(hr_loader *loader, int socket, hr_error *error);
/* For a process that is dead although something else still holds its socket. */
void hr_loader_declare_dead(hr_loader *loader, size_t slot);
/* Frees a lost slot, whose process the caller has made sure is dead. Its work is tried again, or,
 * if it has killed too many workers, fails with `cause`. */
void hr_loader_reap(hr_loader *loader, size_t slot, const char *cause, bool from_outside);
/* The next sample that has failed, and its error for the caller to free. HR_END if there is none.
 */
hr_status hr_loader_next_failure(hr_loader *loader, hr_key *key, hr_value *problem);
/* Makes `replacement` in that sample's place, or with NULL skips it. */
hr_status hr_loader_resolve_failure(hr_loader *loader, const hr_key *replacement);
/* hr_loader_begin_epoch, for an epoch that is not simply the next, from a key's position on. */
void hr_loader_begin_epoch_as(hr_loader *loader, uint64_t seed, uint64_t epoch, uint64_t position);
/* Numbers and seeds the sampler's next keys. Every key is drawn, in the sampler's order, even if it
 * is then submitted in another batch or, on resuming, not at all. */
void hr_loader_draw(hr_loader *loader, hr_key *keys, size_t count);
hr_status hr_loader_submit_keys(hr_loader *loader, const hr_submission *submission,
                                hr_error *error);
/* Once the keys have ended: starts on a guess at the next epoch's batch of that number. What proves
 * right when that batch is submitted is used. With `loose`, that may be only some of its keys. */
hr_status hr_loader_guess(hr_loader *loader, hr_key *keys, size_t count, uint64_t number,
                          bool loose, hr_error *error);
hr_seeds hr_loader_collate_seeds(const hr_loader *loader, uint64_t number);
/* hr_loader_next, except that a batch with a bad sample is HR_OK, and that HR_AGAIN may also
 * mean that hr_loader_describe asks for something. */
hr_status hr_loader_take(hr_loader *loader, double timeout, hr_batch **batch, hr_error *error);
hr_loader_state hr_loader_describe(hr_loader *loader);
hr_history *hr_loader_history(const hr_loader *loader);
/* The memory that the arena and the buffers for batches take now. */
uint64_t hr_loader_bytes(hr_loader *loader);
/* All slots, then the threads. False past the last. */
bool hr_loader_activity(hr_loader *loader, size_t index, hr_activity *activity);
/* In a forked child: closes the descriptors, so that the workers still notice the parent's death.
 * The loader must not be used again, or destroyed. */
void hr_loader_disown(hr_loader *loader);

/* The default for hr_settings.memory_budget, if one more loader were made now. */
uint64_t hr_default_budget(void);
/* Of the index of JPEGs: a sixteenth of this rank's free memory, and a GiB at most. */
size_t hr_default_index_size(void);

/* The batch, or if `*failed` its first error. The caller may retain its buffers. */
hr_value *hr_batch_value(hr_batch *batch, bool *failed);
/* Where the sample stands among its epoch's keys. */
uint64_t hr_batch_position(const hr_batch *batch, size_t index);
uint64_t hr_batch_number(const hr_batch *batch);

#endif

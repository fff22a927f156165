/* Sharing one dataset's samples among jobs: what to make, what to keep, and who gets what.
 *
 * A version is one making of an item. A taker is a job, and has a shard cursor for each of its
 * epochs. All versions stand in a log, by serial number. A taker claims versions ahead of its need,
 * out of the log where it can, and otherwise by having a new one made. A version is kept while it
 * is claimed, and as far as the budget allows until every taker has passed it.
 *
 * Where the order is free, a taker reads the log from front to back and claims each item that its
 * cursor still lacks, whatever epoch that was made for. So jobs share although they start at
 * different times and run at different speeds, and none gets the same version twice. Otherwise a
 * serial number is an epoch and a place in it, and a taker claims exactly those, in turn.
 *
 * The owner allocates versions, takers and cursors, zeroed, and may read their fields. Calls on one
 * share must not overlap. */
#ifndef HR_SCHED_SHARE_H
#define HR_SCHED_SHARE_H

#include "sched/items.h"
#include "sched/list.h"

typedef struct hr_version {
    uint64_t serial, item;
    uint64_t round; /* with the item, it decides the sample's randomness */
    uint64_t bytes;
    size_t claims; /* including those that are taken and not yet released */
    bool made;
    hr_link in_log, in_spare;
} hr_version;

typedef struct hr_shard {
    uint64_t rank, ranks;
    size_t batch_size;
    bool drop_last;
} hr_shard;

typedef struct hr_shard_cursor {
    uint64_t epoch, items;
    uint64_t *lacking; /* the items that may still be claimed */
    uint64_t due, claimed, taken;
    uint64_t place; /* in its own order */
    hr_link link;
} hr_shard_cursor;

typedef struct hr_taker {
    hr_shard shard;
    bool asks; /* set by the owner: it would take a batch now */
    hr_link link, cursors;
    uint64_t mark;           /* it has no use for a lower serial number */
    hr_link *passed;         /* in the log: the last version below that, or near it */
    struct hr_claim *claims; /* a ring, oldest first */
    size_t capacity, first, count;
    size_t pinned; /* versions that it has taken and not released */
} hr_taker;

typedef struct hr_share_settings {
    bool free_order;
    uint64_t budget, max_delay, seed;
    uint64_t first_serial; /* above those of any earlier share, if the order is free */
    size_t workers;
} hr_share_settings;

typedef struct hr_share {
    hr_share_settings settings;
    double mean_cost, worst_cost; /* set by the owner */
    double fetch_seconds;         /* set by the owner: that a sample may wait for remote storage */
    hr_link log, spare, dropped, takers;
    size_t taker_count, making;
    uint64_t next_serial, least_mark;
    uint64_t held, sample_bytes;
    hr_keytable rounds; /* each item's latest */
} hr_share;

/* ---- shard_cursor.c; these need no share ---- */

/* The samples that each rank gets in an epoch. The shards are padded to one length with items from
 * the start, as DistributedSampler's are. */
uint64_t hr_shard_samples(hr_shard shard, uint64_t items);
uint64_t hr_shard_batches(hr_shard shard, uint64_t items);
/* `had` is the set of items that the job has had in this epoch, or NULL. False if memory is short.
 */
bool hr_shard_cursor_init(hr_shard_cursor *cursor, hr_shard shard, bool free_order, uint64_t epoch,
                          uint64_t items, const uint64_t *had);
void hr_shard_cursor_free(hr_shard_cursor *cursor);
/* Moves `place` on to an item that the cursor lacks, of which there must be one. */
uint64_t hr_shard_cursor_next_in_turn(hr_shard_cursor *cursor, hr_shard shard);
uint64_t hr_shard_cursor_next_at_random(hr_shard_cursor *cursor, uint64_t seed);

/* ---- share.c ---- */

void hr_share_init(hr_share *share, hr_share_settings settings, uint64_t items);
/* Once every taker has left: drops all versions, even those that are being made. */
void hr_share_clear(hr_share *share);

/* False if memory is short. */
bool hr_share_join(hr_share *share, hr_taker *taker, hr_shard shard);
/* It must have released what it took. Its cursors stay in its list, for the owner to free. */
void hr_share_leave(hr_share *share, hr_taker *taker);
/* Queues an epoch. The job has no use for versions below `mark`, a serial number that it has seen
 * plus one, or 0. */
void hr_share_begin(hr_share *share, hr_taker *taker, hr_shard_cursor *cursor, uint64_t mark);

/* Lets the takers claim. If `blank` is now to be made, returns the cursor that wants it. Call it
 * after each event until NULL. */
hr_shard_cursor *hr_share_plan(hr_share *share, hr_version *blank);
void hr_share_made(hr_share *share, hr_version *version, uint64_t bytes);
/* The next batch from the taker's first cursor, or 0 if it is not ready. With NULL, it only tells.
 * The owner removes a cursor once it has taken all that is due. */
size_t hr_share_take(hr_share *share, hr_taker *taker, hr_version **batch);
void hr_share_release(hr_share *share, hr_taker *taker, hr_version *version);
/* A version that is no longer kept, or NULL. */
hr_version *hr_share_collect(hr_share *share);

static inline hr_shard_cursor *hr_first_cursor(const hr_taker *taker) {
    return HR_LIST_FIRST(&taker->cursors, hr_shard_cursor, link);
}

#endif

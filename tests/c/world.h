/* Workers and a trainer on a virtual clock, around the real scheduler. Every run checks the
 * scheduler's invariants and the promises that do not depend on the scenario. */
#ifndef HR_TESTS_WORLD_H
#define HR_TESTS_WORLD_H

#include "sched/scheduler.h"

typedef struct key_facts {
    double cost;
    uint64_t bytes;
    hr_outcome outcome; /* DECLINED applies to threads only */
} key_facts;

typedef struct scenario {
    hr_sched_settings settings;
    size_t keys, batch_size, epochs;
    const key_facts *facts;
    double step, collate_cost, assemble_cost;
    bool shuffle;
    bool unstackable;     /* C declines every collation */
    size_t abandon_after; /* batches of the first epoch, or 0 to finish it */
    size_t firm_every;    /* a group is firm if it ends at a multiple of this many keys; or 0 */
    enum {
        NO_GUESS,
        RIGHT_GUESS,
        NEAR_GUESS,
        WRONG_GUESS
    } guess;            /* at the next epoch */
    uint64_t mortality; /* one in this many steps of a process ends in its death; or 0 */
    double storage;     /* the samples that can be made at full speed at one time; or 0 */
    double cpu_share;   /* of each sample's cost */
    double start_cost;  /* of each process, in which samples take twice as long; or 0 */
    double latency;     /* of remote storage; or 0 for none */
    uint64_t slow_every,
        fault_every; /* one request in so many takes 25 times as long, or fails; or 0 */
    size_t capacity; /* the requests beyond which it is overloaded; or 0 */
    uint64_t outage; /* the request at which the fetcher is lost, until the next epoch; or 0 */
    uint64_t seed;
} scenario;

/* All but `peak_bytes`, `born` and `fetches` describe the last epoch. */
typedef struct findings {
    double idleness, first_wait;
    double waits[HR_CAUSE_COUNT];
    uint64_t peak_bytes, moved, longest_delay;
    size_t assignments, remote_assignments, widest_window, workers, born, confirmed;
    hr_storage_totals fetches; /* of all epochs */
    size_t *batch_of;          /* for each key, the delivery that held it; for the caller to free */
} findings;

findings world_run(const scenario *plan);

#endif

/* The cost model: what each key has cost, and the running distribution over all keys. Times are
 * in seconds. */
#ifndef HR_SCHED_COST_H
#define HR_SCHED_COST_H

#include <stdbool.h>

#include "sched/keytable.h"
#include "sched/storage.h"

#define HR_COST_BUCKETS 320

typedef struct hr_cost {
    double wall, cpu;
    double queued; /* the part of `wall` spent waiting for a core, where that is measured */
} hr_cost;

typedef struct hr_costs {
    /* The summary, refreshed every few observations. */
    double mean, median, p90, p99;
    double worst;      /* the largest recent cost */
    double slow_above; /* a sample that costs more is slow */
    double slow_share; /* the share of all work that slow samples make up */
    double doubt;      /* the usual error of a slow key's prediction, as a share of it */
    bool knows_keys;   /* some key has been met again, or was restored */
    bool slow_storage; /* samples have been seen to wait for it */
    uint64_t observed;
    hr_cost total;      /* of all observations */
    size_t workers;     /* that the last scheduler to size its own pool chose, or 0 */
    hr_storage storage; /* its latency is no part of a key's cost */

    hr_keytable keys;
    double counts[HR_COST_BUCKETS], seconds[HR_COST_BUCKETS];
    double weight;              /* the sum of `counts` */
    double upper_quarter;       /* slow_above, unless too many samples pass it */
    uint32_t fresh, fresh_slow; /* observations since the last refresh */
    uint32_t median_bucket;
    int32_t fresh_balance; /* how many more of them were above that bucket than below */
    /* Fading sums over visits to keys that were remembered as slow: how far above the mean they
     * were remembered and how far they came out, what was predicted, and the error of that. */
    double remembered, came, predicted, missed;
} hr_costs;

void hr_costs_init(hr_costs *costs, uint64_t key_count);
void hr_costs_free(hr_costs *costs);
/* Cannot fail: a key that there is no room to remember stays unseen. */
void hr_costs_observe(hr_costs *costs, int64_t key, hr_cost cost);
/* False for an unseen key, which gets the running median. A slow key's past counts as far as that
 * of other slow keys has held true: not at all where cost is random, and more where it rises. */
bool hr_costs_predict(const hr_costs *costs, int64_t key, hr_cost *cost);
/* Takes in the states of `keys` as another run left them; 0 stands for unseen. With `keys` NULL
 * they are those of 0 to length - 1. False if memory is short. */
bool hr_costs_restore(hr_costs *costs, const int64_t *keys, const uint32_t *states, size_t length);
hr_cost hr_cost_of_state(uint32_t state);

#endif

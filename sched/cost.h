/* The cost model: what each key has cost, and the running distribution over all keys. Times are
 * in seconds. */
#ifndef HR_SCHED_COST_H
#define HR_SCHED_COST_H

#include <stdbool.h>

#include "sched/keytable.h"

#define HR_COST_BUCKETS 320

typedef struct hr_cost {
    double wall, cpu;
} hr_cost;

typedef struct hr_costs {
    /* The summary, refreshed every few observations. */
    double mean, median, p90, p99;
    double worst;      /* the largest recent cost */
    double slow_above; /* a sample that costs more is slow */
    double slow_share; /* the share of all work that slow samples make up */
    uint64_t observed;

    hr_keytable keys;
    double counts[HR_COST_BUCKETS], seconds[HR_COST_BUCKETS];
    double weight;              /* the sum of `counts` */
    double upper_quarter;       /* slow_above, unless too many samples pass it */
    uint32_t fresh, fresh_slow; /* observations since the last refresh */
} hr_costs;

void hr_costs_init(hr_costs *costs, uint64_t key_count);
void hr_costs_free(hr_costs *costs);
/* Cannot fail: a key that there is no room to remember stays unseen. */
void hr_costs_observe(hr_costs *costs, int64_t key, hr_cost cost);
/* False for an unseen key, which gets the running median. */
bool hr_costs_predict(const hr_costs *costs, int64_t key, hr_cost *cost);

#endif

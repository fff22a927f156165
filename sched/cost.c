#include "sched/cost.h"

#include <math.h>
#include <string.h>

/* A time is stored in 16 bits: the leading bits of its value in nanoseconds as a float, which is
 * a logarithmic scale with 1,024 steps to the octave. Zero means unseen. */
#define CODE_SHIFT 13
#define CODE_BIAS (127U << 10)
#define BUCKET_SHIFT 7 /* eight histogram buckets to the octave */
#define LONGEST_NANOSECONDS 1e12

#define REFRESH_EVERY 128
#define HALF_LIFE 16384.0     /* observations; longer than the gaps between rare slow samples */
#define CLEARLY_ABOVE 1.5     /* times the median */
#define NEVER_SLOW_BELOW 5e-4 /* a cost this small is mostly the operating system's jitter */
#define TOO_MANY_SLOW 0.35

static uint32_t encode(double seconds) {
    float nanoseconds = (float)fmin(fmax(seconds * 1e9, 2), LONGEST_NANOSECONDS);
    uint32_t bits = 0;
    memcpy(&bits, &nanoseconds, sizeof bits);
    return (bits >> CODE_SHIFT) - CODE_BIAS;
}

static double decode(uint32_t code) {
    uint32_t bits = (code + CODE_BIAS) << CODE_SHIFT;
    float nanoseconds = 0;
    memcpy(&nanoseconds, &bits, sizeof bits);
    return nanoseconds * 1e-9;
}

void hr_costs_init(hr_costs *costs, uint64_t key_count) {
    *costs = (hr_costs){.slow_above = INFINITY, .upper_quarter = INFINITY};
    hr_keytable_init(&costs->keys, key_count);
}

void hr_costs_free(hr_costs *costs) {
    hr_keytable_clear(&costs->keys);
}

/* Walks on from `*bucket`, with `*below` counted so far, to the one that holds the quantile. */
static double seek_quantile(const hr_costs *costs, double share, uint32_t *bucket, double *below) {
    while (*bucket + 1 < HR_COST_BUCKETS && *below + costs->counts[*bucket] < share * costs->weight)
        *below += costs->counts[(*bucket)++];
    return costs->counts[*bucket] > 0 ? costs->seconds[*bucket] / costs->counts[*bucket] : 0;
}

/* A cost that is above the whole bucket, and clearly above the median. */
static double above(const hr_costs *costs, uint32_t bucket) {
    return fmax(decode((bucket + 1) << BUCKET_SHIFT),
                fmax(CLEARLY_ABOVE * costs->median, NEVER_SLOW_BELOW));
}

static void refresh(hr_costs *costs) {
    uint32_t bucket = 0;
    double below = 0;
    costs->median = seek_quantile(costs, 0.5, &bucket, &below);
    seek_quantile(costs, 0.75, &bucket, &below);
    costs->upper_quarter = above(costs, bucket);
    costs->p90 = seek_quantile(costs, 0.9, &bucket, &below);
    bool too_many = costs->fresh_slow > TOO_MANY_SLOW * costs->fresh;
    costs->slow_above = too_many ? above(costs, bucket) : costs->upper_quarter;
    costs->p99 = seek_quantile(costs, 0.99, &bucket, &below);

    uint32_t first_slow = encode(costs->slow_above) >> BUCKET_SHIFT;
    double total = 0;
    double slow = 0;
    for (bucket = 0; bucket < HR_COST_BUCKETS; bucket++) {
        total += costs->seconds[bucket];
        slow += bucket >= first_slow ? costs->seconds[bucket] : 0;
    }
    costs->mean = total / costs->weight;
    costs->slow_share = slow / total;
    costs->fresh = costs->fresh_slow = 0;
}

static void forget_half(hr_costs *costs) {
    costs->weight = 0;
    costs->worst = 0;
    for (size_t bucket = 0; bucket < HR_COST_BUCKETS; bucket++) {
        /* A single outlier is forgotten after eight halvings. */
        double kept = costs->counts[bucket] > 1.0 / 128 ? 0.5 : 0;
        costs->counts[bucket] *= kept;
        costs->seconds[bucket] *= kept;
        costs->weight += costs->counts[bucket];
        if (kept > 0)
            costs->worst = costs->seconds[bucket] / costs->counts[bucket];
    }
}

void hr_costs_observe(hr_costs *costs, int64_t key, hr_cost cost) {
    cost.wall = fmin(fmax(cost.wall, 2e-9), LONGEST_NANOSECONDS * 1e-9);
    uint32_t bucket = encode(cost.wall) >> BUCKET_SHIFT;
    costs->counts[bucket] += 1;
    costs->seconds[bucket] += cost.wall;
    costs->weight += 1;
    costs->worst = fmax(costs->worst, cost.wall);
    costs->observed++;
    costs->fresh++;
    costs->fresh_slow += cost.wall > costs->upper_quarter;

    uint32_t *slot = hr_keytable_slot(&costs->keys, key);
    if (slot && *slot) {
        cost.wall = (cost.wall + decode(*slot >> 16)) / 2;
        cost.cpu = (cost.cpu + decode(*slot & 0xffff)) / 2;
    }
    if (slot)
        *slot = encode(cost.wall) << 16 | encode(cost.cpu);

    if (costs->weight >= 2 * HALF_LIFE)
        forget_half(costs);
    /* Often at first, while each observation still changes the picture. */
    if (costs->fresh >= REFRESH_EVERY || costs->fresh * (uint64_t)4 >= costs->observed)
        refresh(costs);
}

bool hr_costs_predict(const hr_costs *costs, int64_t key, hr_cost *cost) {
    uint32_t state = hr_keytable_get(&costs->keys, key);
    *cost = state ? (hr_cost){decode(state >> 16), decode(state & 0xffff)}
                  : (hr_cost){costs->median, costs->median};
    return state != 0;
}

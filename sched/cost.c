#include "sched/cost.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A time is stored in 16 bits: the leading bits of its value in nanoseconds as a float, which is
 * a logarithmic scale with 1,024 steps to the octave. Zero means unseen. */
#define CODE_SHIFT 13
#define CODE_BIAS (127U << 10)
#define BUCKET_SHIFT 7 /* eight histogram buckets to the octave */
#define SHORTEST 2e-9
#define LONGEST 1e3

#define REFRESH_EVERY 128
#define HALF_LIFE 16384.0     /* observations; longer than the gaps between rare slow samples */
#define CLEARLY_ABOVE 1.5     /* times the median */
#define NEVER_SLOW_BELOW 5e-4 /* a cost this small is mostly the operating system's jitter */
#define TOO_MANY_SLOW 0.35
#define LATEST_WEIGHT 0.75 /* of a key's last visit against all before */
#define FADING (1 - 1.0 / 128)
#define MOST_TRUST 4.0
#define DRIFT_BALANCE (REFRESH_EVERY * 3 / 4)

static double bounded(double seconds) {
    return seconds > LONGEST ? LONGEST : seconds > SHORTEST ? seconds : SHORTEST;
}

static uint32_t encode(double seconds) {
    float nanoseconds = (float)(bounded(seconds) * 1e9);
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
    costs->median_bucket = bucket;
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
    costs->fresh_balance = 0;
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

/* The bulk of the distribution has moved. Rare costs say nothing about that, and stay. */
static void forget_bulk(hr_costs *costs) {
    for (size_t bucket = 0; bucket < HR_COST_BUCKETS; bucket++) {
        if (costs->counts[bucket] < costs->weight / 64)
            continue;
        costs->counts[bucket] /= 2;
        costs->seconds[bucket] /= 2;
        costs->weight -= costs->counts[bucket];
    }
}

hr_cost hr_cost_of_state(uint32_t state) {
    return (hr_cost){.wall = decode(state >> 16), .cpu = decode(state & 0xffff)};
}

static void count(hr_costs *costs, double wall, double weight) {
    uint32_t bucket = encode(wall) >> BUCKET_SHIFT;
    costs->counts[bucket] += weight;
    costs->seconds[bucket] += wall * weight;
    costs->weight += weight;
    costs->worst = wall > costs->worst ? wall : costs->worst;
    costs->fresh_balance += (bucket > costs->median_bucket) - (bucket < costs->median_bucket);
}

static double believe(const hr_costs *costs, double remembered) {
    if (remembered <= costs->slow_above || remembered <= costs->mean || costs->remembered <= 0)
        return remembered;
    double trust = fmin(fmax(costs->came / costs->remembered, 0), MOST_TRUST);
    /* With no trust left, a key is no different from an unseen one. */
    double usual = trust < 1 ? costs->median + trust * (costs->mean - costs->median) : costs->mean;
    return usual + trust * (remembered - costs->mean);
}

static void check_prediction(hr_costs *costs, double remembered, double wall) {
    costs->knows_keys = true;
    if (remembered <= costs->slow_above || remembered <= costs->mean)
        return;
    double predicted = believe(costs, remembered);
    costs->remembered = FADING * costs->remembered + remembered - costs->mean;
    costs->came = FADING * costs->came + wall - costs->mean;
    costs->predicted = FADING * costs->predicted + predicted;
    costs->missed = FADING * costs->missed + fabs(wall - predicted);
    costs->doubt = fmin(costs->missed / costs->predicted, 1);
}

void hr_costs_observe(hr_costs *costs, int64_t key, hr_cost cost) {
    cost.wall = bounded(cost.wall);
    cost.cpu = bounded(cost.cpu);
    count(costs, cost.wall, 1);
    costs->observed++;
    costs->fresh++;
    costs->fresh_slow += cost.wall > costs->upper_quarter;
    costs->total.wall += cost.wall;
    costs->total.cpu += cost.cpu;
    costs->total.queued += cost.queued > 0 ? fmin(cost.queued, cost.wall) : 0;

    uint32_t *slot = hr_keytable_slot(&costs->keys, key);
    if (slot && *slot) {
        hr_cost before = hr_cost_of_state(*slot);
        check_prediction(costs, before.wall, cost.wall);
        cost.wall = before.wall + LATEST_WEIGHT * (cost.wall - before.wall);
        cost.cpu = before.cpu + LATEST_WEIGHT * (cost.cpu - before.cpu);
    }
    if (slot)
        *slot = encode(cost.wall) << 16 | encode(cost.cpu);

    if (costs->weight >= 2 * HALF_LIFE)
        forget_half(costs);
    if (costs->fresh >= REFRESH_EVERY && abs(costs->fresh_balance) > DRIFT_BALANCE)
        forget_bulk(costs);
    /* Often at first, while each observation still changes the picture. */
    if (costs->fresh >= REFRESH_EVERY || costs->fresh * (uint64_t)4 >= costs->observed)
        refresh(costs);
}

bool hr_costs_predict(const hr_costs *costs, int64_t key, hr_cost *cost) {
    uint32_t state = hr_keytable_get(&costs->keys, key);
    *cost =
        state ? hr_cost_of_state(state) : (hr_cost){.wall = costs->median, .cpu = costs->median};
    cost->wall = state ? believe(costs, cost->wall) : cost->wall;
    return state != 0;
}

bool hr_costs_restore(hr_costs *costs, const int64_t *keys, const uint32_t *states, size_t length) {
    /* Together they weigh no more than what one run remembers. */
    double weight = fmin(1, HALF_LIFE / (double)(length ? length : 1));
    for (size_t index = 0; index < length; index++) {
        if (!states[index])
            continue;
        uint32_t *slot = hr_keytable_slot(&costs->keys, keys ? keys[index] : (int64_t)index);
        if (!slot && costs->keys.sparse_count < HR_KEYTABLE_MAX_SPARSE)
            return false;
        hr_cost cost = hr_cost_of_state(states[index]);
        if (slot)
            *slot = encode(cost.wall) << 16 | encode(cost.cpu);
        count(costs, bounded(cost.wall), weight);
        costs->fresh_balance = 0;
        costs->knows_keys = true;
        costs->observed++;
    }
    if (costs->weight > 0)
        refresh(costs);
    return true;
}

#include "sched/storage.h"

#include <math.h>

#include "sched/keytable.h"

#define SHORTEST 1e-4
#define BUCKETS_TO_DOUBLE 8
#define REMEMBERED 4096 /* tries, about */
#define REFRESH_EVERY 16

#define FIRST_LIMIT 32
#define LEAST_LIMIT 2
#define CUT 0.7           /* of the limit, at an overload */
#define CAREFUL_GAIN 0.02 /* for each request from then on, so that share in each round */
#define QUEUEING 2.0      /* times the unloaded latency: more requests would only wait */
#define JITTER 5e-3
#define FORGETTING 1.005 /* for each refresh, since the store may simply have become slower */

#define HEDGE_SHARE 0.03 /* of requests */
#define MOST_HEDGES_OWED 4
#define MOST_HEDGES_SAVED 16
#define LEAST_HEDGE_AGE 0.02
#define UNKNOWN_HEDGE_AGE 2.0

#define FIRST_PAUSE 0.025

size_t hr_storage_limit(const hr_storage *storage) {
    return (size_t)(FIRST_LIMIT + storage->growth);
}

/* Hedges and cancelled requests need room beside those that the limit counts. */
static void set_limit(hr_storage *storage, double limit) {
    storage->growth = fmin(fmax(limit, LEAST_LIMIT), 0.75 * HR_MOST_TRANSFERS) - FIRST_LIMIT;
}

static double quantile(const hr_storage *storage, double share) {
    size_t bucket = 0;
    double below = storage->counts[0];
    while (below < share * storage->weight && bucket + 1 < HR_LATENCY_BUCKETS)
        below += storage->counts[++bucket];
    return SHORTEST * exp2((double)bucket / BUCKETS_TO_DOUBLE);
}

static void refresh(hr_storage *storage) {
    hr_storage_totals *totals = &storage->totals;
    totals->median = quantile(storage, 0.5);
    totals->p90 = quantile(storage, 0.9);
    totals->p99 = quantile(storage, 0.99);
    storage->unloaded = storage->observed > REFRESH_EVERY
                            ? fmin(totals->median, storage->unloaded * FORGETTING)
                            : totals->median;
    if (storage->weight < REMEMBERED)
        return;
    storage->weight /= 2;
    for (size_t bucket = 0; bucket < HR_LATENCY_BUCKETS; bucket++)
        storage->counts[bucket] /= 2;
}

void hr_storage_observe(hr_storage *storage, double seconds, bool was_full) {
    double bucket = round(BUCKETS_TO_DOUBLE * log2(fmax(seconds / SHORTEST, 1)));
    storage->counts[(size_t)fmin(bucket, HR_LATENCY_BUCKETS - 1)]++;
    storage->weight++;
    if (++storage->observed <= REFRESH_EVERY || storage->observed % REFRESH_EVERY == 0)
        refresh(storage);
    double limit = FIRST_LIMIT + storage->growth;
    if (was_full && seconds <= QUEUEING * storage->unloaded + JITTER)
        set_limit(storage, limit + (storage->was_overloaded ? CAREFUL_GAIN : 1));
}

void hr_storage_overloaded(hr_storage *storage, double started, double now) {
    if (started < storage->calm_from)
        return;
    storage->calm_from = now;
    storage->was_overloaded = true;
    set_limit(storage, CUT * (FIRST_LIMIT + storage->growth));
}

static double late_age(const hr_storage *storage) {
    return fmax(fmax(3 * storage->totals.median, 1.5 * storage->totals.p90), LEAST_HEDGE_AGE);
}

double hr_storage_hedge_age(const hr_storage *storage) {
    if (storage->hedges_owed + 1 > MOST_HEDGES_OWED)
        return INFINITY;
    return storage->observed >= REFRESH_EVERY ? late_age(storage)
                                              : fmax(late_age(storage), UNKNOWN_HEDGE_AGE);
}

void hr_storage_charge(hr_storage *storage, bool is_hedge) {
    storage->hedges_owed =
        fmax(storage->hedges_owed + (is_hedge ? 1 : -HEDGE_SHARE), -MOST_HEDGES_SAVED);
    storage->totals.hedges += is_hedge;
}

double hr_storage_lead(const hr_storage *storage) {
    return storage->observed ? late_age(storage) + storage->totals.median : 0;
}

double hr_retry_pause(unsigned tries, uint64_t seed) {
    double spread = ldexp((double)(hr_mix(seed, tries) >> 11), -53);
    return ldexp(FIRST_PAUSE, (int)(tries < HR_MOST_TRIES ? tries : HR_MOST_TRIES)) * (1 + spread) /
           4;
}

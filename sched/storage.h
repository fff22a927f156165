/* What is known of remote storage: how long it takes, and how many requests it bears. It starts out
 * zeroed. Times are in seconds. */
#ifndef HR_SCHED_STORAGE_H
#define HR_SCHED_STORAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_MOST_TRANSFERS 1024 /* in flight for one loader */
#define HR_MOST_TRIES 10
#define HR_LATENCY_BUCKETS 160

/* How a request ends. */
typedef enum hr_answer {
    HR_ANSWER_FETCHED,
    HR_ANSWER_LOCAL,      /* without a request: from the cache, or there was nothing to fetch */
    HR_ANSWER_REFUSED,    /* asking again would not help */
    HR_ANSWER_FAULT,      /* it may */
    HR_ANSWER_OVERLOADED, /* it may, and fewer should ask at once */
    HR_ANSWER_TOO_LARGE,  /* for its allowance, so it was not read */
    HR_ANSWER_CANCELLED
} hr_answer;

typedef struct hr_storage_totals {
    uint64_t requests, retries, hedges, failures; /* the first includes the next two */
    uint64_t local, bytes;
    double median, p90, p99; /* of recent tries, each from its first request to its bytes */
    size_t most_in_flight;
} hr_storage_totals;

typedef struct hr_storage {
    hr_storage_totals totals;
    double counts[HR_LATENCY_BUCKETS], weight;
    uint64_t observed;
    double unloaded;  /* the lowest that the median has lately been */
    double growth;    /* of the limit, beyond where it starts; may be negative */
    double calm_from; /* an overload of a request that started before this has been answered */
    bool was_overloaded;
    double hedges_owed; /* are paid off by ordinary requests */
} hr_storage;

size_t hr_storage_limit(const hr_storage *storage);
/* `was_full` if the limit has held other requests back. */
void hr_storage_observe(hr_storage *storage, double seconds, bool was_full);
void hr_storage_overloaded(hr_storage *storage, double started, double now);
/* How old a request must be to be repeated beside itself; INFINITY if none may be now. */
double hr_storage_hedge_age(const hr_storage *storage);
/* For each request, as it starts. */
void hr_storage_charge(hr_storage *storage, bool is_hedge);
/* How long a fetch takes if it has to be hedged. */
double hr_storage_lead(const hr_storage *storage);
/* The pause after so many failed tries. Different seeds spread it over a factor of two. */
double hr_retry_pause(unsigned tries, uint64_t seed);

#endif

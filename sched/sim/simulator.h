/* A training run on a virtual clock: Headrace's real scheduler, and models of two other loaders.
 *
 * Each worker has a core, moving and collating samples costs nothing, workers are persistent, and
 * every epoch is a fresh shuffle. Times are in seconds. */
#ifndef HR_SCHED_SIM_SIMULATOR_H
#define HR_SCHED_SIM_SIMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum hr_policy {
    HR_POLICY_HEADRACE,        /* in "samples" order, with a shuffle that cannot be foreseen */
    HR_POLICY_HEADRACE_STRICT, /* with one that can */
    HR_POLICY_TORCH,
    HR_POLICY_MINATO
} hr_policy;

typedef struct hr_scenario {
    hr_policy policy;
    const double *costs; /* of each key */
    size_t keys, batch_size, workers, epochs;
    double step;
    uint64_t seed;
    /* Headrace's workers on other machines. Their samples pass one link, one at a time. */
    size_t remote;
    double passage, round_trip;
    /* With a latency, Headrace fetches each sample first. A share of the requests is slow. */
    double latency, slow_latency, slow_share;
    double download; /* the time of one sample's bytes on the link */
} hr_scenario;

typedef struct hr_sim_result {
    double first_idleness, idleness; /* of the first epoch, and of those after it */
    size_t requests;
} hr_sim_result;

/* All counts must be above 0. False if memory is short. */
bool hr_simulate(const hr_scenario *scenario, hr_sim_result *result);

#endif

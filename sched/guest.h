/* What to do about the machine: a slow disk, and a GPU on one NUMA node. */
#ifndef HR_SCHED_GUEST_H
#define HR_SCHED_GUEST_H

#include "sched/cost.h"

/* Whether to read files ahead. Once it holds it stays, since reading ahead hides its cause. */
bool hr_reads_ahead(hr_costs *costs);

typedef struct hr_placement {
    size_t workers;    /* of each rank */
    size_t ranks;      /* on this machine */
    size_t gpus_near;  /* on the node of this rank's GPU; 0 if that is not known */
    size_t near, cpus; /* that this process may use: on that node, and in all */
} hr_placement;

/* Whether to bind a rank's workers to that node: not if it would gain nothing, or crowd them. */
bool hr_binds_near(hr_placement place);

typedef struct hr_launch {
    uint64_t ranks;    /* on this machine; at least 1 */
    uint64_t cpus;     /* that the launcher had for them all; 0 if it binds no rank */
    uint64_t promised; /* to each; or 0 */
} hr_launch;

/* For a rank that may run on `own` CPUs, under a quota for all the ranks. At least 1. */
size_t hr_cores_of_rank(hr_launch launch, uint64_t own, uint64_t quota);

#endif

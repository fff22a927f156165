#include "sched/guest.h"

#define LEAST_SAMPLES 16
#define WAITING_SHARE 0.15

bool hr_reads_ahead(hr_costs *costs) {
    hr_cost total = costs->total;
    costs->slow_storage |= costs->observed >= LEAST_SAMPLES &&
                           total.wall - total.cpu - total.queued > WAITING_SHARE * total.wall;
    return costs->slow_storage;
}

bool hr_binds_near(hr_placement place) {
    size_t ranks = place.gpus_near && place.gpus_near < place.ranks ? place.gpus_near : place.ranks;
    return ranks && place.workers <= place.near / ranks && place.near < place.cpus;
}

/* A launcher that binds its ranks spreads them evenly, so only some of them share these CPUs. */
size_t hr_cores_of_rank(hr_launch launch, uint64_t own, uint64_t quota) {
    uint64_t sharing = own && own < launch.cpus
                           ? (launch.ranks * own + launch.cpus - 1) / launch.cpus
                           : launch.ranks;
    uint64_t cores = launch.promised && launch.promised < own ? launch.promised
                     : launch.promised                        ? own
                                                              : own / sharing;
    cores = cores < quota / launch.ranks ? cores : quota / launch.ranks;
    return cores ? cores : 1;
}

/* Remote storage: it answers each request after a while, and then the bytes take turns on a link.
 */
#ifndef HR_SCHED_SIM_STORE_H
#define HR_SCHED_SIM_STORE_H

#include "sched/scheduler.h"
#include "sched/sim/simulator.h"

typedef struct hr_sim_request {
    hr_heap_node end; /* of its wait, and then of its download */
    bool has_answered;
} hr_sim_request;

typedef struct hr_sim_store {
    const hr_scenario *scenario;
    hr_sched *sched;
    hr_sim_request *requests; /* by slot */
    hr_heap ends;
    double link_free_at;
    uint64_t random, started;
} hr_sim_store;

/* It does nothing in a scenario without latency. It must be closed even if memory was short. */
bool hr_sim_store_open(hr_sim_store *store, const hr_scenario *scenario, hr_sched *sched);
void hr_sim_store_close(hr_sim_store *store);
/* Takes the scheduler's orders. */
void hr_sim_store_pump(hr_sim_store *store, double now);
/* The first of `ends` has come. */
void hr_sim_store_step(hr_sim_store *store, double now);

#endif

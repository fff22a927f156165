/* What the simulated policies share: the scenario's keys and costs, and its trainer. */
#ifndef HR_SCHED_SIM_TRAINER_H
#define HR_SCHED_SIM_TRAINER_H

#include "sched/scheduler.h"
#include "sched/sim/simulator.h"

typedef struct hr_sim_trainer {
    const hr_scenario *scenario;
    uint64_t random;
    size_t epoch, batches; /* `batches` in an epoch */
    double free_at;        /* when it asks for its next batch */
    double waited;
    hr_sim_result *result;
} hr_sim_trainer;

void hr_sim_shuffle(hr_sim_trainer *trainer, size_t *order);
/* The next batch was ready at `now`, or before. */
void hr_sim_receive_batch(hr_sim_trainer *trainer, double now);
void hr_sim_end_epoch(hr_sim_trainer *trainer);

/* Each runs all epochs. `order` is room for one. */
bool hr_sim_headrace(hr_sim_trainer *trainer, size_t *order);
bool hr_sim_torch(hr_sim_trainer *trainer, size_t *order);
bool hr_sim_minato(hr_sim_trainer *trainer, size_t *order);

static inline size_t hr_sim_batch_size(const hr_scenario *scenario, size_t batch) {
    size_t left = scenario->keys - batch * scenario->batch_size;
    return left < scenario->batch_size ? left : scenario->batch_size;
}

#endif

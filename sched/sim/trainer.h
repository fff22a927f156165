/* What the simulated policies share: the job's keys and costs, and its trainer. */
#ifndef HR_SCHED_SIM_TRAINER_H
#define HR_SCHED_SIM_TRAINER_H

#include "sched/sim/simulator.h"

typedef struct hr_sim_trainer {
    const hr_sim_job *job;
    uint64_t random;
    size_t epoch, batches; /* `batches` in an epoch */
    size_t received;       /* samples, in this epoch */
    double free_at;        /* when it asks for its next batch */
    double waited, mean_cost;
    hr_sim_result *result;
} hr_sim_trainer;

void hr_sim_shuffle(hr_sim_trainer *trainer, size_t *order);
void hr_sim_receive_sample(hr_sim_trainer *trainer, size_t key);
/* The batch whose samples were just received was ready at `now`, or before. */
void hr_sim_receive_batch(hr_sim_trainer *trainer, double now);
void hr_sim_end_epoch(hr_sim_trainer *trainer);

/* Each runs all epochs. `order` is room for one. */
bool hr_sim_headrace(hr_sim_trainer *trainer, size_t *order);
bool hr_sim_torch(hr_sim_trainer *trainer, size_t *order);
bool hr_sim_minato(hr_sim_trainer *trainer, size_t *order);

static inline double hr_sim_cost(const hr_sim_job *job, size_t epoch, size_t key) {
    return job->costs[epoch % job->rows * job->keys + key];
}

static inline size_t hr_sim_batch_size(const hr_sim_job *job, size_t batch) {
    size_t left = job->keys - batch * job->batch_size;
    return left < job->batch_size ? left : job->batch_size;
}

#endif

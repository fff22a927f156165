#include "sched/sim/trainer.h"

#include <stdlib.h>

void hr_sim_shuffle(hr_sim_trainer *trainer, size_t *order) {
    for (size_t index = 0; index < trainer->scenario->keys; index++) {
        size_t other = hr_scramble(++trainer->random) % (index + 1);
        order[index] = other < index ? order[other] : 0;
        order[other] = index;
    }
}

void hr_sim_receive_batch(hr_sim_trainer *trainer, double now) {
    double wait = now > trainer->free_at ? now - trainer->free_at : 0;
    trainer->waited += wait;
    trainer->free_at += wait + trainer->scenario->step;
}

static double idleness(const hr_sim_trainer *trainer, size_t epochs) {
    double busy = (double)(epochs * trainer->batches) * trainer->scenario->step;
    return trainer->waited > 0 ? trainer->waited / (trainer->waited + busy) : 0;
}

void hr_sim_end_epoch(hr_sim_trainer *trainer) {
    if (!trainer->epoch++) {
        trainer->result->first_idleness = idleness(trainer, 1);
        trainer->waited = 0;
    }
}

bool hr_simulate(const hr_scenario *scenario, hr_sim_result *result) {
    *result = (hr_sim_result){0};
    hr_sim_trainer trainer = {
        .scenario = scenario, .random = hr_scramble(scenario->seed), .result = result};
    trainer.batches = (scenario->keys - 1) / scenario->batch_size + 1;
    size_t *order = calloc(scenario->keys, sizeof *order);
    bool done =
        order && (scenario->policy == HR_POLICY_TORCH    ? hr_sim_torch
                  : scenario->policy == HR_POLICY_MINATO ? hr_sim_minato
                                                         : hr_sim_headrace)(&trainer, order);
    free(order);
    result->idleness = idleness(&trainer, scenario->epochs - 1);
    return done;
}

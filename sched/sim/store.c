#include "sched/sim/store.h"

#include <math.h>
#include <stdlib.h>

bool hr_sim_store_open(hr_sim_store *store, const hr_scenario *scenario, hr_sched *sched) {
    *store = (hr_sim_store){.scenario = scenario, .sched = sched, .random = scenario->seed};
    if (scenario->latency <= 0)
        return true;
    store->requests = calloc(HR_MOST_TRANSFERS, sizeof *store->requests);
    return store->requests && hr_heap_reserve(&store->ends, HR_MOST_TRANSFERS) &&
           hr_sched_begin_fetching(sched);
}

void hr_sim_store_close(hr_sim_store *store) {
    hr_heap_free(&store->ends);
    free(store->requests);
}

static double uniform(hr_sim_store *store) {
    return ldexp((double)(hr_scramble(store->random++) >> 11), -53);
}

void hr_sim_store_pump(hr_sim_store *store, double now) {
    const hr_scenario *scenario = store->scenario;
    for (const hr_transfer *next = NULL; (next = hr_sched_next_transfer(store->sched, now));) {
        hr_sim_request *request = &store->requests[next->slot];
        hr_heap_remove(&store->ends, &request->end);
        if (!next->ticket) {
            (void)hr_sched_transfer_done(store->sched, next->slot, now, HR_ANSWER_CANCELLED, 0);
            continue;
        }
        bool is_slow = uniform(store) < scenario->slow_share;
        double latency = is_slow ? scenario->slow_latency : scenario->latency;
        request->has_answered = false;
        hr_heap_insert(&store->ends, &request->end, now + latency * (0.9 + 0.2 * uniform(store)));
        store->started++;
    }
}

void hr_sim_store_step(hr_sim_store *store, double now) {
    hr_sim_request *request = HR_OWNER(hr_heap_top(&store->ends), hr_sim_request, end);
    hr_heap_remove(&store->ends, &request->end);
    if (request->has_answered) {
        (void)hr_sched_transfer_done(store->sched, (size_t)(request - store->requests), now,
                                     HR_ANSWER_FETCHED, 1);
        return;
    }
    request->has_answered = true;
    store->link_free_at = fmax(store->link_free_at, now) + store->scenario->download;
    hr_heap_insert(&store->ends, &request->end, store->link_free_at);
}

#include "sched/fair.h"

#include <math.h>
#include <stdbool.h>

#define TURN 0.02 /* seconds that a worker stays with a party, about */
/* Seconds for each worker that a party may save up while it has no work. */
#define MOST_CREDIT 0.5

static double progress(const hr_party *party) {
    return party->worked / party->weight + party->forgiven;
}

static bool is_content(const hr_party *party, size_t workers) {
    return party->demand < workers && party->demand <= party->allowed;
}

void hr_fair_allot(hr_party *parties, size_t count, size_t workers) {
    hr_party *end = parties + count;
    double behind = INFINITY; /* the least progress of those that could use more */
    double ahead = 0;
    for (const hr_party *party = parties; party < end; party++) {
        behind = is_content(party, workers) ? behind : fmin(behind, progress(party));
        ahead = fmax(ahead, progress(party));
    }
    size_t before[HR_MAX_PARTIES] = {0};
    for (hr_party *party = parties; party < end; party++) {
        double least = fmin(behind, ahead) - MOST_CREDIT * (double)workers / party->weight;
        if (is_content(party, workers))
            party->forgiven += fmax(least - progress(party), 0);
        before[party - parties] = party->allowed;
        party->allowed = 0;
    }
    for (size_t worker = 0; worker < workers; worker++) {
        hr_party *next = NULL;
        double lowest = INFINITY;
        for (hr_party *party = parties; party < end; party++) {
            double turns = (double)party->allowed - (party->allowed < before[party - parties]);
            double reached = progress(party) + turns * TURN / party->weight;
            if (party->allowed < party->demand && reached < lowest) {
                next = party;
                lowest = reached;
            }
        }
        if (!next)
            return;
        next->allowed++;
    }
}

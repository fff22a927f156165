/* A trainer whose GPU is time-sliced takes several batches quickly and then pauses. The loader
 * then has the pause to prepare all of them. */
#include <math.h>

#include "sched/state.h"

#define QUICK 0.7 /* of the mean step */
#define PAUSE 2.0
#define SHORTEST_PAUSE 5e-3
#define LONGEST_BURST 32     /* pauses that are further apart are for something else */
#define LEAST_SLICED_BURST 3 /* until longer ones have been seen */
#define FADING 0.995

void hr_sched_note_step(hr_sched *sched, double step) {
    sched->burst *= FADING;
    if (step < QUICK * sched->mean_step) {
        sched->quick_steps++;
        return;
    }
    bool paused = step > fmax(PAUSE * sched->mean_step, SHORTEST_PAUSE);
    size_t run = paused && sched->quick_steps <= LONGEST_BURST ? sched->quick_steps : 0;
    /* Only what comes twice in a row is a pattern. */
    sched->burst =
        fmax(sched->burst, (double)(run < sched->last_quick_steps ? run : sched->last_quick_steps));
    sched->last_quick_steps = run;
    sched->quick_steps = 0;
}

size_t hr_sched_burst(const hr_sched *sched) {
    /* Workers that never catch up would only fill more memory. */
    size_t seen = hr_sched_overloaded(sched) ? 0 : (size_t)round(sched->burst);
    return sched->settings.time_sliced && seen < LEAST_SLICED_BURST ? LEAST_SLICED_BURST : seen;
}

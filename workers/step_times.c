#include "workers/step_times.h"

#include <string.h>

#include "workers/thread.h"

static _Thread_local hr_step_times *own;

void hr_step_times_add(hr_step_times *step_times, const char *name, double seconds) {
    const size_t room = sizeof step_times->list->name - 1;
    size_t place = 0;
    while (place < step_times->count && place + 1 < HR_MOST_STEP_TIMES &&
           strncmp(step_times->list[place].name, name, room) != 0)
        place++;
    hr_step_time *step = &step_times->list[place];
    if (place == step_times->count) {
        name = ++step_times->count < HR_MOST_STEP_TIMES ? name : "other steps";
        *step = (hr_step_time){0};
        memcpy(step->name, name, strnlen(name, room));
    }
    step->seconds += seconds;
}

hr_step_time hr_step_times_take(hr_step_times *step_times) {
    if (!step_times->count)
        return (hr_step_time){0};
    hr_step_time *longest = step_times->list;
    for (hr_step_time *step = step_times->list; step < step_times->list + step_times->count; step++)
        longest = step->seconds > longest->seconds ? step : longest;
    hr_step_time taken = *longest;
    *longest = step_times->list[--step_times->count];
    return taken;
}

void hr_step_times_begin(hr_step_times *step_times) {
    own = step_times;
    if (step_times) {
        step_times->count = 0;
        step_times->ended = hr_now();
    }
}

void hr_step_ended(const char *name) {
    if (!own)
        return;
    double now = hr_now();
    hr_step_times_add(own, name, now - own->ended);
    own->ended = now;
}

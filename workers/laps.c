#include "workers/laps.h"

#include <string.h>

#include "workers/thread.h"

static _Thread_local hr_laps *own;

void hr_laps_add(hr_laps *laps, const char *name, double seconds) {
    const size_t room = sizeof laps->list->name - 1;
    size_t place = 0;
    while (place < laps->count && place + 1 < HR_MOST_LAPS &&
           strncmp(laps->list[place].name, name, room) != 0)
        place++;
    hr_lap *lap = &laps->list[place];
    if (place == laps->count) {
        name = ++laps->count < HR_MOST_LAPS ? name : "other steps";
        *lap = (hr_lap){0};
        memcpy(lap->name, name, strnlen(name, room));
    }
    lap->seconds += seconds;
}

hr_lap hr_laps_take(hr_laps *laps) {
    if (!laps->count)
        return (hr_lap){0};
    hr_lap *longest = laps->list;
    for (hr_lap *lap = laps->list; lap < laps->list + laps->count; lap++)
        longest = lap->seconds > longest->seconds ? lap : longest;
    hr_lap taken = *longest;
    *longest = laps->list[--laps->count];
    return taken;
}

void hr_laps_begin(hr_laps *laps) {
    own = laps;
    if (laps) {
        laps->count = 0;
        laps->ended = hr_now();
    }
}

void hr_lap_end(const char *name) {
    if (!own)
        return;
    double now = hr_now();
    hr_laps_add(own, name, now - own->ended);
    own->ended = now;
}

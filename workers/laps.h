/* The time that each step of a sample takes, by the step's name. */
#ifndef HR_WORKERS_LAPS_H
#define HR_WORKERS_LAPS_H

#include <stddef.h>

#define HR_MOST_LAPS 48 /* the last one gathers all further names */

typedef struct hr_lap {
    char name[56];
    double seconds;
} hr_lap;

typedef struct hr_laps {
    size_t count;
    double ended; /* the last one, on the clock of hr_now */
    hr_lap list[HR_MOST_LAPS];
} hr_laps;

/* A long name is cut short, and need not end with a zero. */
void hr_laps_add(hr_laps *laps, const char *name, double seconds);
/* Removes the longest. Its time is 0 if there is none. */
hr_lap hr_laps_take(hr_laps *laps);

/* The calling thread's laps go there from now on; with NULL, nowhere. */
void hr_laps_begin(hr_laps *laps);
/* The step of that name has just ended. */
void hr_lap_end(const char *name);

#endif

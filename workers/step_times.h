/* The time that each step of a sample takes, by the step's name. */
#ifndef HR_WORKERS_STEP_TIMES_H
#define HR_WORKERS_STEP_TIMES_H

#include <stddef.h>

#define HR_MOST_STEP_TIMES 48 /* the last one gathers all further names */

typedef struct hr_step_time {
    char name[56];
    double seconds;
} hr_step_time;

typedef struct hr_step_times {
    size_t count;
    double ended; /* the last one, on the clock of hr_now */
    hr_step_time list[HR_MOST_STEP_TIMES];
} hr_step_times;

/* A long name is cut short, and need not end with a zero. */
void hr_step_times_add(hr_step_times *step_times, const char *name, double seconds);
/* Removes the longest. Its time is 0 if there is none. */
hr_step_time hr_step_times_take(hr_step_times *step_times);

/* The calling thread's step times go there from now on; with NULL, nowhere. */
void hr_step_times_begin(hr_step_times *step_times);
/* The step of that name has just ended. */
void hr_step_ended(const char *name);

#endif

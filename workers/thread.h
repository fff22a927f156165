/* Threads and clocks, as the runtime needs them. */
#ifndef HR_WORKERS_THREAD_H
#define HR_WORKERS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

#include "headrace/error.h"

/* Seconds on the monotonic clock. */
double hr_now(void);

/* A clock of the time that the calling thread has waited for a core. Where the kernel does not
 * tell, the descriptor is -1. The caller closes it. */
int hr_queue_clock_open(void);

/* The calling thread's clocks at one moment. */
typedef struct hr_stamp {
    double wall, cpu, queued; /* `queued` is negative if it is not known */
    long sleeps;
} hr_stamp;

/* `wall` is all the time, and holds the other three. */
typedef struct hr_spent {
    double wall, cpu, queued, stolen;
} hr_spent;

hr_stamp hr_stamp_now(int queue_clock);
/* Time in which a thread neither ran, slept nor waited for a core has been stolen by a hypervisor.
 * Sleep has no clock, so that can be told only for a thread that has not slept. */
hr_spent hr_spent_between(hr_stamp start, hr_stamp end);

/* The thread takes no asynchronous signals: those belong to the program that uses the loader. */
hr_status hr_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                          hr_error *error);
/* From now on, waking the calling thread does not interrupt the trainer. Its share of the CPU
 * stays the same. */
void hr_thread_be_patient(void);

bool hr_condition_init(pthread_cond_t *condition);
/* Both, or neither. */
bool hr_monitor_init(pthread_mutex_t *lock, pthread_cond_t *condition);
/* `deadline` is on the clock of hr_now, and may be INFINITY. May return early. */
void hr_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

#endif

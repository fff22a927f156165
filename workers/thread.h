/* Threads and clocks, as the runtime needs them. */
#ifndef HR_WORKERS_THREAD_H
#define HR_WORKERS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

#include "headrace/error.h"

/* Seconds on the monotonic clock, and of this thread's CPU time. */
double hr_now(void);
double hr_cpu_now(void);

/* A clock of the time that the calling thread has waited for a core. Where the kernel does not
 * tell, the descriptor is -1 and the clock stands still. The caller closes it. */
int hr_queue_clock_open(void);
double hr_queue_clock_read(int clock);

/* The thread takes no asynchronous signals: those belong to the program that uses the loader. */
hr_status hr_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                          hr_error *error);
/* From now on, waking the calling thread does not interrupt the trainer. Its share of the CPU
 * stays the same. */
void hr_thread_be_patient(void);

bool hr_condition_init(pthread_cond_t *condition);
/* `deadline` is on the clock of hr_now, and may be INFINITY. May return early. */
void hr_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

#endif

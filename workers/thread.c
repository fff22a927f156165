#include "workers/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define FAR_FUTURE 1e15
#define LEAST_STOLEN 2e-4 /* the clocks are not read at one instant */

static double read_clock(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) ? 0 : (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

double hr_now(void) {
    return read_clock(CLOCK_MONOTONIC);
}

int hr_queue_clock_open(void) {
    return open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
}

static double read_queue_clock(int clock) {
    char text[96] = {0};
    const char *second =
        clock >= 0 && pread(clock, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : NULL;
    return second ? (double)strtoull(second, NULL, 10) * 1e-9 : -1;
}

hr_stamp hr_stamp_now(int queue_clock) {
    struct rusage usage;
    hr_stamp stamp = {.sleeps = getrusage(RUSAGE_THREAD, &usage) ? -1 : usage.ru_nvcsw};
    stamp.queued = read_queue_clock(queue_clock);
    stamp.cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
    stamp.wall = hr_now();
    return stamp;
}

hr_spent hr_spent_between(hr_stamp start, hr_stamp end) {
    bool knows_queue = start.queued >= 0 && end.queued >= 0;
    hr_spent spent = {end.wall - start.wall, end.cpu - start.cpu,
                      knows_queue ? end.queued - start.queued : 0, 0};
    double rest = spent.wall - spent.cpu - spent.queued;
    if (knows_queue && start.sleeps >= 0 && start.sleeps == end.sleeps && rest > LEAST_STOLEN)
        spent.stolen = rest;
    return spent;
}

hr_status hr_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                          hr_error *error) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    /* A fault must still reach the program's crash reporter. */
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    for (size_t index = 0; index < sizeof faults / sizeof faults[0]; index++)
        sigdelset(&blocked, faults[index]);
    int code = pthread_sigmask(SIG_BLOCK, &blocked, &before);
    if (!code) {
        code = pthread_create(thread, NULL, run, argument);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    if (code) {
        errno = code;
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot start the thread %s: %m", name);
    }
    (void)pthread_setname_np(*thread, name); /* only for debuggers */
    return HR_OK;
}

void hr_thread_be_patient(void) {
    /* A policy that the user chose stays, and a sandbox may refuse the change. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        (void)sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

bool hr_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes))
        return false;
    bool made = !pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC) &&
                !pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
    return made;
}

bool hr_monitor_init(pthread_mutex_t *lock, pthread_cond_t *condition) {
    if (pthread_mutex_init(lock, NULL))
        return false;
    if (hr_condition_init(condition))
        return true;
    pthread_mutex_destroy(lock);
    return false;
}

void hr_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    if (deadline > FAR_FUTURE) {
        pthread_cond_wait(condition, lock);
        return;
    }
    struct timespec until = {.tv_sec = (time_t)deadline};
    until.tv_nsec = (long)((deadline - (double)until.tv_sec) * 1e9);
    pthread_cond_timedwait(condition, lock, &until);
}

/* What a loader and one of its worker processes say to each other, over a SOCK_SEQPACKET socket.
 * Both are the same build, so there is no version.
 *
 *     loader: ARENA (with its descriptor)         worker: READY
 *     loader: SAMPLES or COLLATE, with a grant    worker: NEED, if a result does not fit
 *     loader: GRANT                               worker: DONE
 *
 * An assignment's tasks lie in the arena. The worker claims each before it starts it and publishes
 * each when it ends, so the loader can at any moment, and without a lock that a dead worker might
 * hold, collect what is finished, take back what is not started, and name what is running. */
#ifndef HR_WORKERS_PROTOCOL_H
#define HR_WORKERS_PROTOCOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "workers/step_times.h"

#define HR_STEP_TIMES_IN_MESSAGE 4

/* Set in `claimed` by the loader: no further task may be claimed. The first task is exempt,
 * or a worker that is slow to wake would lose every assignment before it began. */
#define HR_ASSIGNMENT_STOPPED ((uint64_t)1 << 63)

typedef enum hr_result {
    HR_RESULT_VALUE,
    HR_RESULT_ERROR,
    HR_RESULT_IMMOBILE, /* the sample was made, but cannot be written */
    HR_RESULT_RETRY     /* a batch has failed as a whole; the worker asks to probe its samples */
} hr_result;

typedef struct hr_span {
    uint64_t offset, size; /* in the arena; a size of 0 means none */
} hr_span;

typedef struct hr_task {
    int64_t key;
    uint64_t seed, fixed_seed;
    hr_span name;    /* the key, pickled, unless it is a plain integer */
    hr_span record;  /* the sample: the result of SAMPLES, or an input of COLLATE */
    hr_span fetched; /* as in datasets/fetched.h */
    double seconds;
    hr_result result;
} hr_task;

typedef struct hr_assignment_sheet {
    _Atomic uint64_t claimed, finished;
    uint64_t count;
    hr_task tasks[];
} hr_assignment_sheet;

typedef enum hr_message_type {
    HR_MESSAGE_ARENA,
    HR_MESSAGE_SAMPLES,
    HR_MESSAGE_COLLATE,
    HR_MESSAGE_GRANT,
    HR_MESSAGE_READY,
    HR_MESSAGE_NEED,
    HR_MESSAGE_DONE
} hr_message_type;

typedef struct hr_message {
    hr_message_type type;
    hr_result result; /* of a collation */
    hr_span sheet;
    hr_span space;             /* a grant, the size that is needed, or a collation's record */
    uint64_t seed, fixed_seed; /* for a collation */
    uint64_t probe;   /* 1: try each sample alone first, so that a failure is laid to its key */
    uint64_t samples; /* in a bound batch */
    double cpu_share, queued_share, stolen_share; /* of the assignment's wall time */
    double writing_share;
    double seconds; /* that the assignment has taken; or from the loader, may take before it
                       overruns */
    hr_step_time step_times[HR_STEP_TIMES_IN_MESSAGE];
    hr_step_time images[HR_STEP_TIMES_IN_MESSAGE]; /* as in the journal */
} hr_message;

/* `descriptor` is passed along unless it is -1. False, with errno set, on failure. */
bool hr_message_send(int socket, const hr_message *message, int descriptor);
/* 1 for a message, 0 if the peer is gone, -1 with errno set otherwise. A descriptor is accepted
 * only if `descriptor` is not NULL. */
int hr_message_receive(int socket, hr_message *message, int *descriptor, bool wait);

#endif

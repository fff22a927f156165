/* A stand-in for the CUDA runtime with two GPUs, whose memory is the host's.
 *
 * A copy happens as late as CUDA would allow: only when something waits for it, and then after only
 * what it was ordered behind. So a buffer that is reused too early, or an event that is not waited
 * for, gives wrong bytes every time. */
#ifndef HR_TESTS_GPU_CUDART_H
#define HR_TESTS_GPU_CUDART_H

#include "loader/device/cuda.h"

#pragma GCC visibility push(default)

#define DECLARE(result, name, parameters) result name parameters;
HR_CUDA_FUNCTIONS(DECLARE)

typedef enum stand_in_count {
    STAND_IN_LIVE,       /* allocations, registrations, streams and events */
    STAND_IN_FAULTS,     /* misuses, and errors that nobody has cleared */
    STAND_IN_SENT_AHEAD, /* bytes from pinned memory, on a stream that is not the default one */
    STAND_IN_FAILURES,   /* that were asked for and have happened */
    STAND_IN_ALLOCATED,  /* bytes that cudaMalloc has ever given */
    STAND_IN_COUNTS
} stand_in_count;

long stand_in_read(stand_in_count which);
/* Of the calls whose names begin with `prefix`, `skipped` succeed and then `times` fail. */
void stand_in_fail(const char *prefix, long skipped, long times);

#pragma GCC visibility pop

#endif

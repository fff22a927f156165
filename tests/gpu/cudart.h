/* A stand-in for the CUDA runtime with eight GPUs, whose memory is the host's.
 *
 * A copy happens as late as CUDA would allow: only when something waits for it, and then after only
 * what it was ordered behind. So a buffer that is reused too early, or an event that is not waited
 * for, gives wrong bytes every time.
 *
 * Apart from that, each stream is a timeline on a virtual clock, which the host advances only by
 * waiting or by stand_in_pass. Most calls make a context on the thread's current GPU, and while a
 * graph is captured some are faults outside the relaxed mode. */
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
    STAND_IN_CONTEXTS,   /* a bit for each GPU */
    STAND_IN_COUNTS
} stand_in_count;

int cudaGetDevice(int *device);
int cudaEventQuery(hr_cuda_event event);
int cudaEventElapsedTime(float *milliseconds, hr_cuda_event start, hr_cuda_event end);

void stand_in_forget_contexts(void);
/* As torch does, it changes the thread's GPU without making a context. */
void stand_in_go_back(int device);
void stand_in_capture(bool is_on);
/* The host works for so long. Returns its time. */
double stand_in_pass(double seconds);
/* Queues a kernel on the current GPU's default stream, and returns when it will end. */
double stand_in_compute(double seconds);
long stand_in_read(stand_in_count which);
/* Of the calls whose names begin with `prefix`, `skipped` succeed and then `times` fail. */
void stand_in_fail(const char *prefix, long skipped, long times);

#pragma GCC visibility pop

#endif

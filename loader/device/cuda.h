/* The few calls of the CUDA runtime that the ring makes. They are the same in CUDA 11 to 13, and
 * tests/gpu/prototypes.cc holds them against the toolkit's headers. */
#ifndef HR_LOADER_DEVICE_CUDA_H
#define HR_LOADER_DEVICE_CUDA_H

#include "headrace/error.h"
#include "loader/device/library.h"

#define HR_CUDA_HOST_TO_DEVICE 1
#define HR_CUDA_DEVICE_TO_DEVICE 3
#define HR_CUDA_STREAM_NON_BLOCKING 1
#define HR_CUDA_EVENT_BLOCKING_SYNC 1
#define HR_CUDA_EVENT_DISABLE_TIMING 2
#define HR_CUDA_CAPTURE_RELAXED 2

typedef struct CUstream_st *hr_cuda_stream;
typedef struct CUevent_st *hr_cuda_event;

/* clang-format off */
#define HR_CUDA_FUNCTIONS(F) \
    F(const char *, cudaGetErrorString, (int)) \
    F(int, cudaGetLastError, (void)) \
    F(int, cudaGetDeviceCount, (int *)) \
    F(int, cudaSetDevice, (int)) \
    F(int, cudaDeviceGetPCIBusId, (char *, int, int)) \
    F(int, cudaThreadExchangeStreamCaptureMode, (int *)) \
    F(int, cudaMalloc, (void **, size_t)) \
    F(int, cudaFree, (void *)) \
    F(int, cudaHostRegister, (void *, size_t, unsigned)) \
    F(int, cudaHostUnregister, (void *)) \
    F(int, cudaHostAlloc, (void **, size_t, unsigned)) \
    F(int, cudaFreeHost, (void *)) \
    F(int, cudaStreamCreateWithFlags, (hr_cuda_stream *, unsigned)) \
    F(int, cudaStreamSynchronize, (hr_cuda_stream)) \
    F(int, cudaStreamDestroy, (hr_cuda_stream)) \
    F(int, cudaStreamWaitEvent, (hr_cuda_stream, hr_cuda_event, unsigned)) \
    F(int, cudaEventCreateWithFlags, (hr_cuda_event *, unsigned)) \
    F(int, cudaEventRecord, (hr_cuda_event, hr_cuda_stream)) \
    F(int, cudaEventSynchronize, (hr_cuda_event)) \
    F(int, cudaEventDestroy, (hr_cuda_event)) \
    F(int, cudaMemcpyAsync, (void *, const void *, size_t, int, hr_cuda_stream))
/* clang-format on */

typedef struct hr_cuda {
    HR_CUDA_FUNCTIONS(HR_DECLARE_FUNCTION)
} hr_cuda;

/* `path` names the runtime, or a library that is linked to it. With NULL it prefers a copy that is
 * loaded already. It is never unloaded. */
hr_status hr_cuda_open(hr_cuda *table, const char *path, hr_error *error);

#endif

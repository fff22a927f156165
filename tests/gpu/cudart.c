#include "tests/gpu/cudart.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#include "sched/list.h"

#define GPUS 8
#define REFUSED 2
#define NOT_READY 600
#define BUS_SPEED 1e10 /* bytes a second */
#define GPU_SPEED 1e12

/* A wait if it has `other`, and otherwise a copy. */
typedef struct operation {
    struct operation *next;
    void *to;
    const void *from;
    size_t size;
    hr_cuda_stream other;
    size_t until;
    uint8_t staged[];
} operation;

/* Streams stay in memory, because a wait may outlive one. */
struct CUstream_st {
    operation *first, *last;
    size_t queued, done;
    int device;
    double free_at;
    hr_cuda_stream older;
};

struct CUevent_st {
    hr_cuda_stream stream;
    size_t until;
    int device;
    double time;
};

typedef struct region {
    hr_link link;
    const char *start;
    size_t size;
    bool on_gpu;
} region;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st default_streams[GPUS];
static hr_cuda_stream streams;
static double now = 1;
static bool is_capturing;
static hr_link regions = {&regions, &regions};
static long counts[STAND_IN_COUNTS];
static char failing[64];
static long to_skip, to_fail;
static _Thread_local int current_device, last_error, capture_mode;

static int end(int code) {
    counts[STAND_IN_FAULTS] += code && !last_error;
    last_error = code ? code : last_error;
    pthread_mutex_unlock(&lock);
    return code;
}

static bool begin_or_fail(const char *name) {
    pthread_mutex_lock(&lock);
    if (strncmp(name, failing, strlen(failing)) != 0 || to_skip-- > 0 || to_fail-- <= 0)
        return false;
    counts[STAND_IN_FAILURES]++;
    return end(REFUSED);
}

#define BEGIN_WITHOUT_CONTEXT()                                                                    \
    if (begin_or_fail(__func__))                                                                   \
    return REFUSED

#define BEGIN()                                                                                    \
    BEGIN_WITHOUT_CONTEXT();                                                                       \
    counts[STAND_IN_CONTEXTS] |= 1L << current_device

static void disturb_capture(void) {
    counts[STAND_IN_FAULTS] += is_capturing && capture_mode != HR_CUDA_CAPTURE_RELAXED;
}

static double later(double first, double second) {
    return first > second ? first : second;
}

/* Returns when it ends. */
static double occupy(hr_cuda_stream stream, double seconds) {
    return stream->free_at = later(stream->free_at, now) + seconds;
}

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

static void run(hr_cuda_stream stream, size_t until) {
    while (stream && stream->done < until && stream->first) {
        operation *next = stream->first;
        stream->first = next->next;
        stream->done++;
        if (next->other)
            run(next->other, next->until);
        else
            memcpy(next->to, next->from, next->size);
        free(next);
    }
}

static hr_cuda_stream named(hr_cuda_stream stream) {
    hr_cuda_stream own = &default_streams[current_device];
    if (!stream && own->free_at == 0) { /* its first use */
        *own = (struct CUstream_st){.device = current_device, .free_at = -1, .older = streams};
        streams = own;
    }
    return stream ? stream : own;
}

static operation *queue(hr_cuda_stream stream, size_t staged) {
    operation *made = allocate(sizeof *made + staged);
    *(stream->first ? &stream->last->next : &stream->first) = made;
    stream->last = made;
    stream->queued++;
    return made;
}

static region *region_of(const char *address, size_t size) {
    HR_LIST_EACH (link, &regions) {
        region *found = HR_OWNER(link, region, link);
        if (address >= found->start && address + size <= found->start + found->size)
            return found;
    }
    return NULL;
}

static int add_region(const void *start, size_t size, bool on_gpu) {
    disturb_capture();
    region *made = allocate(sizeof *made);
    *made = (region){.start = start, .size = size, .on_gpu = on_gpu};
    hr_list_append(&regions, &made->link);
    counts[STAND_IN_LIVE]++;
    return end(0);
}

/* The real calls may wait for queued copies. Here it is a fault to leave one. */
static int remove_region(const void *start, bool on_gpu) {
    disturb_capture();
    region *found = region_of(start, 1);
    counts[STAND_IN_FAULTS] += !found || found->on_gpu != on_gpu;
    for (hr_cuda_stream stream = streams; stream; stream = stream->older) {
        bool needed = false;
        for (const operation *next = stream->first; next; next = next->next)
            needed |= next->from == start || next->to == start;
        counts[STAND_IN_FAULTS] += needed && !counts[STAND_IN_FAILURES];
        if (needed)
            run(stream, SIZE_MAX);
    }
    if (found)
        hr_list_remove(&found->link);
    free(found);
    counts[STAND_IN_LIVE]--;
    return end(0);
}

long stand_in_read(stand_in_count which) {
    pthread_mutex_lock(&lock);
    long count = counts[which];
    pthread_mutex_unlock(&lock);
    return count;
}

void stand_in_forget_contexts(void) {
    pthread_mutex_lock(&lock);
    counts[STAND_IN_CONTEXTS] = 0;
    pthread_mutex_unlock(&lock);
}

void stand_in_go_back(int device) {
    current_device = device;
}

void stand_in_capture(bool is_on) {
    pthread_mutex_lock(&lock);
    is_capturing = is_on;
    pthread_mutex_unlock(&lock);
}

double stand_in_pass(double seconds) {
    pthread_mutex_lock(&lock);
    double time = now += seconds;
    pthread_mutex_unlock(&lock);
    return time;
}

double stand_in_compute(double seconds) {
    pthread_mutex_lock(&lock);
    double ends = occupy(named(NULL), seconds);
    pthread_mutex_unlock(&lock);
    return ends;
}

void stand_in_fail(const char *prefix, long skipped, long times) {
    pthread_mutex_lock(&lock);
    (void)snprintf(failing, sizeof failing, "%s", prefix);
    to_skip = skipped;
    to_fail = times;
    counts[STAND_IN_FAILURES] = 0;
    pthread_mutex_unlock(&lock);
}

const char *cudaGetErrorString(int code) {
    return code ? "the stand-in has refused" : "no error";
}

int cudaGetLastError(void) {
    int code = last_error;
    last_error = 0;
    pthread_mutex_lock(&lock);
    counts[STAND_IN_FAULTS] -= code != 0;
    pthread_mutex_unlock(&lock);
    return code;
}

int cudaGetDeviceCount(int *count) {
    BEGIN_WITHOUT_CONTEXT();
    *count = GPUS;
    return end(0);
}

int cudaGetDevice(int *device) {
    BEGIN_WITHOUT_CONTEXT();
    *device = current_device;
    return end(0);
}

int cudaSetDevice(int device) {
    BEGIN_WITHOUT_CONTEXT();
    current_device = device;
    counts[STAND_IN_CONTEXTS] |= 1L << device;
    return end(0);
}

int cudaDeviceGetPCIBusId(char *text, int size, int device) {
    BEGIN_WITHOUT_CONTEXT();
    return end(snprintf(text, (size_t)size, "0000:%02X:00.0", 0x1a + device) < 0);
}

int cudaThreadExchangeStreamCaptureMode(int *mode) {
    BEGIN();
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return end(0);
}

int cudaMalloc(void **memory, size_t size) {
    BEGIN();
    counts[STAND_IN_ALLOCATED] += (long)size;
    return add_region(*memory = allocate(size), size, true);
}

/* The three calls that give memory back never fail here, so that nothing leaks. */
int cudaFree(void *memory) {
    pthread_mutex_lock(&lock);
    remove_region(memory, true);
    free(memory);
    return 0;
}

int cudaHostUnregister(void *memory) {
    pthread_mutex_lock(&lock);
    return remove_region(memory, false);
}

int cudaFreeHost(void *memory) {
    cudaHostUnregister(memory);
    free(memory);
    return 0;
}

int cudaHostRegister(void *memory, size_t size, unsigned flags) {
    (void)flags;
    BEGIN();
    return add_region(memory, size, false);
}

int cudaHostAlloc(void **memory, size_t size, unsigned flags) {
    (void)flags;
    BEGIN();
    return add_region(*memory = allocate(size), size, false);
}

int cudaStreamCreateWithFlags(hr_cuda_stream *stream, unsigned flags) {
    BEGIN();
    counts[STAND_IN_FAULTS] += flags != HR_CUDA_STREAM_NON_BLOCKING;
    *stream = allocate(sizeof **stream);
    **stream = (struct CUstream_st){.device = current_device, .older = streams};
    streams = *stream;
    counts[STAND_IN_LIVE]++;
    return end(0);
}

int cudaStreamSynchronize(hr_cuda_stream stream) {
    BEGIN();
    disturb_capture();
    run(named(stream), SIZE_MAX);
    now = later(now, named(stream)->free_at);
    return end(0);
}

int cudaStreamDestroy(hr_cuda_stream stream) {
    (void)stream;
    pthread_mutex_lock(&lock);
    counts[STAND_IN_LIVE]--;
    return end(0);
}

int cudaStreamWaitEvent(hr_cuda_stream stream, hr_cuda_event event, unsigned flags) {
    (void)flags;
    BEGIN();
    named(stream)->free_at = later(named(stream)->free_at, event->time > 0 ? event->time : -1);
    if (event->stream)
        *queue(named(stream), 0) = (operation){.other = event->stream, .until = event->until};
    return end(0);
}

int cudaEventCreateWithFlags(hr_cuda_event *event, unsigned flags) {
    BEGIN();
    counts[STAND_IN_FAULTS] += !(flags & HR_CUDA_EVENT_BLOCKING_SYNC);
    *event = allocate(sizeof **event);
    (*event)->device = current_device;
    counts[STAND_IN_LIVE]++;
    return end(0);
}

int cudaEventRecord(hr_cuda_event event, hr_cuda_stream stream) {
    BEGIN();
    counts[STAND_IN_FAULTS] +=
        event->device != (stream ? stream->device : current_device) && !counts[STAND_IN_FAILURES];
    event->stream = named(stream);
    event->until = event->stream->queued;
    event->time = occupy(event->stream, 0);
    return end(0);
}

int cudaEventSynchronize(hr_cuda_event event) {
    BEGIN();
    disturb_capture();
    run(event->stream, event->until);
    now = later(now, event->time);
    return end(0);
}

int cudaEventQuery(hr_cuda_event event) {
    pthread_mutex_lock(&lock);
    disturb_capture();
    bool is_ready = event->time <= now;
    pthread_mutex_unlock(&lock);
    return is_ready ? 0 : NOT_READY;
}

int cudaEventElapsedTime(float *milliseconds, hr_cuda_event start, hr_cuda_event end) {
    *milliseconds = (float)(1e3 * (end->time - start->time));
    return 0;
}

int cudaEventDestroy(hr_cuda_event event) {
    pthread_mutex_lock(&lock);
    free(event);
    counts[STAND_IN_LIVE]--;
    return end(0);
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, hr_cuda_stream stream) {
    BEGIN();
    const region *source = region_of(from, size);
    counts[STAND_IN_FAULTS] += (source && source->on_gpu) != (kind == HR_CUDA_DEVICE_TO_DEVICE);
    counts[STAND_IN_SENT_AHEAD] += source && !source->on_gpu && stream ? (long)size : 0;
    operation *copy = queue(named(stream), source ? 0 : size);
    copy->to = to;
    copy->from = source ? from : memcpy(copy->staged, from, size); /* pageable is read at once */
    copy->size = size;
    double ends =
        occupy(named(stream), (double)size / (source && source->on_gpu ? GPU_SPEED : BUS_SPEED));
    now = source ? now : ends; /* the host waits for a copy of pageable memory */
    return end(0);
}

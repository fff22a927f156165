#include "loader/device/ring.h"

#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "sched/list.h"
#include "workers/thread.h"

#define WIDEST_FIT 8 /* a slot serves sizes down to this part of its own */
#define SMALLEST_SLOT ((size_t)64 << 10)
/* The twins take at most this much of the GPU's memory, and room for so many of the largest. */
#define TWIN_BYTES ((size_t)256 << 20)
#define LARGEST_TWINS 4
#define COPIES_MEASURED 8
#define NOT_ENTERED (-1)

typedef struct slot {
    hr_buffer buffer;
    hr_link link;
    hr_pinned host;
    void *twin;
    hr_cuda_event sent, used;
    uint64_t batch; /* the last for which hr_ring_receive has borrowed it */
} slot;

typedef struct ring {
    hr_supplier supplier;
    hr_cuda cuda;
    int device;
    pid_t process; /* CUDA does not survive a fork */
    hr_cuda_stream stream;
    pthread_mutex_t lock;
    hr_link idle, lent; /* the longest idle first */
    int node;
    size_t largest, twin_bytes;
    uint64_t batch; /* counted from 1 */
    hr_ring_state state;
    hr_error failure;
} ring;

static bool succeeds(ring *self, int code, const char *doing) {
    if (!code)
        return true;
    (void)self->cuda.cudaGetLastError();
    const char *cause = self->cuda.cudaGetErrorString(code);
    pthread_mutex_lock(&self->lock);
    if (!self->failure.status)
        hr_error_set(&self->failure, HR_ERROR_DEVICE, "cuda:%d failed to %s: %s", self->device,
                     doing, cause);
    pthread_mutex_unlock(&self->lock);
    return false;
}

static hr_status verdict(ring *self, hr_error *error) {
    pthread_mutex_lock(&self->lock);
    hr_status status = self->failure.status;
    if (status && error)
        *error = self->failure;
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* Returns the thread's capture mode. The GPU comes first, since any other call would make a context
 * on the thread's current one. In the relaxed mode, no call spoils a graph that is being captured.
 */
static int enter(ring *self) {
    int mode = HR_CUDA_CAPTURE_RELAXED;
    const hr_cuda *cuda = &self->cuda;
    bool entered = succeeds(self, cuda->cudaSetDevice(self->device), "start") &&
                   succeeds(self, cuda->cudaThreadExchangeStreamCaptureMode(&mode), "start");
    return entered ? mode : NOT_ENTERED;
}

static void leave(ring *self, int mode) {
    if (mode != NOT_ENTERED)
        succeeds(self, self->cuda.cudaThreadExchangeStreamCaptureMode(&mode), "go on");
}

static void free_slot(ring *self, slot *old) {
    const hr_cuda *cuda = &self->cuda;
    const hr_cuda_event events[] = {old->sent, old->used};
    for (size_t index = 0; index < 2 && events[index]; index++) {
        succeeds(self, cuda->cudaEventSynchronize(events[index]), "finish a copy");
        succeeds(self, cuda->cudaEventDestroy(events[index]), "free an event");
    }
    if (old->twin)
        succeeds(self, cuda->cudaFree(old->twin), "free memory");
    /* After a failure, a copy on the trainer's stream may be queued that no event tells of. */
    if (old->twin || !verdict(self, NULL) || !old->buffer.capacity)
        hr_pinned_free(cuda, old->host);
    (void)cuda->cudaGetLastError();
    free(old);
}

static slot *make_slot(ring *self, size_t size) {
    const hr_cuda *cuda = &self->cuda;
    const unsigned flags = HR_CUDA_EVENT_BLOCKING_SYNC | HR_CUDA_EVENT_DISABLE_TIMING;
    pthread_mutex_lock(&self->lock);
    hr_pinning way = self->state.pinning;
    int node = self->node;
    self->largest = size > self->largest ? size : self->largest;
    bool gets_twin = self->twin_bytes + size <= TWIN_BYTES + LARGEST_TWINS * self->largest;
    self->twin_bytes += gets_twin ? size : 0;
    pthread_mutex_unlock(&self->lock);
    slot *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    if (succeeds(self, cuda->cudaEventCreateWithFlags(&made->sent, flags), "make an event") &&
        succeeds(self, cuda->cudaEventCreateWithFlags(&made->used, flags), "make an event"))
        made->host = hr_pinned_take(cuda, size, way, node);
    if (!made->host.data) {
        free_slot(self, made);
        return NULL;
    }
    if (gets_twin && cuda->cudaMalloc(&made->twin, size)) {
        made->twin = NULL;
        (void)cuda->cudaGetLastError();
    }
    made->buffer = (hr_buffer){.data = made->host.data, .capacity = size};
    pthread_mutex_lock(&self->lock);
    self->state.pinning =
        made->host.way > self->state.pinning ? made->host.way : self->state.pinning;
    self->state.lacks_twins |= gets_twin && !made->twin;
    self->state.is_capped |= !gets_twin;
    self->state.is_misplaced |= made->host.is_misplaced;
    self->state.host_bytes += size;
    pthread_mutex_unlock(&self->lock);
    return made;
}

static bool is_better(const slot *first, const slot *second) {
    if (!second || !first->twin != !second->twin)
        return !second || first->twin;
    return first->buffer.capacity < second->buffer.capacity;
}

/* Takes the best slot that fits off the idle list, or else says how large a new one is to be. None
 * is freed before the end, because cudaFree waits for all of the GPU's work. So once sizes have
 * been seen to grow, they are rounded up further. */
static slot *choose_slot(ring *self, size_t bytes, size_t *new_size) {
    slot *best = NULL;
    bool grown = false;
    HR_LIST_EACH (link, &self->idle) {
        slot *other = HR_OWNER(link, slot, link);
        size_t size = other->buffer.capacity;
        if (other->batch == self->batch) /* its copy waits behind all the GPU's work */
            continue;
        grown |= size < bytes && size > bytes / 2;
        if (size >= bytes && size / WIDEST_FIT <= bytes + SMALLEST_SLOT && is_better(other, best))
            best = other;
    }
    if (best)
        hr_list_remove(&best->link);
    size_t octave = (size_t)1 << (63 - __builtin_clzl(bytes | 4 * SMALLEST_SLOT));
    size_t grain = grown ? octave : octave / 4;
    *new_size = (bytes + grain - 1) / grain * grain;
    return best;
}

static hr_buffer *take(hr_supplier *supplier, size_t bytes) {
    ring *self = (ring *)supplier;
    if (verdict(self, NULL))
        return NULL;
    size_t size = 0;
    pthread_mutex_lock(&self->lock);
    slot *chosen = choose_slot(self, bytes, &size);
    pthread_mutex_unlock(&self->lock);
    int before = enter(self);
    bool is_free =
        !chosen || succeeds(self, self->cuda.cudaEventSynchronize(chosen->sent), "finish a copy");
    chosen = chosen ? chosen : make_slot(self, size);
    leave(self, before);
    if (!chosen)
        return NULL;
    pthread_mutex_lock(&self->lock);
    hr_list_append(is_free ? &self->lent : &self->idle, &chosen->link);
    pthread_mutex_unlock(&self->lock);
    return is_free ? &chosen->buffer : NULL;
}

static void give_back(hr_supplier *supplier, hr_buffer *buffer) {
    ring *self = (ring *)supplier;
    if (self->process != getpid())
        return;
    pthread_mutex_lock(&self->lock);
    hr_list_remove(&((slot *)buffer)->link);
    hr_list_append(&self->idle, &((slot *)buffer)->link);
    pthread_mutex_unlock(&self->lock);
}

static void queue_copy(ring *self, void *to, const void *from, size_t size, int kind,
                       hr_cuda_stream stream, hr_cuda_event after, hr_cuda_event done) {
    const hr_cuda *cuda = &self->cuda;
    int before = enter(self);
    (void)(!verdict(self, NULL) &&
           succeeds(self, cuda->cudaStreamWaitEvent(stream, after, 0), "order two copies") &&
           succeeds(self, cuda->cudaMemcpyAsync(to, from, size, kind, stream), "copy a batch") &&
           succeeds(self, cuda->cudaEventRecord(done, stream), "mark a copy's end"));
    leave(self, before);
}

static void send(hr_supplier *supplier, hr_buffer *buffer, size_t size) {
    ring *self = (ring *)supplier;
    const slot *own = (slot *)buffer;
    if (own->twin)
        queue_copy(self, own->twin, buffer->data, size, HR_CUDA_HOST_TO_DEVICE, self->stream,
                   own->used, own->sent);
}

static slot *find_lent(ring *self, const void *data, size_t size) {
    slot *found = NULL;
    pthread_mutex_lock(&self->lock);
    HR_LIST_EACH (link, &self->lent) {
        slot *other = HR_OWNER(link, slot, link);
        found = other->buffer.data == data && size <= other->buffer.capacity ? other : found;
    }
    pthread_mutex_unlock(&self->lock);
    return found;
}

static hr_status refusal(ring *self, size_t size, hr_error *error) {
    hr_status status = verdict(self, error);
    if (status)
        return status;
    return HR_FAIL(error, HR_ERROR_MEMORY, "no memory to send %zu bytes to cuda:%d", size,
                   self->device);
}

hr_status hr_ring_receive(hr_supplier *supplier, const void *from, size_t size, void *to,
                          hr_cuda_stream stream, hr_error *error) {
    ring *self = (ring *)supplier;
    hr_buffer *borrowed = NULL;
    const slot *own = find_lent(self, from, size);
    if (!own) {
        if (!(borrowed = hr_supplier_take(supplier, size)))
            return refusal(self, size, error);
        pthread_mutex_lock(&self->lock);
        ((slot *)borrowed)->batch = self->batch;
        pthread_mutex_unlock(&self->lock);
        memcpy(borrowed->data, from, size);
        send(supplier, borrowed, size);
        own = (slot *)borrowed;
    }
    if (own->twin)
        queue_copy(self, to, own->twin, size, HR_CUDA_DEVICE_TO_DEVICE, stream, own->sent,
                   own->used);
    else
        queue_copy(self, to, own->buffer.data, size, HR_CUDA_HOST_TO_DEVICE, stream, own->sent,
                   own->sent);
    hr_buffer_release(borrowed);
    return verdict(self, error);
}

void hr_ring_end_batch(hr_supplier *supplier) {
    ring *self = (ring *)supplier;
    pthread_mutex_lock(&self->lock);
    self->batch++;
    pthread_mutex_unlock(&self->lock);
}

hr_status hr_ring_measure(hr_supplier *supplier, size_t size, double *speed, hr_error *error) {
    ring *self = (ring *)supplier;
    hr_buffer *buffer = hr_supplier_take(supplier, size);
    if (!buffer || !((slot *)buffer)->twin) {
        hr_buffer_release(buffer);
        return refusal(self, size, error);
    }
    memset(buffer->data, 1, size);
    int before = enter(self);
    for (int round = 0; round < 2; round++) { /* the first warms up */
        double started = hr_now();
        for (int copy = 0; copy < COPIES_MEASURED; copy++)
            send(supplier, buffer, size);
        succeeds(self, self->cuda.cudaEventSynchronize(((slot *)buffer)->sent), "finish a copy");
        *speed = (double)size * COPIES_MEASURED / (hr_now() - started);
    }
    leave(self, before);
    hr_buffer_release(buffer);
    return verdict(self, error);
}

static void *free_all(void *argument) {
    ring *self = argument;
    int before = enter(self);
    succeeds(self, self->cuda.cudaStreamSynchronize(self->stream), "finish its copies");
    for (hr_link *link = self->idle.next, *next = NULL; link != &self->idle; link = next) {
        next = link->next;
        free_slot(self, HR_OWNER(link, slot, link));
    }
    succeeds(self, self->cuda.cudaStreamDestroy(self->stream), "free a stream");
    leave(self, before);
    return NULL;
}

/* Any thread may drop the last reference, so another one makes the calls. */
static void destroy(hr_supplier *supplier) {
    ring *self = (ring *)supplier;
    if (self->process != getpid())
        return;
    pthread_t thread;
    if (self->stream && hr_thread_start(&thread, "headrace-ring", free_all, self, NULL))
        free_all(self);
    else if (self->stream)
        pthread_join(thread, NULL);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static hr_status start(ring *self, const char *library, hr_error *error) {
    const hr_cuda *cuda = &self->cuda;
    hr_status status = hr_cuda_open(&self->cuda, library, error);
    if (status)
        return status;
    int count = 0;
    if (!succeeds(self, cuda->cudaGetDeviceCount(&count), "find a GPU and its driver"))
        return verdict(self, error);
    if (self->device < 0 || self->device >= count)
        return HR_FAIL(error, HR_ERROR_DEVICE, "there is no cuda:%d among %d GPUs", self->device,
                       count);
    int before = enter(self);
    if (cuda->cudaDeviceGetPCIBusId(self->state.bus_id, sizeof self->state.bus_id - 1,
                                    self->device))
        (void)cuda->cudaGetLastError();
    succeeds(self, cuda->cudaStreamCreateWithFlags(&self->stream, HR_CUDA_STREAM_NON_BLOCKING),
             "make a stream");
    leave(self, before);
    return verdict(self, error);
}

hr_status hr_ring_create(hr_supplier **supplier, const char *library, int device, hr_error *error) {
    ring *self = calloc(1, sizeof *self);
    *supplier = NULL;
    if (!self || pthread_mutex_init(&self->lock, NULL)) {
        free(self);
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a ring of buffers");
    }
    self->supplier = (hr_supplier){1, true, take, send, give_back, destroy};
    self->device = device;
    self->process = getpid();
    self->node = -1;
    self->batch = 1;
    hr_list_init(&self->idle);
    hr_list_init(&self->lent);
    hr_status status = start(self, library, error);
    if (status)
        destroy(&self->supplier);
    else
        *supplier = &self->supplier;
    return status;
}

void hr_ring_place(hr_supplier *supplier, int node) {
    ring *self = (ring *)supplier;
    pthread_mutex_lock(&self->lock);
    self->node = node;
    pthread_mutex_unlock(&self->lock);
}

hr_ring_state hr_ring_describe(hr_supplier *supplier) {
    ring *self = (ring *)supplier;
    if (self->process != getpid())
        return (hr_ring_state){.failed = true};
    pthread_mutex_lock(&self->lock);
    hr_ring_state state = self->state;
    state.failed = self->failure.status != HR_OK;
    pthread_mutex_unlock(&self->lock);
    return state;
}

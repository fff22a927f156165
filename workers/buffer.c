#include "workers/buffer.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SMALLEST_POOLED ((size_t)128 << 10)
#define MOST_WASTE 4 /* times the bytes that are needed, as for an epoch's last batch */
#define HUGE_PAGE ((size_t)2 << 20)

struct hr_buffer_pool {
    pthread_mutex_t lock;
    pid_t process;   /* in a forked child, the lock may be held by a thread that is not there */
    hr_buffer *kept; /* newest first */
    size_t limit, lent, bytes;
    hr_supplier *supplier;
    bool (*fits)(size_t bytes);
    bool closed;
};

hr_buffer_pool *hr_buffer_pool_create(bool (*fits)(size_t bytes), hr_supplier *supplier) {
    hr_buffer_pool *pool = calloc(1, sizeof *pool);
    if (!pool || pthread_mutex_init(&pool->lock, NULL)) {
        free(pool);
        return NULL;
    }
    pool->process = getpid();
    pool->fits = fits;
    pool->supplier = supplier;
    if (supplier)
        atomic_fetch_add(&supplier->references, 1);
    return pool;
}

hr_supplier *hr_buffer_pool_supplier(const hr_buffer_pool *pool) {
    return pool ? pool->supplier : NULL;
}

size_t hr_buffer_pool_bytes(hr_buffer_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    size_t bytes = pool->bytes;
    pthread_mutex_unlock(&pool->lock);
    return bytes;
}

hr_buffer *hr_supplier_take(hr_supplier *supplier, size_t bytes) {
    hr_buffer *buffer = bytes <= PTRDIFF_MAX / 2 ? supplier->take(supplier, bytes) : NULL;
    if (!buffer)
        return NULL;
    atomic_store(&buffer->references, 1);
    atomic_fetch_add(&supplier->references, 1);
    buffer->supplier = supplier;
    buffer->filled = bytes;
    return buffer;
}

void hr_supplier_release(hr_supplier *supplier) {
    if (supplier && atomic_fetch_sub(&supplier->references, 1) == 1)
        supplier->destroy(supplier);
}

static void unmap(hr_buffer *buffer) {
    munmap(buffer->data, buffer->capacity);
    free(buffer);
}

/* Unlocks the pool, frees the oldest buffers beyond its limit, and frees the pool if it is done. */
static void unlock_and_tidy(hr_buffer_pool *pool) {
    hr_buffer **link = &pool->kept;
    for (size_t room = pool->closed ? 0 : pool->limit; *link && (*link)->capacity <= room;
         link = &(*link)->next)
        room -= (*link)->capacity;
    hr_buffer *surplus = *link;
    *link = NULL;
    for (const hr_buffer *buffer = surplus; buffer; buffer = buffer->next)
        pool->bytes -= buffer->capacity;
    bool done = pool->closed && !pool->lent;
    pthread_mutex_unlock(&pool->lock);
    while (surplus) {
        hr_buffer *next = surplus->next;
        unmap(surplus);
        surplus = next;
    }
    if (done) {
        pthread_mutex_destroy(&pool->lock);
        free(pool);
    }
}

void hr_buffer_pool_limit(hr_buffer_pool *pool, size_t bytes) {
    pthread_mutex_lock(&pool->lock);
    pool->limit = bytes;
    pthread_mutex_unlock(&pool->lock);
}

void hr_buffer_pool_close(hr_buffer_pool *pool) {
    if (!pool)
        return;
    hr_supplier_release(pool->supplier);
    pthread_mutex_lock(&pool->lock);
    pool->closed = true;
    unlock_and_tidy(pool);
}

static hr_buffer *map(size_t bytes) {
    hr_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return NULL;
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        free(buffer);
        return NULL;
    }
    *buffer = (hr_buffer){.data = data, .capacity = bytes, .references = 1, .mapped = true};
    return buffer;
}

/* Lengthens `shorter`, which keeps its pages; or without one, maps a buffer afresh. */
static hr_buffer *map_more(hr_buffer_pool *pool, hr_buffer *shorter, size_t bytes) {
    /* Sixteen sizes to the octave, so that batches of nearly the same size share buffers. */
    size_t grain = (size_t)1 << (59 - __builtin_clzl(bytes));
    size_t capacity = (bytes + grain - 1) / grain * grain;
    size_t had = shorter ? shorter->capacity : 0;
    if (pool->fits && !pool->fits(bytes - had))
        return NULL;
    hr_buffer *buffer = shorter ? shorter : map(capacity);
    if (!buffer)
        return NULL;
    void *data = shorter ? mremap(shorter->data, had, capacity, MREMAP_MAYMOVE) : buffer->data;
    if (data == MAP_FAILED)
        return NULL;
    if (capacity >= HUGE_PAGE)
        (void)madvise(data, capacity, MADV_HUGEPAGE); /* only a hint */
    buffer->data = data;
    buffer->capacity = capacity;
    buffer->pool = pool;
    pool->bytes += capacity - had;
    return buffer;
}

/* The smallest that holds as much and is not wasted on it; or else the largest that is too short.
 */
static hr_buffer **choose_kept(hr_buffer_pool *pool, size_t bytes) {
    hr_buffer **fitting = NULL;
    hr_buffer **shorter = NULL;
    for (hr_buffer **link = &pool->kept; *link; link = &(*link)->next) {
        size_t capacity = (*link)->capacity;
        if (capacity < bytes && (!shorter || capacity > (*shorter)->capacity))
            shorter = link;
        if (capacity >= bytes && capacity / MOST_WASTE <= bytes &&
            (!fitting || capacity < (*fitting)->capacity))
            fitting = link;
    }
    return fitting ? fitting : shorter;
}

static hr_buffer *take_pooled(hr_buffer_pool *pool, size_t bytes) {
    pthread_mutex_lock(&pool->lock);
    hr_buffer **link = choose_kept(pool, bytes);
    hr_buffer *buffer = link ? *link : NULL;
    if (!buffer || buffer->capacity < bytes)
        buffer = map_more(pool, buffer, bytes);
    if (buffer && link)
        *link = hr_buffer_retain(buffer)->next;
    pool->lent += buffer != NULL;
    pthread_mutex_unlock(&pool->lock);
    return buffer;
}

hr_buffer *hr_buffer_take(hr_buffer_pool *pool, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2)
        return NULL;
    if (pool && bytes >= SMALLEST_POOLED)
        return take_pooled(pool, bytes);
    hr_buffer *buffer = malloc(sizeof *buffer + 63 + bytes);
    if (!buffer)
        return NULL;
    char *after = (char *)(buffer + 1);
    *buffer =
        (hr_buffer){.data = after + (-(uintptr_t)after & 63), .capacity = bytes, .references = 1};
    return buffer;
}

void hr_buffer_release(hr_buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) > 1)
        return;
    hr_buffer_pool *pool = buffer->pool;
    hr_supplier *supplier = buffer->supplier;
    if (supplier) {
        supplier->give_back(supplier, buffer);
        hr_supplier_release(supplier);
    } else if (!buffer->mapped) {
        free(buffer);
    } else if (!pool || pool->process != getpid()) {
        unmap(buffer);
    } else {
        pthread_mutex_lock(&pool->lock);
        buffer->next = pool->kept;
        pool->kept = buffer;
        pool->lent--;
        unlock_and_tidy(pool);
    }
}

/* The memory of a delivered array. It is ordinary private memory, so it outlives the loader and
 * behaves across a fork like any other. Large buffers return to a pool, because the first write to
 * fresh pages costs many times a copy.
 *
 * Every function may be called from any thread. The pool lives until it is closed and its last
 * buffer is released. */
#ifndef HR_WORKERS_BUFFER_H
#define HR_WORKERS_BUFFER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct hr_buffer_pool hr_buffer_pool;

typedef struct hr_buffer {
    void *data; /* aligned to 64 bytes */
    size_t capacity;
    atomic_uint references;
    bool mapped;          /* or else it came from malloc */
    hr_buffer_pool *pool; /* may be NULL */
    struct hr_buffer *next;
} hr_buffer;

/* `fits` says whether that much fresh memory can be had; it may be NULL. */
hr_buffer_pool *hr_buffer_pool_create(bool (*fits)(size_t bytes));
/* How many bytes of released buffers to keep. */
void hr_buffer_pool_limit(hr_buffer_pool *pool, size_t bytes);
void hr_buffer_pool_close(hr_buffer_pool *pool);
/* `pool` may be NULL. Returns NULL if memory is short. */
hr_buffer *hr_buffer_take(hr_buffer_pool *pool, size_t bytes);
/* A shared view of a file, which may be closed afterwards. NULL, with errno set, on failure. */
hr_buffer *hr_buffer_map_file(int file, size_t bytes);
void hr_buffer_release(hr_buffer *buffer);

static inline hr_buffer *hr_buffer_retain(hr_buffer *buffer) {
    atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

#endif

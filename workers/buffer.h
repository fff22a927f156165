/* The memory of a delivered array. It is ordinary private memory, so it outlives the loader and
 * behaves across a fork like any other. Large buffers return to a pool, because the first write to
 * fresh pages costs many times a copy.
 *
 * Every function may be called from any thread. The pool lives until it is closed and its last
 * buffer is released. */
#ifndef HR_WORKERS_BUFFER_H
#define HR_WORKERS_BUFFER_H

#include <stddef.h>

typedef struct hr_buffer_pool hr_buffer_pool;

typedef struct hr_buffer {
    void *data; /* aligned to 64 bytes */
    size_t capacity;
    hr_buffer_pool *pool; /* NULL if it came from malloc */
    struct hr_buffer *next;
} hr_buffer;

hr_buffer_pool *hr_buffer_pool_create(void);
/* How many bytes of released buffers to keep. */
void hr_buffer_pool_limit(hr_buffer_pool *pool, size_t bytes);
void hr_buffer_pool_close(hr_buffer_pool *pool);
/* `pool` may be NULL. Returns NULL if memory is short. */
hr_buffer *hr_buffer_take(hr_buffer_pool *pool, size_t bytes);
void hr_buffer_release(hr_buffer *buffer);

#endif

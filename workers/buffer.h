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

#define HR_SMALLEST_SUPPLIED ((size_t)64 << 10) /* CUDA copies less than this without waiting */

typedef struct hr_buffer_pool hr_buffer_pool;
typedef struct hr_supplier hr_supplier;

typedef struct hr_buffer {
    void *data; /* aligned to 64 bytes */
    size_t capacity;
    atomic_uint references;
    bool mapped;           /* or else it came from malloc */
    hr_buffer_pool *pool;  /* may be NULL */
    hr_supplier *supplier; /* whose memory it is, or NULL */
    size_t filled;         /* bytes, if it is a supplier's */
    struct hr_buffer *next;
} hr_buffer;

/* Other memory for large tensors, such as pinned. A kind of supplier embeds this as its first
 * member. Each buffer that it has lent holds a reference. */
struct hr_supplier {
    atomic_size_t references;
    bool takes_bytes; /* images are to be normalised where they are going */
    hr_buffer *(*take)(hr_supplier *self, size_t bytes);                /* NULL if it has none */
    void (*filled)(hr_supplier *self, hr_buffer *buffer, size_t bytes); /* may be NULL */
    void (*give_back)(hr_supplier *self, hr_buffer *buffer);
    void (*destroy)(hr_supplier *self);
};

hr_buffer *hr_supplier_take(hr_supplier *supplier, size_t bytes);
void hr_supplier_release(hr_supplier *supplier);

/* `fits` says whether that much fresh memory can be had; it may be NULL. So may the supplier, to
 * which the pool keeps a reference until it is closed. */
hr_buffer_pool *hr_buffer_pool_create(bool (*fits)(size_t bytes), hr_supplier *supplier);
/* `pool` may be NULL. */
hr_supplier *hr_buffer_pool_supplier(const hr_buffer_pool *pool);
/* Of its buffers, lent or kept. */
size_t hr_buffer_pool_bytes(hr_buffer_pool *pool);
/* How many bytes of released buffers to keep. */
void hr_buffer_pool_limit(hr_buffer_pool *pool, size_t bytes);
void hr_buffer_pool_close(hr_buffer_pool *pool);
/* `pool` may be NULL. Returns NULL if memory is short. */
hr_buffer *hr_buffer_take(hr_buffer_pool *pool, size_t bytes);
void hr_buffer_release(hr_buffer *buffer);

static inline hr_buffer *hr_buffer_retain(hr_buffer *buffer) {
    atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

#endif

/* The memory that a loader shares with its worker processes, and its allocator.
 *
 * All bookkeeping is in the loader's private memory: a worker is only told where to write, so it
 * may die at any instant. The file is anonymous, so nothing is left after a kill. Calls on one
 * arena must not overlap; the contents of a block belong to whoever holds it. */
#ifndef HR_WORKERS_ARENA_H
#define HR_WORKERS_ARENA_H

#include <stdbool.h>

#include "headrace/error.h"
#include "workers/mapping.h"

#define HR_ARENA_ALIGNMENT 64
#define HR_ARENA_BINS 256

typedef struct hr_block {
    uint8_t *data;
    uint64_t offset, size;
    size_t references;                /* 0 while it is free */
    struct hr_block *below, *above;   /* by address */
    struct hr_block *previous, *next; /* in its bin, while it is free */
} hr_block;

typedef struct hr_arena {
    hr_mapping mapping;
    bool (*fits)(size_t bytes); /* whether that much fresh memory can be had; may be set */
    uint64_t file_size;
    uint64_t backed[HR_SEGMENTS]; /* the bytes of each segment that have their pages */
    uint64_t top; /* what lies beyond is taken last, so that touched pages are reused first */
    hr_block *highest;
    hr_block *bins[HR_ARENA_BINS];
} hr_arena;

/* hr_arena_free is needed even if this fails. */
hr_status hr_arena_init(hr_arena *arena, hr_error *error);
/* Frees the blocks too. */
void hr_arena_free(hr_arena *arena);
/* A block of at least `size` bytes with one reference, or NULL. */
hr_block *hr_arena_take(hr_arena *arena, uint64_t size, hr_error *error);
/* Gives back all but the first `size` bytes. */
void hr_arena_trim(hr_arena *arena, hr_block *block, uint64_t size);
/* Drops a reference. `block` may be NULL. */
void hr_arena_release(hr_arena *arena, hr_block *block);

static inline uint64_t hr_arena_align(uint64_t size) {
    return (size + HR_ARENA_ALIGNMENT - 1) / HR_ARENA_ALIGNMENT * HR_ARENA_ALIGNMENT;
}

#endif

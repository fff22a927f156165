/* Free blocks are kept in bins by size, four to the octave, and merge with their neighbours. */
#include "workers/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define TRIES_IN_OWN_BIN 8
#define BACKING_STEP ((uint64_t)256 << 10)

hr_status hr_arena_init(hr_arena *arena, hr_error *error) {
    *arena = (hr_arena){.mapping.file = memfd_create("headrace", MFD_CLOEXEC)};
    if (arena->mapping.file < 0)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot create shared memory: %m");
    return HR_OK;
}

void hr_arena_free(hr_arena *arena) {
    while (arena->highest) {
        hr_block *block = arena->highest;
        arena->highest = block->below;
        free(block);
    }
    hr_mapping_close(&arena->mapping);
}

static unsigned bin_of(uint64_t size) {
    unsigned octave = 63U - (unsigned)__builtin_clzll(size);
    return octave * 4 + (unsigned)(size >> (octave - 2) & 3);
}

static void enter_bin(hr_arena *arena, hr_block *block) {
    hr_block **bin = &arena->bins[bin_of(block->size)];
    block->previous = NULL;
    block->next = *bin;
    if (*bin)
        (*bin)->previous = block;
    *bin = block;
}

static void leave_bin(hr_arena *arena, hr_block *block) {
    *(block->previous ? &block->previous->next : &arena->bins[bin_of(block->size)]) = block->next;
    if (block->next)
        block->next->previous = block->previous;
}

static void link_above(hr_arena *arena, hr_block *below, hr_block *block) {
    block->below = below;
    block->above = below ? below->above : NULL;
    *(block->above ? &block->above->below : &arena->highest) = block;
    if (below)
        below->above = block;
}

static void discard(hr_arena *arena, hr_block *block) {
    *(block->above ? &block->above->below : &arena->highest) = block->below;
    if (block->below)
        block->below->above = block->above;
    free(block);
}

static hr_block *find_free(const hr_arena *arena, uint64_t size) {
    unsigned bin = bin_of(size);
    hr_block *block = arena->bins[bin];
    for (int tries = 0; block && tries < TRIES_IN_OWN_BIN; tries++, block = block->next)
        if (block->size >= size)
            return block;
    while (++bin < HR_ARENA_BINS)
        if (arena->bins[bin])
            return arena->bins[bin];
    return NULL;
}

/* Pages are claimed here, where a lack of them is an error. At the first write it would be a bus
 * error. */
static bool back(hr_arena *arena, unsigned segment, uint64_t end) {
    uint64_t start = hr_segment_start(segment) + arena->backed[segment];
    if (end <= start)
        return true;
    uint64_t size = (end - start + BACKING_STEP - 1) / BACKING_STEP * BACKING_STEP;
    if (arena->fits && !arena->fits(size)) {
        errno = ENOMEM;
        return false;
    }
    for (; size; size -= BACKING_STEP, start += BACKING_STEP) {
        /* In steps, because a signal undoes the call that it interrupts. */
        while (fallocate(arena->mapping.file, 0, (off_t)start, BACKING_STEP) && errno != EOPNOTSUPP)
            if (errno != EINTR)
                return false;
        arena->backed[segment] += BACKING_STEP;
    }
    return true;
}

static hr_block *extend(hr_arena *arena, uint64_t size) {
    uint64_t offset = arena->top;
    unsigned segment = hr_segment_of(offset);
    while (segment < HR_SEGMENTS && size > hr_segment_start(segment + 1) - offset)
        offset = hr_segment_start(++segment);
    if (segment >= HR_SEGMENTS)
        return NULL;
    uint64_t end = hr_segment_start(segment + 1);
    if (end > arena->file_size) {
        if (ftruncate(arena->mapping.file, (off_t)end))
            return NULL;
        arena->file_size = end;
    }
    uint8_t *data = hr_mapping_at(&arena->mapping, offset, size);
    hr_block *block = data && back(arena, segment, offset + size) ? malloc(sizeof *block) : NULL;
    if (!block)
        return NULL;
    *block = (hr_block){.data = data, .offset = offset, .size = size};
    link_above(arena, arena->highest, block);
    arena->top = offset + size;
    return block;
}

hr_block *hr_arena_take(hr_arena *arena, uint64_t size, hr_error *error) {
    if (size > HR_FIRST_SEGMENT << (HR_SEGMENTS - 1)) {
        hr_error_set(error, HR_ERROR_MEMORY, "%" PRIu64 " bytes are too many to share", size);
        return NULL;
    }
    size = hr_arena_align(size ? size : 1);
    hr_block *block = find_free(arena, size);
    if (block)
        leave_bin(arena, block);
    else
        block = extend(arena, size);
    if (!block) {
        hr_error_set(error, HR_ERROR_MEMORY, "cannot get %" PRIu64 " bytes of shared memory: %m",
                     size);
        return NULL;
    }
    block->references = 1;
    hr_arena_trim(arena, block, size);
    return block;
}

void hr_arena_trim(hr_arena *arena, hr_block *block, uint64_t size) {
    size = hr_arena_align(size ? size : 1);
    /* Without memory for the bookkeeping, the block just stays larger. */
    hr_block *tail = size < block->size ? malloc(sizeof *tail) : NULL;
    if (!tail)
        return;
    *tail = (hr_block){.data = block->data + size,
                       .offset = block->offset + size,
                       .size = block->size - size,
                       .references = 1};
    block->size = size;
    link_above(arena, block, tail);
    hr_arena_release(arena, tail);
}

static bool may_merge(const hr_block *low, const hr_block *high) {
    return low && high && !low->references && !high->references &&
           hr_segment_of(low->offset) == hr_segment_of(high->offset);
}

void hr_arena_release(hr_arena *arena, hr_block *block) {
    if (!block || --block->references)
        return;
    hr_block *above = block->above;
    if (may_merge(block, above)) {
        leave_bin(arena, above);
        block->size += above->size;
        discard(arena, above);
    }
    hr_block *below = block->below;
    if (may_merge(below, block)) {
        leave_bin(arena, below);
        below->size += block->size;
        discard(arena, block);
        block = below;
    }
    if (block->offset + block->size == arena->top) {
        arena->top = block->offset;
        discard(arena, block);
    } else {
        enter_bin(arena, block);
    }
}

/* The loader's end of the protocol with one worker process: the assignment's sheet and the space
 * that the worker may write to. It does no I/O; `outgoing` is what to send next. Calls must not
 * overlap with each other or with other calls on the arena. */
#ifndef HR_WORKERS_CHANNEL_H
#define HR_WORKERS_CHANNEL_H

#include "workers/arena.h"
#include "workers/protocol.h"
#include "workers/record.h"

/* A record in the arena, with a reference to the block that holds it. */
typedef struct hr_stored {
    hr_block *block; /* NULL for none */
    hr_span span;
} hr_stored;

typedef struct hr_channel {
    hr_arena *arena;
    hr_block *sheet_block, *grant;
    hr_assignment_sheet *sheet;
    size_t count, added;
    uint64_t names_at; /* where in the sheet's block the next pickled key goes */
    uint64_t used;     /* of the grant, by the results collected so far */
    hr_message outgoing;
} hr_channel;

/* Starts an assignment of `count` tasks, whose pickled keys have `name_bytes` in all, and whose
 * results are expected to have `result_bytes`. */
hr_status hr_channel_begin(hr_channel *channel, hr_message_type type, size_t count,
                           size_t name_bytes, uint64_t result_bytes, hr_error *error);
void hr_channel_add(hr_channel *channel, hr_task task, const void *name, size_t name_size);
/* How many tasks the worker has started, and how many it has published. */
size_t hr_channel_claimed(const hr_channel *channel);
size_t hr_channel_finished(const hr_channel *channel);
/* Lets the worker start no further task, and returns how many it keeps. */
size_t hr_channel_stop(hr_channel *channel);
/* Takes a reference to a result. False if the span is not in the grant. */
bool hr_channel_collect(hr_channel *channel, hr_span span, hr_stored *stored);
/* Answers NEED. Every published result must have been collected. */
hr_status hr_channel_regrant(hr_channel *channel, uint64_t size, hr_error *error);
/* Once the worker has said DONE, or is dead. */
void hr_channel_end(hr_channel *channel);

static inline hr_reader hr_stored_reader(const hr_stored *stored) {
    return (hr_reader){.data = stored->block->data + (stored->span.offset - stored->block->offset),
                       .size = stored->span.size};
}

static inline void hr_stored_release(hr_arena *arena, hr_stored *stored) {
    hr_arena_release(arena, stored->block);
    *stored = (hr_stored){0};
}

#endif

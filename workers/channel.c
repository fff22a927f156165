#include "workers/channel.h"

#include <string.h>

/* A grant is made before the results' size is known. Beyond this, asking costs little beside the
 * copy, while guesses would scatter results over ever more pages. */
#define LARGEST_GUESS ((uint64_t)4 << 20)
#define SMALLEST_GRANT ((uint64_t)4 << 10)

static hr_span span_of(const hr_block *block) {
    return (hr_span){block->offset, block->size};
}

static hr_status grant(hr_channel *channel, uint64_t size, hr_error *error) {
    channel->grant =
        hr_arena_take(channel->arena, size > SMALLEST_GRANT ? size : SMALLEST_GRANT, error);
    channel->used = 0;
    if (!channel->grant)
        return HR_ERROR_MEMORY;
    channel->outgoing.space = span_of(channel->grant);
    return HR_OK;
}

static void end_grant(hr_channel *channel) {
    if (channel->grant)
        hr_arena_trim(channel->arena, channel->grant, channel->used);
    hr_arena_release(channel->arena, channel->grant);
    channel->grant = NULL;
}

hr_status hr_channel_begin(hr_channel *channel, hr_message_type type, size_t count,
                           size_t name_bytes, uint64_t result_bytes, hr_error *error) {
    /* The tasks and the names are in memory already, in no fewer bytes, so this cannot overflow. */
    channel->names_at = sizeof(hr_assignment_sheet) + count * sizeof(hr_task);
    channel->sheet_block = hr_arena_take(channel->arena, channel->names_at + name_bytes, error);
    if (!channel->sheet_block)
        return HR_ERROR_MEMORY;
    channel->sheet = (hr_assignment_sheet *)(void *)channel->sheet_block->data;
    atomic_store(&channel->sheet->claimed, 0);
    atomic_store(&channel->sheet->finished, 0);
    channel->sheet->count = channel->count = count;
    channel->added = 0;
    channel->outgoing = (hr_message){.type = type, .sheet = span_of(channel->sheet_block)};
    hr_status status = grant(channel, result_bytes <= LARGEST_GUESS ? result_bytes : 0, error);
    if (status)
        hr_channel_end(channel);
    return status;
}

void hr_channel_add(hr_channel *channel, hr_task task, const void *name, size_t name_size) {
    if (name_size) {
        memcpy(channel->sheet_block->data + channel->names_at, name, name_size);
        task.name = (hr_span){channel->sheet_block->offset + channel->names_at, name_size};
        channel->names_at += name_size;
    }
    channel->sheet->tasks[channel->added++] = task;
}

/* The sheet is in memory that the worker can write, so a stray write must not lead us astray. */
static size_t within_assignment(const hr_channel *channel, uint64_t count) {
    count &= ~HR_ASSIGNMENT_STOPPED;
    return count < channel->count ? count : channel->count;
}

size_t hr_channel_claimed(const hr_channel *channel) {
    return within_assignment(channel, atomic_load(&channel->sheet->claimed));
}

size_t hr_channel_finished(const hr_channel *channel) {
    /* Pairs with the release in hr_port_finish_task. */
    return within_assignment(channel,
                             atomic_load_explicit(&channel->sheet->finished, memory_order_acquire));
}

size_t hr_channel_stop(hr_channel *channel) {
    uint64_t claimed =
        atomic_fetch_or(&channel->sheet->claimed, HR_ASSIGNMENT_STOPPED) & ~HR_ASSIGNMENT_STOPPED;
    return within_assignment(channel, claimed ? claimed : 1);
}

bool hr_channel_collect(hr_channel *channel, hr_span span, hr_stored *stored) {
    hr_block *block = channel->grant;
    if (!block || !span.size || span.offset != block->offset + channel->used ||
        span.size > block->size - channel->used)
        return false;
    channel->used += hr_arena_align(span.size);
    block->references++;
    *stored = (hr_stored){block, span};
    return true;
}

hr_status hr_channel_regrant(hr_channel *channel, uint64_t size, hr_error *error) {
    end_grant(channel);
    channel->outgoing = (hr_message){.type = HR_MESSAGE_GRANT};
    /* The tasks that follow are likely to be as large. */
    uint64_t left = channel->count - hr_channel_finished(channel);
    if (left > 1 && size <= LARGEST_GUESS / left)
        size = hr_arena_align(size) * left;
    return grant(channel, size, error);
}

void hr_channel_end(hr_channel *channel) {
    end_grant(channel);
    hr_arena_release(channel->arena, channel->sheet_block);
    channel->sheet_block = NULL;
    channel->sheet = NULL;
}

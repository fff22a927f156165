/* Which items are a job's in one epoch, and in what order it asks for them. */
#include <stdlib.h>

#include "sched/share.h"

#define MOST_MISSES 4096

static uint64_t slots_of(hr_shard shard, uint64_t items) {
    return (items + shard.ranks - 1) / shard.ranks;
}

static uint64_t in_whole_batches(hr_shard shard, uint64_t samples) {
    return samples - (shard.drop_last ? samples % shard.batch_size : 0);
}

static uint64_t slot_item(hr_shard shard, uint64_t slot, uint64_t items) {
    return (shard.rank + slot * shard.ranks) % items;
}

uint64_t hr_shard_samples(hr_shard shard, uint64_t items) {
    return in_whole_batches(shard, slots_of(shard, items));
}

uint64_t hr_shard_batches(hr_shard shard, uint64_t items) {
    return (hr_shard_samples(shard, items) + shard.batch_size - 1) / shard.batch_size;
}

bool hr_shard_cursor_init(hr_shard_cursor *cursor, hr_shard shard, bool free_order, uint64_t epoch,
                          uint64_t items, const uint64_t *had) {
    *cursor = (hr_shard_cursor){.epoch = epoch, .items = items};
    cursor->lacking = calloc(hr_set_words(items) + 1, sizeof *cursor->lacking);
    if (!cursor->lacking)
        return false;
    for (uint64_t slot = 0; slot < slots_of(shard, items); slot++) {
        uint64_t item = slot_item(shard, slot, items);
        /* By the epoch alone, so that ranks agree across daemons and their restarts. */
        if (free_order && shard.ranks > 1)
            item = hr_shuffled(item, items, hr_mix(0, epoch));
        if (!had || !hr_set_has(had, item)) {
            hr_set_add(cursor->lacking, item);
            cursor->due++;
        }
    }
    cursor->due = in_whole_batches(shard, cursor->due);
    return true;
}

void hr_shard_cursor_free(hr_shard_cursor *cursor) {
    free(cursor->lacking);
    cursor->lacking = NULL;
}

uint64_t hr_shard_cursor_next_in_turn(hr_shard_cursor *cursor, hr_shard shard) {
    while (!hr_set_has(cursor->lacking, slot_item(shard, cursor->place, cursor->items)))
        cursor->place++;
    return slot_item(shard, cursor->place, cursor->items);
}

uint64_t hr_shard_cursor_next_at_random(hr_shard_cursor *cursor, uint64_t seed) {
    uint64_t own = hr_mix(hr_mix(seed, 1), cursor->epoch);
    uint64_t item = 0;
    for (size_t misses = 0; misses < MOST_MISSES; misses++, cursor->place++) {
        item = hr_shuffled(cursor->place % cursor->items, cursor->items, own);
        if (hr_set_has(cursor->lacking, item))
            return item;
    }
    /* Few are left, and a search of the set from a random place is quicker. */
    size_t word = item / 64;
    while (!cursor->lacking[word])
        word = (word + 1) % hr_set_words(cursor->items);
    return 64 * word + (uint64_t)__builtin_ctzll(cursor->lacking[word]);
}

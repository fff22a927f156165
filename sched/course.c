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

bool hr_course_init(hr_course *course, hr_shard shard, bool free_order, uint64_t epoch,
                    uint64_t items, const uint64_t *had) {
    *course = (hr_course){.epoch = epoch, .items = items};
    course->lacking = calloc(hr_set_words(items) + 1, sizeof *course->lacking);
    if (!course->lacking)
        return false;
    for (uint64_t slot = 0; slot < slots_of(shard, items); slot++) {
        uint64_t item = slot_item(shard, slot, items);
        /* By the epoch alone, so that ranks agree across daemons and their restarts. */
        if (free_order && shard.ranks > 1)
            item = hr_shuffled(item, items, hr_mix(0, epoch));
        if (!had || !hr_set_has(had, item)) {
            hr_set_add(course->lacking, item);
            course->due++;
        }
    }
    course->due = in_whole_batches(shard, course->due);
    return true;
}

void hr_course_free(hr_course *course) {
    free(course->lacking);
    course->lacking = NULL;
}

uint64_t hr_course_next_in_turn(hr_course *course, hr_shard shard) {
    while (!hr_set_has(course->lacking, slot_item(shard, course->place, course->items)))
        course->place++;
    return slot_item(shard, course->place, course->items);
}

uint64_t hr_course_next_at_random(hr_course *course, uint64_t seed) {
    uint64_t own = hr_mix(hr_mix(seed, 1), course->epoch);
    uint64_t item = 0;
    for (size_t misses = 0; misses < MOST_MISSES; misses++, course->place++) {
        item = hr_shuffled(course->place % course->items, course->items, own);
        if (hr_set_has(course->lacking, item))
            return item;
    }
    /* Few are left, and a search of the set from a random place is quicker. */
    size_t word = item / 64;
    while (!course->lacking[word])
        word = (word + 1) % hr_set_words(course->items);
    return 64 * word + (uint64_t)__builtin_ctzll(course->lacking[word]);
}

/* The items of an epoch, 0 to count - 1: sets of them, and shuffles that take no memory. */
#ifndef HR_SCHED_ITEMS_H
#define HR_SCHED_ITEMS_H

#include <stdbool.h>

#include "sched/keytable.h"

#define HR_MAX_EPOCH (((uint64_t)1 << 31) - 1)
#define HR_MAX_ITEMS ((uint64_t)1 << 32)

static inline size_t hr_set_words(uint64_t count) {
    return (size_t)((count + 63) / 64);
}

static inline bool hr_set_has(const uint64_t *set, uint64_t item) {
    return set[item / 64] >> item % 64 & 1;
}

static inline void hr_set_add(uint64_t *set, uint64_t item) {
    set[item / 64] |= (uint64_t)1 << item % 64;
}

static inline void hr_set_remove(uint64_t *set, uint64_t item) {
    set[item / 64] &= ~((uint64_t)1 << item % 64);
}

/* The item at that place: a Feistel network, applied until it lands below `count`. Jobs' saved
 * states rest on it, so it must never change. */
static inline uint64_t hr_shuffled(uint64_t place, uint64_t count, uint64_t seed) {
    unsigned half = 4; /* narrower networks mix badly */
    while (count > (uint64_t)1 << 2 * half)
        half++;
    uint64_t mask = ((uint64_t)1 << half) - 1;
    do {
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t low = place & mask;
            place = low << half | (place >> half ^ (hr_scramble(seed + (low << 3 | round)) & mask));
        }
    } while (place >= count);
    return place;
}

#endif

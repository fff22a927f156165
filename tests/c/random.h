/* Seeded randomness for the C tests. */
#ifndef HR_TESTS_RANDOM_H
#define HR_TESTS_RANDOM_H

#include "sched/keytable.h"

static inline uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state += 0x9e3779b97f4a7c15U;
    return hr_scramble(*state) % bound;
}

static inline int random_between(uint64_t *state, int low, int high) {
    return low + (int)random_below(state, (uint64_t)(high - low) + 1);
}

static inline void random_fill(uint64_t *state, uint8_t *data, size_t size) {
    for (size_t index = 0; index < size; index++)
        data[index] = (uint8_t)random_below(state, 256);
}

#endif

/* What order="auto" means, and how far a guess may change an order. */
#ifndef HR_SCHED_ORDER_H
#define HR_SCHED_ORDER_H

#include <stdbool.h>
#include <stdint.h>

#include "headrace/order.h"

/* What the caller could find out about its sampler and its user. */
typedef struct hr_order_signs {
    bool shuffled;        /* a known sampler whose order and batches are pure chance */
    bool in_order;        /* the user asked for the sampler's order */
    bool out_of_order;    /* the user said that the order of batches is free */
    bool own_generator;   /* the user supplied the source of randomness */
    bool deterministic;   /* the framework is set to be reproducible */
    bool ranks_may_share; /* other ranks may need the same batch at the same step */
} hr_order_signs;

/* `*reason` becomes a static phrase that explains the choice to the user. */
hr_order hr_order_choose(const hr_order_signs *signs, const char **reason);

/* How many guessed batches may be put first in a shuffle that was not foreseen. That delays all
 * other samples by as much. */
static inline uint64_t hr_most_lead(uint64_t max_delay) {
    return max_delay / 4 + (max_delay % 4 != 0);
}

#endif

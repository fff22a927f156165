#ifndef HR_LOADER_HISTORY_H
#define HR_LOADER_HISTORY_H

#include <stdatomic.h>

#include "loader/journal.h"
#include "loader/private.h"
#include "workers/thread.h"

struct hr_history {
    pthread_mutex_t lock; /* also the lock of every loader that uses this history */
    atomic_size_t references;
    uint64_t key_count;
    hr_costs costs;
    hr_stats stats;
    hr_journal *journal;        /* or NULL */
    hr_key slowest[HR_SLOWEST]; /* those of `stats`, with names that the history owns */
};

hr_history *hr_history_retain(hr_history *history);
/* `*copy` is NULL for a key without a name. False if memory is short. */
bool hr_key_copy_name(hr_key key, void **copy);

/* These need the lock. */

/* Returns the seconds that the sample is charged with. */
double hr_history_observe(hr_history *history, hr_key key, hr_spent spent);
hr_stats hr_history_stats(const hr_history *history);

#endif

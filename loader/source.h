/* What makes samples on the loader's threads. */
#ifndef HR_LOADER_SOURCE_H
#define HR_LOADER_SOURCE_H

#include "loader/private.h"

/* A sample is a tuple of these leaves, whose data is valid until the thread's next sample. */
typedef struct hr_leaves {
    hr_node nodes[HR_MAX_FIELDS];
    size_t count;
} hr_leaves;

/* A kind of source embeds this as its first member. */
struct hr_source {
    atomic_size_t references;
    uint64_t count;
    hr_status (*make)(const hr_source *source, void **local, int64_t key, uint64_t seed,
                      hr_leaves *leaves, hr_error *error);
    void (*free_local)(void *local);
    void (*destroy)(hr_source *source);
};

#endif

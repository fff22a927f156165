/* What makes samples on the loader's threads. */
#ifndef HR_LOADER_SOURCE_H
#define HR_LOADER_SOURCE_H

#include "loader/catalog_source.h"

typedef struct hr_request {
    int64_t key;
    hr_random *random; /* with the sample's seed */
    size_t threads;    /* that it may use */
    hr_bytes fetched;  /* as in datasets/fetched.h */
    bool may_pack;     /* as in hr_input */
} hr_request;

/* A kind of source embeds this as its first member. */
struct hr_source {
    atomic_size_t references;
    uint64_t count;
    hr_status (*make)(const hr_source *source, void **local, const hr_request *request,
                      hr_draft *draft, hr_error *error);
    /* Says where the error of a draft's `fill` arose. May be NULL. */
    void (*explain)(const hr_source *source, int64_t key, hr_error *error);
    /* Asks the kernel for what the key will need. May be NULL. */
    void (*prefetch)(const hr_source *source, int64_t key);
    void (*free_local)(void *local);
    void (*destroy)(hr_source *source);
};

#endif

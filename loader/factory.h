/* A loader that makes single samples, and Python collations of them, to order. What it makes stays
 * in its arena until it is discarded. Any thread may call, but only one at a time may harvest. */
#ifndef HR_LOADER_FACTORY_H
#define HR_LOADER_FACTORY_H

#include "loader/private.h"
#include "workers/channel.h"

typedef struct hr_product {
    void *owner;
    bool collated; /* it was ordered as a collation */
    bool failed;   /* the record is a text that says why */
    int64_t key;
    double seconds;
    hr_stored stored;
    hr_reader record;
} hr_product;

typedef struct hr_factory_load {
    double worked; /* seconds, including those of running assignments */
    double mean_cost, worst_cost;
    double fetch_seconds; /* that a sample may wait for remote storage */
} hr_factory_load;

typedef struct hr_factory {
    int arena; /* the loader keeps the descriptor */
    size_t workers;
    bool has_processes;
    hr_collation collation;
} hr_factory;

/* The loader must have had no keys. */
hr_factory hr_factory_open(hr_loader *loader);
hr_status hr_factory_order_sample(hr_loader *loader, hr_key key, void *owner, hr_error *error);
/* Only where the loader has processes. It keeps its own references to the samples. */
hr_status hr_factory_order_collation(hr_loader *loader, const hr_product *const *samples,
                                     size_t count, uint64_t seed, void *owner, hr_error *error);
/* Waits up to `timeout` for anything to be finished. `*count` is the room, and then what has come.
 * An error is final. */
hr_status hr_factory_harvest(hr_loader *loader, double timeout, hr_product *products, size_t *count,
                             hr_error *error);
/* The text of one that has failed, of 16 KiB at most; otherwise empty. */
hr_bytes hr_product_problem(const hr_product *product);
void hr_factory_discard(hr_loader *loader, hr_product *product);
/* How many workers may start an assignment from now on. */
void hr_factory_allow(hr_loader *loader, size_t workers);
hr_factory_load hr_factory_measure(hr_loader *loader);

#endif

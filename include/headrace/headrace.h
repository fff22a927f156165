/* Headrace: a data loader in which slow samples do not hold up batches.
 *
 * The caller draws keys and submits them in batches. The loader's threads make the samples, and
 * hr_loader_next returns them collated. One thread at a time may call a loader. Sources and
 * batches may be released from any thread, before or after the loader is destroyed.
 *
 *     hr_loader_begin_epoch(loader);
 *     for (;;) {
 *         while (hr_loader_wanted(loader))
 *             more_keys ? hr_loader_submit(loader, keys, count, &error)
 *                       : hr_loader_end_of_keys(loader);
 *         hr_status status = hr_loader_next(loader, INFINITY, &batch, &error);
 *         ...
 *     }
 *
 * A program that is built against one release runs with any later one of the same major version.
 * So each struct in these headers is frozen once it is released: it gains no field, not even at its
 * end or in its padding. New options come as a new function with a new struct, whose first field is
 * `size_t size` so that it can grow. Enums gain values only at their end.
 */
#ifndef HEADRACE_HEADRACE_H
#define HEADRACE_HEADRACE_H

#include "headrace/array.h"
#include "headrace/collation.h"
#include "headrace/error.h"
#include "headrace/image.h"
#include "headrace/order.h"

#ifdef __cplusplus
extern "C" {
#endif

#define HR_PUBLIC __attribute__((visibility("default")))

#define HR_MAX_FIELDS 8
#define HR_MAX_WORKERS 4096
#define HR_SLOWEST 10

typedef struct hr_source hr_source;
typedef struct hr_loader hr_loader;
typedef struct hr_batch hr_batch;

/* ---- Sources ---- */

typedef struct hr_sample {
    hr_array fields[HR_MAX_FIELDS];
    size_t field_count;
} hr_sample;

typedef struct hr_callbacks {
    /* Makes the sample for `key`, taking all its randomness from `seed`. Several threads call it
     * at once. `*local` belongs to the calling thread and is NULL at first. The fields' data must
     * stay valid until that thread's next call. */
    hr_status (*make)(void *context, void **local, int64_t key, uint64_t seed, hr_sample *sample,
                      hr_error *error);
    void (*free_local)(void *local);     /* may be NULL */
    void (*free_context)(void *context); /* may be NULL; called once nothing uses the source */
    void *context;
} hr_callbacks;

/* `count` is the number of keys if they are 0 to count - 1, and 0 otherwise. */
HR_PUBLIC hr_status hr_source_create(hr_source **source, const hr_callbacks *callbacks,
                                     uint64_t count, hr_error *error);
/* Key i gives the image at paths[i] and its int64 label. Everything is copied. */
HR_PUBLIC hr_status hr_source_create_images(hr_source **source, const char *const *paths,
                                            const int64_t *labels, size_t count,
                                            const hr_image_recipe *recipe, hr_error *error);
HR_PUBLIC void hr_source_release(hr_source *source);

/* ---- Loaders ---- */

/* Frozen; see the top of this file. */
typedef struct hr_settings {
    hr_order order;
    size_t workers;         /* 1 to HR_MAX_WORKERS */
    uint64_t max_delay;     /* the most batches by which a sample may be late */
    uint64_t memory_budget; /* bytes of data not yet received; 0 to suit the machine */
    size_t window;          /* batches of keys to hold; 0 for two for each worker */
    bool deepen;            /* ask for more than that where the measured costs call for it */
    uint64_t seed, rank;    /* with the epoch and the key, they make each sample's seed */
    hr_collation collation;
} hr_settings;

/* Strict order, one worker, max_delay 64, deepening on. */
HR_PUBLIC hr_settings hr_settings_default(void);

/* The loader keeps its own reference to the source. */
HR_PUBLIC hr_status hr_loader_create(hr_loader **loader, hr_source *source,
                                     const hr_settings *settings, hr_error *error);
/* Waits up to a second for running samples. A thread that takes longer cleans up after itself. */
HR_PUBLIC void hr_loader_destroy(hr_loader *loader);

/* Starts an epoch, and drops what is left of the last one. */
HR_PUBLIC void hr_loader_begin_epoch(hr_loader *loader);
/* How many more batches of keys the loader would like now. */
HR_PUBLIC size_t hr_loader_wanted(hr_loader *loader);
HR_PUBLIC hr_status hr_loader_submit(hr_loader *loader, const int64_t *keys, size_t count,
                                     hr_error *error);
HR_PUBLIC void hr_loader_end_of_keys(hr_loader *loader);

/* HR_OK: `*batch` is the caller's. HR_END: the epoch is over. HR_AGAIN: `timeout` seconds have
 * passed, or the loader has no keys. HR_ERROR_DATA: this batch had a bad sample, which the error
 * names, and the epoch goes on. Any other error is final. */
HR_PUBLIC hr_status hr_loader_next(hr_loader *loader, double timeout, hr_batch **batch,
                                   hr_error *error);

/* ---- Batches ---- */

HR_PUBLIC size_t hr_batch_size(const hr_batch *batch);
HR_PUBLIC int64_t hr_batch_key(const hr_batch *batch, size_t index);
/* The batch's array of that index, as the collation made them. Its data is writable, and valid
 * until the batch is released. False if there is no such array. */
HR_PUBLIC bool hr_batch_field(const hr_batch *batch, size_t index, hr_array *field);
HR_PUBLIC void hr_batch_release(hr_batch *batch);

/* ---- Statistics ---- */

typedef struct hr_slow_sample {
    int64_t key;
    double seconds;
} hr_slow_sample;

/* Totals since the loader was made. Times are in seconds. Frozen, like hr_settings. */
typedef struct hr_stats {
    uint64_t epochs, batches, samples;
    uint64_t native_samples; /* made by threads */
    uint64_t moved_samples;  /* delivered in another batch than the one that they were drawn for */
    uint64_t longest_delay;  /* in batches */
    uint64_t peak_bytes;     /* of data not yet received */
    uint64_t replaced_workers;
    uint64_t total_shift; /* the batches by which samples have moved, either way */
    uint64_t slow_samples;
    int64_t
        slow_delay; /* the batches by which those were late, less those by which they were early */
    double elapsed; /* from each epoch's start to its last batch */
    double waited;  /* by the trainer */
    double waited_for_first; /* the part of that before each epoch's first batch */
    double sample_seconds, sample_cpu_seconds, collate_seconds;
    double stolen_seconds;         /* by a hypervisor from samples, and left out of their costs */
    double mean, median, p90, p99; /* of recent samples */
    hr_slow_sample slowest[HR_SLOWEST]; /* slowest first */
    size_t slowest_count;
} hr_stats;

HR_PUBLIC hr_stats hr_loader_stats(hr_loader *loader);

#ifdef __cplusplus
}
#endif

#endif

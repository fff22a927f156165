/* Turns records in the arena into a value that the user owns: a record whose arrays are detached,
 * each in a buffer of its own, so that keeping the labels does not keep the images. */
#ifndef HR_WORKERS_COLLATE_H
#define HR_WORKERS_COLLATE_H

#include "headrace/collation.h"
#include "workers/buffer.h"
#include "workers/record.h"

/* What is still to be done to one sample's image. */
typedef struct hr_unfinished {
    hr_finish finish;
    int32_t height, width;
} hr_unfinished;

typedef struct hr_value {
    uint8_t *record;
    size_t size;
    hr_buffer **buffers; /* one for each array, in order */
    size_t buffer_count;
    /* For a supplier that takes bytes: one for each sample, if the first field is left as bytes. */
    hr_unfinished *unfinished;
    size_t unfinished_count;
    size_t bytes; /* of all of it; after HR_ERROR_MEMORY, what it would have had */
} hr_value;

/* What torch's default_collate, or headrace.ops's collations, make of these samples. HR_ERROR_DATA
 * if they are not alike enough, or only Python can collate them. The readers are used up. */
hr_status hr_collate(hr_reader *samples, size_t count, hr_collation how, hr_buffer_pool *pool,
                     hr_value *value);
/* The record as it is. */
hr_status hr_detach(hr_reader record, hr_buffer_pool *pool, hr_value *value);

/* Where the data of detached arrays comes from, in the order in which they are stacked. */
typedef struct hr_tail {
    hr_status (*read)(struct hr_tail *self, void *to, size_t size);
} hr_tail;

/* hr_collate, or with `how` NULL hr_detach of the one sample, for records that may have detached
 * arrays. Those cannot be images, and cannot be padded or made channels-last. */
hr_status hr_collate_with_tail(hr_reader *samples, size_t count, const hr_collation *how,
                               hr_tail *tail, hr_buffer_pool *pool, hr_value *value);
/* Whether hr_collate would accept them. The readers are used up. */
bool hr_can_collate(hr_reader *samples, size_t count, hr_collation how);
void hr_value_free(hr_value *value);

#endif

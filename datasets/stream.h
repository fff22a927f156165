/* Reading at any offset of a file that may be compressed with gzip.
 *
 * A compressed file is read through once, which verifies its checksum and finds some points from
 * which inflating can start again. Those are kept in a store, so that later reads skip ahead. */
#ifndef HR_DATASETS_STREAM_H
#define HR_DATASETS_STREAM_H

#include "datasets/store.h"

typedef struct hr_stream {
    hr_file file;
    struct hr_inflater
        *inflater; /* NULL for a plain file, which several threads may read at once */
} hr_stream;

/* hr_stream_close may be called even if this fails, more than once, and on a zeroed stream. */
hr_status hr_stream_open(hr_stream *stream, const hr_place *place, hr_error *error);
/* Makes sure that there are `size` bytes, and that they are sound as far as can be told. It uses
 * the store's aspect 0. */
hr_status hr_stream_expect(hr_stream *stream, uint64_t size, const hr_store *store,
                           hr_error *error);
hr_status hr_stream_read(hr_stream *stream, uint64_t offset, void *to, size_t size,
                         hr_error *error);
void hr_stream_close(hr_stream *stream);

#endif

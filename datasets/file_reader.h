/* Reading at any offset of a file that may be compressed with gzip.
 *
 * A compressed file is read through once, which verifies its checksum and finds some points from
 * which inflating can start again. Those are kept in a store, so that later reads skip ahead. */
#ifndef HR_DATASETS_FILE_READER_H
#define HR_DATASETS_FILE_READER_H

#include "datasets/store.h"

typedef struct hr_file_reader {
    hr_file file;
    struct hr_inflater
        *inflater; /* NULL for a plain file, which several threads may read at once */
} hr_file_reader;

/* hr_file_reader_close may be called even if this fails, more than once, and on a zeroed reader. */
hr_status hr_file_reader_open(hr_file_reader *reader, const hr_place *place, hr_error *error);
/* Makes sure that there are `size` bytes, and that they are sound as far as can be told. It uses
 * the store's aspect 0. */
hr_status hr_file_reader_expect(hr_file_reader *reader, uint64_t size, const hr_store *store,
                                hr_error *error);
hr_status hr_file_reader_read(hr_file_reader *reader, uint64_t offset, void *to, size_t size,
                              hr_error *error);
void hr_file_reader_close(hr_file_reader *reader);

#endif

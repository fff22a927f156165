/* What has been fetched for one sample: for each thing that it reads, a head, a name and data. */
#ifndef HR_DATASETS_FETCHED_H
#define HR_DATASETS_FETCHED_H

#include "datasets/file.h"

#define HR_CACHE_HEAD 256 /* bytes of a file in the disk cache that come before its content */

typedef enum hr_part_kind {
    HR_PART_NONE, /* it is no URL */
    HR_PART_BYTES,
    HR_PART_FILE, /* the path of a file in the disk cache, with its zero byte */
    HR_PART_ERROR /* for Python to raise */
} hr_part_kind;

typedef struct hr_part_head {
    uint64_t kind, name_size, size;
    uint64_t url_check, offset; /* what was asked for: the CRC-32 of the URL, and where in it */
} hr_part_head;

/* Points the place at the part of that index, if there is one. The place borrows from `fetched`.
 * It fails if the part is of another place, as when the user has changed a Subset's indices. */
hr_status hr_fetched_place(hr_bytes fetched, size_t index, hr_place *place, hr_error *error);

#endif

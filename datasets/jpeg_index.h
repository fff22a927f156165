/* Places within JPEGs at which decoding can begin, so that a crop need not read all that comes
 * before it. They are noted as a file is decoded, and kept under a digest of its bytes.
 *
 * A process has one index, which all its threads and its workers share without a lock. A mark is
 * one word that only ever changes from zero to its one right value. */
#ifndef HR_DATASETS_JPEG_INDEX_H
#define HR_DATASETS_JPEG_INDEX_H

#include <stdatomic.h>

#include "datasets/file.h"

#define HR_LARGEST_JPEG_INDEX ((size_t)1 << 30)

typedef struct hr_marks {
    uint32_t stride, count; /* mark n stands before MCU (n + 1) * stride */
    _Atomic uint64_t at[];
} hr_marks;

/* Only the first call that succeeds maps one; `file` is as for hr_store_map. The most `files` that
 * any call has named decide how many marks each gets. Without an index, decoding is only slower. */
void hr_jpeg_index_open(int file, size_t size, uint64_t files);
/* Those of a file with this many MCUs; NULL if there is no room, or nothing to gain. */
hr_marks *hr_jpeg_index_marks(hr_bytes file, size_t mcus);

#endif

/* Volumes in .npy, NIfTI-1 and NIfTI-2 files, plain or compressed, told apart by content.
 *
 * The three axes of space are those of NumPy's or nibabel's array. A fourth axis holds channels:
 * the first of a .npy file, and the last of a NIfTI file. */
#ifndef HR_DATASETS_VOLUME_H
#define HR_DATASETS_VOLUME_H

#include "datasets/file_reader.h"
#include "headrace/array.h"

#define HR_MAX_VOLUME_SIDE 65535
#define HR_MAX_CHANNELS 4096

typedef struct hr_volume {
    hr_file_reader reader;
    hr_dtype dtype; /* of 8 to 64 bits */
    bool swapped;   /* its byte order is not this machine's */
    double slope, intercept;
    int channels, sides[3];
    bool reversed;    /* the first axis of space varies fastest, not the last */
    bool interleaved; /* channels vary faster still, and not slowest */
    uint64_t start, end;
} hr_volume;

/* hr_file_reader_close on its reader is needed even if this fails. */
hr_status hr_volume_open(hr_volume *volume, const hr_place *place, const hr_store *store,
                         hr_error *error);
/* Values as floats, from stored ones that lie `step` bytes apart. */
void hr_volume_convert(const hr_volume *volume, const uint8_t *from, size_t step, size_t count,
                       float *to);

/* npy.c and nifti.c: each fills in the fields from dtype to start. */
hr_status hr_volume_read_npy(hr_volume *volume, hr_error *error);
hr_status hr_volume_read_nifti(hr_volume *volume, hr_error *error);
/* For those two. `sides` are those of space. */
hr_status hr_volume_set_shape(hr_volume *volume, int64_t channels, const int64_t sides[3],
                              hr_error *error);

/* The axis of space that is stored at that rank, from 0 for the slowest. */
static inline int hr_volume_axis(const hr_volume *volume, int rank) {
    return volume->reversed ? 2 - rank : rank;
}

static inline bool hr_volume_is_scaled(const hr_volume *volume) {
    return volume->slope != 1 || volume->intercept != 0;
}

#endif

/* Reads a box of a volume slab by slab, in the order of the file, and hands over its rows. A slab
 * is one index of the slowest axis of space, in one channel. */
#ifndef HR_WORKERS_OPS_SLABS_H
#define HR_WORKERS_OPS_SLABS_H

#include "datasets/volume.h"

#define HR_MOST_VOLUME_THREADS 8

typedef struct hr_box {
    int start[3], sides[3];
} hr_box;

/* A run of voxels along the file's fastest axis. */
typedef struct hr_voxel_row {
    size_t thread;
    int channel;
    int slab, row; /* within the box */
    const uint8_t *stored;
    size_t step, count;
    float *spare; /* room for `count` */
} hr_voxel_row;

/* Called from several threads at once. */
typedef hr_status hr_row_taker(void *context, const hr_voxel_row *row, hr_error *error);

/* The box lies within the volume. Uses up to `threads`, as workers/ops/parallel.h allows. */
hr_status hr_slabs_read(hr_volume *volume, const hr_box *box, size_t threads, hr_scratch *work,
                        hr_row_taker *take, void *context, hr_error *error);
/* A mask's row as classes. HR_ERROR_DATA unless they are whole numbers from 0 to 255. */
hr_status hr_row_classes(const hr_volume *mask, const hr_voxel_row *row, const uint8_t **classes,
                         hr_error *error);

#endif

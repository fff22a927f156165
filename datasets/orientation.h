/* EXIF orientation, as Pillow's ImageOps.exif_transpose reads and applies it. */
#ifndef HR_DATASETS_ORIENTATION_H
#define HR_DATASETS_ORIENTATION_H

#include "datasets/codec.h"

/* HR_ERROR_DATA wherever Pillow might read the metadata another way. */
hr_status hr_orientation_read(hr_bytes file, hr_orientation *orientation, hr_error *error);
/* Where a region of the upright image, of that size, lies in the stored one. */
hr_region hr_orientation_stored(hr_orientation orientation, hr_region region, int width,
                                int height);
/* False if memory is short. */
bool hr_orientation_undo(hr_orientation orientation, const hr_pixels *stored, hr_scratch *scratch,
                         hr_pixels *upright);

#endif

/* An object's mask, from COCO's polygons or run lengths, with the very pixels of pycocotools. */
#ifndef HR_WORKERS_OPS_MASKS_H
#define HR_WORKERS_OPS_MASKS_H

#include "datasets/codec.h"

/* Polygons are traced on a grid of this many steps to a pixel. */
#define HR_POLYGON_GRID 5
#define HR_FARTHEST_CORNER (HR_POLYGON_GRID << 17)

typedef enum hr_shape_kind {
    HR_SHAPE_POLYGON,    /* int32 x and y of each corner, on the grid */
    HR_SHAPE_RUNS,       /* uint32 lengths, down the columns, of zeros and ones in turn */
    HR_SHAPE_PACKED_RUNS /* the same, as COCO's text */
} hr_shape_kind;

/* It starts out zeroed. */
typedef struct hr_mask {
    hr_scratch memory;
    int width, height;
    int left, top, right, bottom; /* all that is set lies within these, the last two excluded */
} hr_mask;

/* Makes it empty, and of that size. False if memory is short. */
bool hr_mask_clear(hr_mask *mask, int width, int height);
/* False, with the mask fit only to be cleared, if the shape is invalid. */
bool hr_mask_add(hr_mask *mask, hr_shape_kind kind, hr_bytes shape);
/* Pixel (x, y) of the result, which has no gaps, is the mask's pixel (columns[x], rows[y]). The
 * columns rise or fall steadily. */
void hr_mask_write(const hr_mask *mask, const int *columns, size_t width, const int *rows,
                   size_t height, uint8_t *to);

#endif

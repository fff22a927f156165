/* An image's last step, from its bytes to the array that the user gets. */
#ifndef HR_WORKERS_OPS_OUTPUT_H
#define HR_WORKERS_OPS_OUTPUT_H

#include "datasets/codec.h"
#include "headrace/array.h"
#include "headrace/image.h"

/* What is left to do to an image's bytes when they are put into a batch. It travels in records, so
 * any bytes make a value of this type. */
typedef struct hr_finish {
    float mean[3], deviation[3];
    float value[3];   /* for the region */
    hr_region erased; /* of the result */
    uint8_t flip;
    uint8_t grey;   /* only the first channel is wanted */
    uint8_t output; /* an hr_image_output */
} hr_finish;

/* Where the result goes, in elements from one to the next. Either channels or columns are next to
 * each other, and the other of those two is 1 or the number of channels apart. */
typedef struct hr_canvas {
    void *data;
    size_t channel, row, column;
} hr_canvas;

bool hr_finish_suits(const hr_finish *finish, int64_t width, int64_t height);
/* Its data is not set. */
hr_array hr_output_shape(const hr_finish *finish, int64_t width, int64_t height);
/* To a dense array of that shape. */
void hr_output_write(const hr_pixels *from, const hr_finish *finish, void *to);
void hr_output_paint(const hr_pixels *from, const hr_finish *finish, const hr_canvas *to);
/* The reverse of hr_output_write, for floats with nothing flipped or erased: the pixels that give
 * exactly these three planes, which lie `plane` apart. False if there are none. */
bool hr_output_undo(const float *from, size_t plane, size_t count, const hr_finish *finish,
                    uint8_t *to);

/* Bytes for each element. */
static inline size_t hr_output_size(const hr_finish *finish) {
    return finish->output == HR_OUTPUT_FLOATS ? 4 : finish->output == HR_OUTPUT_HALVES ? 2 : 1;
}

#endif

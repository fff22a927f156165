/* Pillow's antialiased resize, for any part of the result. */
#ifndef HR_WORKERS_OPS_RESIZE_H
#define HR_WORKERS_OPS_RESIZE_H

#include "headrace/image.h"
#include "workers/ops/kernels.h"

/* The outputs `first` to `first + count - 1` of an axis that goes from `from` to `to` pixels. */
typedef struct hr_axis {
    int from, to;
    int first, count;
    hr_filter filter;
    double margins[2]; /* parts of the first and last input that lie outside what is resized */
} hr_axis;

typedef struct hr_resizer {
    hr_scratch taps, between;
} hr_resizer;

/* The inputs that those outputs depend on. */
void hr_axis_inputs(const hr_axis *axis, int *first, int *count);
/* Starts are counted from the axis's first input. False if memory is short. */
bool hr_axis_taps(const hr_axis *axis, hr_scratch *scratch, hr_taps *taps);
/* `from` holds just the inputs of the two axes. The result is in `result`.
 * False if memory is short. */
bool hr_resize(hr_resizer *resizer, const hr_pixels *from, const hr_axis *across,
               const hr_axis *down, bool columns_first, hr_scratch *result, hr_pixels *to);
void hr_resizer_free(hr_resizer *resizer);

#endif

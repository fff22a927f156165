/* The weights are computed in the same order of operations as Pillow's, with contraction to fused
 * multiply-adds turned off by the build: a last bit can decide how a weight rounds. */
#include "workers/ops/resize.h"

#include <math.h>
#include <string.h>

#define PI 3.14159265358979323846

typedef struct geometry {
    double start, scale, stretch, reach;
    int from;
} geometry;

static geometry measure(const hr_axis *axis) {
    double scale = (axis->from - axis->margins[0] - axis->margins[1]) / axis->to;
    double stretch = scale > 1 ? scale : 1;
    int lobes = axis->filter == HR_FILTER_LANCZOS ? 3 : axis->filter == HR_FILTER_BICUBIC ? 2 : 1;
    return (geometry){axis->margins[0], scale, stretch, lobes * stretch, axis->from};
}

/* Returns the output's centre, and the inputs from `*first` up to `*end` that it covers. */
static double cover(const geometry *shape, int output, int *first, int *end) {
    double centre = shape->start + (output + 0.5) * shape->scale;
    *first = (int)(centre - shape->reach + 0.5);
    *end = (int)(centre + shape->reach + 0.5);
    *first = *first > 0 ? *first : 0;
    *end = *end < shape->from ? *end : shape->from;
    return centre;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * PI) / (x * PI);
}

static double response(hr_filter filter, double distance) {
    double x = fabs(distance);
    if (filter == HR_FILTER_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (filter == HR_FILTER_LANCZOS)
        return distance >= -3 && distance < 3 ? sinc(x) * sinc(x / 3) : 0;
    /* Keys' cubic with a = -0.5. */
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

void hr_axis_inputs(const hr_axis *axis, int *first, int *count) {
    geometry shape = measure(axis);
    int end = 0;
    int unused = 0;
    cover(&shape, axis->first, first, &unused);
    cover(&shape, axis->first + axis->count - 1, &unused, &end);
    *count = end - *first;
}

bool hr_axis_taps(const hr_axis *axis, hr_scratch *scratch, hr_taps *taps) {
    geometry shape = measure(axis);
    size_t stride = ((size_t)ceil(shape.reach) * 2 + 4) & ~(size_t)3;
    size_t outputs = (size_t)axis->count;
    /* Sides have at most 16 bits, so none of this overflows. */
    size_t weights = outputs * stride;
    double *responses = hr_scratch_reserve(scratch, 2 * stride + 2 * outputs + weights, 4);
    if (!responses)
        return false;
    *taps = (hr_taps){.outputs = axis->count, .stride = stride};
    taps->starts = (int32_t *)(responses + stride);
    taps->counts = taps->starts + outputs;
    taps->high = (int16_t *)(taps->counts + outputs);
    taps->low = taps->high + weights;
    memset(taps->high, 0, 2 * weights * sizeof(int16_t));

    double squeeze = 1 / shape.stretch;
    int origin = 0;
    for (size_t output = 0; output < outputs; output++) {
        int first = 0;
        int end = 0;
        double centre = cover(&shape, axis->first + (int)output, &first, &end);
        origin = output ? origin : first;
        taps->starts[output] = first - origin;
        taps->counts[output] = end - first;
        size_t count = (size_t)taps->counts[output];
        double total = 0;
        for (size_t tap = 0; tap < count; tap++) {
            responses[tap] = response(axis->filter, (first + (int)tap - centre + 0.5) * squeeze);
            total += responses[tap];
        }
        for (size_t tap = 0; tap < count; tap++) {
            double share = responses[tap] / total;
            int weight = (int)(copysign(0.5, share) + share * (1 << HR_WEIGHT_BITS));
            taps->high[output * stride + tap] = (int16_t)(weight / 256);
            taps->low[output * stride + tap] = (int16_t)(weight % 256);
        }
    }
    return true;
}

/* An axis that keeps its length has weights of exactly one and zero, and so needs no case of its
 * own. */
static bool run_pass(hr_resizer *resizer, const hr_pixels *from, const hr_axis *axis, bool across,
                     hr_scratch *result, hr_pixels *to) {
    *to = (hr_pixels){.width = across ? axis->count : from->width,
                      .height = across ? from->height : axis->count};
    to->stride = (size_t)to->width * 3 + (across ? 4 : 0);
    to->data = hr_scratch_reserve(result, (size_t)to->height, to->stride);
    hr_taps taps;
    if (!to->data || !hr_axis_taps(axis, &resizer->taps, &taps))
        return false;
    const hr_kernels *kernels = hr_kernels_best();
    (across ? kernels->resize_across : kernels->resize_down)(from, &taps, to);
    return true;
}

bool hr_resize(hr_resizer *resizer, const hr_pixels *from, const hr_axis *across,
               const hr_axis *down, bool columns_first, hr_scratch *result, hr_pixels *to) {
    const hr_axis *first = columns_first ? down : across;
    const hr_axis *second = columns_first ? across : down;
    hr_pixels between;
    return run_pass(resizer, from, first, !columns_first, &resizer->between, &between) &&
           run_pass(resizer, &between, second, columns_first, result, to);
}

void hr_resizer_free(hr_resizer *resizer) {
    hr_scratch_free(&resizer->taps);
    hr_scratch_free(&resizer->between);
}

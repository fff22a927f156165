/* The inner loops of the image steps. Each has a scalar version that defines its result, and
 * every vector version gives the same bits. */
#ifndef HR_WORKERS_OPS_KERNELS_H
#define HR_WORKERS_OPS_KERNELS_H

#include <stdbool.h>

#include "workers/ops/output.h"

/* Pillow's fixed point, which makes a resize equal to Pillow's bit for bit. A weight does not fit
 * the 16 bits that vector multiplies take, so it is held as 256 * high + low. */
#define HR_WEIGHT_BITS 22

/* One axis of a resize: output `i` is the weighted sum of `counts[i]` inputs from `starts[i]`. */
typedef struct hr_taps {
    int outputs;
    size_t stride; /* weights for each output: a multiple of four, padded with zeros */
    int32_t *starts, *counts;
    int16_t *high, *low;
} hr_taps;

typedef struct hr_kernels {
    /* Resizes each row. `to` needs four spare bytes after each row. */
    void (*resize_across)(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to);
    /* Resizes each column, and writes nothing outside `to`. */
    void (*resize_down)(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to);
    /* Flips, normalises and lays out; only the scalar one takes grey. Reads nothing outside `from`,
     * and writes only its pixels. */
    void (*finish)(const hr_pixels *from, const hr_finish *finish, const hr_canvas *to);
} hr_kernels;

extern const hr_kernels hr_kernels_scalar;
/* Those for AVX2 or NEON; NULL if this CPU has neither. */
const hr_kernels *hr_kernels_vector(void);

static inline const hr_kernels *hr_kernels_best(void) {
    const hr_kernels *vector = hr_kernels_vector();
    return vector ? vector : &hr_kernels_scalar;
}

#endif

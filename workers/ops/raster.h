/* The image between two moves, and the memory that moves work in. */
#ifndef HR_WORKERS_OPS_RASTER_H
#define HR_WORKERS_OPS_RASTER_H

#include "datasets/codec.h"
#include "workers/ops/resize.h"

typedef struct hr_raster {
    hr_pixels pixels;
    hr_scratch images[2];
    size_t current; /* which of the images holds the pixels */
    bool borrowed;  /* they are the cache's instead, and must not be changed */
    hr_resizer resizer;
} hr_raster;

/* The memory that the next pixels go to. Those before them stay valid until the next call. */
hr_scratch *hr_raster_swap(hr_raster *raster);
/* Swaps, and gives the raster blank pixels without gaps between rows. False if memory is short. */
bool hr_raster_renew(hr_raster *raster, int width, int height);
/* Copies the pixels onto an image of the colour `fill`, with their corner at (left, top). `fill`
 * may be NULL if they cover it. False if memory is short. */
bool hr_raster_place(hr_raster *raster, int width, int height, int left, int top,
                     const uint8_t *fill);
void hr_raster_free(hr_raster *raster);

static inline uint8_t *hr_row(const hr_pixels *pixels, int row) {
    return pixels->data + (size_t)row * pixels->stride;
}

#endif

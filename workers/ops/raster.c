#include "workers/ops/raster.h"

#include <string.h>

hr_scratch *hr_raster_swap(hr_raster *raster) {
    raster->current ^= 1;
    raster->borrowed = false;
    return &raster->images[raster->current];
}

bool hr_raster_renew(hr_raster *raster, int width, int height) {
    size_t stride = (size_t)width * 3;
    uint8_t *data = hr_scratch_reserve(hr_raster_swap(raster), (size_t)height, stride);
    raster->pixels = (hr_pixels){data, stride, width, height};
    return data != NULL;
}

bool hr_raster_place(hr_raster *raster, int width, int height, int left, int top,
                     const uint8_t *fill) {
    hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, width, height))
        return false;
    uint8_t *data = raster->pixels.data;
    size_t stride = raster->pixels.stride;
    if (fill) {
        for (size_t at = 0; at < stride; at += 3)
            memcpy(data + at, fill, 3);
        for (size_t row = 1; row < (size_t)height; row++)
            memcpy(data + row * stride, data, stride);
    }
    /* The pixels lie wholly inside, unless the crop shows nothing but padding. */
    if (left >= 0 && top >= 0 && left + from.width <= width && top + from.height <= height)
        for (size_t row = 0; row < (size_t)from.height; row++)
            memcpy(data + (row + (size_t)top) * stride + (size_t)left * 3,
                   from.data + row * from.stride, (size_t)from.width * 3);
    return true;
}

void hr_raster_free(hr_raster *raster) {
    hr_scratch_free(&raster->images[0]);
    hr_scratch_free(&raster->images[1]);
    hr_resizer_free(&raster->resizer);
}

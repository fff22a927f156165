/* Decoding a part of an image file to the RGB pixels that Pillow's convert("RGB") gives.
 *
 * A codec accepts only files on which it is sure to agree with Pillow. Anything damaged or
 * unusual is an error here, so that the caller can ask Pillow for its pixels or its verdict. */
#ifndef HR_DATASETS_CODEC_H
#define HR_DATASETS_CODEC_H

#include "datasets/scratch.h"
#include "headrace/error.h"

typedef struct hr_region {
    int left, top, width, height;
} hr_region;

/* Three bytes to a pixel. HR_SCRATCH_SLACK bytes past the last row may be read. */
typedef struct hr_pixels {
    uint8_t *data;
    size_t stride;
    int width, height;
} hr_pixels;

typedef struct hr_decoding {
    const uint8_t *file;
    size_t size;
    /* Called once the image's size is known and before any large allocation, to choose the part
     * to decode, which must not be empty. */
    hr_status (*choose)(void *context, int width, int height, hr_region *region, hr_error *error);
    void *context;
    hr_scratch *scratch; /* holds the result */
    hr_pixels pixels;    /* the result */
} hr_decoding;

/* Tells the format by the file's content. */
hr_status hr_decode(hr_decoding *decoding, hr_error *error);
hr_status hr_decode_jpeg(hr_decoding *decoding, hr_error *error);
hr_status hr_decode_png(hr_decoding *decoding, hr_error *error);
/* Calls `choose` and checks its answer. */
hr_status hr_decode_choose(hr_decoding *decoding, uint32_t width, uint32_t height,
                           hr_region *region, hr_error *error);

#endif

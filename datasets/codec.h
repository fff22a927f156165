/* Decoding a part of an image file to the RGB pixels that Pillow's convert("RGB") gives.
 *
 * A codec accepts only files on which it is sure to agree with Pillow. Anything damaged or
 * unusual is an error here, so that the caller can ask Pillow for its pixels or its verdict. */
#ifndef HR_DATASETS_CODEC_H
#define HR_DATASETS_CODEC_H

#include <stddef.h>

#include "datasets/file.h"

#define HR_MAX_HALVINGS 3

typedef struct hr_region {
    int left, top, width, height;
} hr_region;

/* Three bytes to a pixel. HR_SCRATCH_SLACK bytes past the last row may be read. */
typedef struct hr_pixels {
    uint8_t *data;
    size_t stride;
    int width, height;
} hr_pixels;

/* How the stored image differs from the upright one. */
typedef struct hr_orientation {
    bool transposed;
    bool mirrored[2]; /* the upright image's columns, and its rows */
} hr_orientation;

typedef struct hr_header {
    int width, height; /* upright */
    hr_orientation orientation;
    bool reducible;
} hr_header;

typedef struct hr_part {
    int halvings;     /* of both sides, each rounded up; only if the image is reducible */
    hr_region region; /* of the upright image at that size; not empty */
} hr_part;

typedef struct hr_decoding {
    hr_bytes file;
    /* Called once the image's size is known and before any large allocation. */
    hr_status (*choose)(void *context, const hr_header *header, hr_part *part, hr_error *error);
    void *context;
    hr_scratch *scratch; /* holds the result */
    hr_scratch *spare;   /* to obey EXIF orientation, or NULL to ignore it */
    bool stock;          /* leave every stage to libjpeg, for comparison */
    bool only_vouches;   /* stop before the first pixel */
    hr_orientation orientation;
    hr_pixels pixels; /* the result */
} hr_decoding;

/* Tells the format by the file's content. */
hr_status hr_decode(hr_decoding *decoding, hr_error *error);
hr_status hr_decode_jpeg(hr_decoding *decoding, hr_error *error);
hr_status hr_decode_png(hr_decoding *decoding, hr_error *error);
/* Whether it is a JPEG of one scan that Pillow loads without an error. Its pixels may still prove
 * damaged, and must then be asked of Pillow. */
bool hr_jpeg_vouch(hr_bytes file, hr_header *header);
/* For a codec: calls `choose`, checks its answer, and gives it as a part of the stored image. */
hr_status hr_decode_choose(hr_decoding *decoding, uint32_t width, uint32_t height, bool reducible,
                           hr_part *part, hr_error *error);

static inline int hr_halved(int side, int halvings) {
    return (side + (1 << halvings) - 1) >> halvings;
}

#endif

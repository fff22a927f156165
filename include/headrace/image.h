/* An image recipe: the steps that turn a JPEG or PNG file into a float32 array of shape
 * (3, height, width). The steps are torchvision's, as they act on a Pillow image. */
#ifndef HEADRACE_IMAGE_H
#define HEADRACE_IMAGE_H

#include <stddef.h>
#include <stdint.h>

#define HR_MAX_IMAGE_STEPS 16
#define HR_MAX_IMAGE_SIDE 65535

typedef enum hr_step_kind {
    HR_STEP_RANDOM_RESIZED_CROP, /* height, width, filter, scale, ratio */
    HR_STEP_RANDOM_FLIP,         /* probability */
    HR_STEP_RESIZE,              /* height, width, filter */
    HR_STEP_RESIZE_SHORTER,      /* shorter, longest, filter */
    HR_STEP_CENTER_CROP          /* height, width; pads with black */
} hr_step_kind;

typedef enum hr_filter {
    HR_FILTER_BILINEAR,
    HR_FILTER_BICUBIC
} hr_filter;

/* A resize rounds to bytes between its two passes, so their order can change a pixel by a level.
 * Each value is the rule of some versions of Pillow for when columns go first. */
typedef enum hr_passes {
    HR_PASSES_PILLOW_13,   /* if the height shrinks, by over twice as many pixels as the width */
    HR_PASSES_PILLOW_12_2, /* if the height shrinks, and is over 100 times the width */
    HR_PASSES_ROWS_FIRST   /* never, as up to Pillow 12.1 */
} hr_passes;

typedef struct hr_image_step {
    hr_step_kind kind;
    hr_filter filter;
    int height, width;
    int shorter;     /* the new length of the shorter side */
    int longest;     /* a cap on the longer side, or 0 */
    double scale[2]; /* the range of the crop's share of the area */
    double ratio[2]; /* the range of the crop's width over its height */
    double probability;
} hr_image_step;

typedef struct hr_image_recipe {
    hr_image_step steps[HR_MAX_IMAGE_STEPS];
    size_t step_count;
    float mean[3], deviation[3]; /* the output is (pixel / 255 - mean) / deviation */
    uint64_t max_pixels;         /* a larger image, read or made, is refused */
    hr_passes passes;
} hr_image_recipe;

#endif

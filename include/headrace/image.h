/* An image recipe: the steps that turn a JPEG or PNG file into an array. The steps are
 * torchvision's, as they act on a Pillow image, and draw what they would from torch's generator. */
#ifndef HEADRACE_IMAGE_H
#define HEADRACE_IMAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_MAX_IMAGE_STEPS 16
#define HR_MAX_IMAGE_SIDE 65535
#define HR_MAX_AUGMENTATIONS 4 /* in one step */
#define HR_MAX_CHOICES 24
#define HR_MAX_BLUR 255 /* pixels across its kernel */

/* Beside each kind stand the fields that it reads. */
typedef enum hr_step_kind {
    HR_STEP_RANDOM_RESIZED_CROP,  /* height, width, filter, scale, ratio */
    HR_STEP_RANDOM_FLIP,          /* probability */
    HR_STEP_RESIZE,               /* height, width, filter */
    HR_STEP_RESIZE_SHORTER,       /* shorter, longest, filter */
    HR_STEP_CENTER_CROP,          /* height, width; pads with black */
    HR_STEP_RANDOM_VERTICAL_FLIP, /* probability */
    HR_STEP_PAD,                  /* padding, pad_mode, fill */
    HR_STEP_RANDOM_CROP,          /* height, width, padding, pad_mode, fill, pad_if_needed */
    HR_STEP_COLOR_JITTER,         /* jitter */
    HR_STEP_GRAYSCALE,            /* count, of the output's channels: 1 or 3 */
    HR_STEP_RANDOM_GRAYSCALE,     /* probability */
    HR_STEP_GAUSSIAN_BLUR,        /* height and width of the kernel; scale, for sigma's range */
    HR_STEP_RAND_AUGMENT,         /* count, of operations; magnitude, bins, filter, fill */
    HR_STEP_TRIVIAL_AUGMENT_WIDE, /* bins, filter, fill */
    HR_STEP_RANDOM_APPLY,         /* probability; count, of the steps after it that it governs */
    HR_STEP_RANDOM_ERASING,       /* probability, scale, ratio, value; the last, on floats */
    HR_STEP_RANDOM_SHORTER,       /* count, of choices; choices, longest, filter */
    HR_STEP_SANITIZE_BOXES        /* scale: a box's least side and area; it changes no pixel */
} hr_step_kind;

typedef enum hr_filter {
    HR_FILTER_BILINEAR,
    HR_FILTER_BICUBIC, /* only to resize */
    HR_FILTER_NEAREST,
    HR_FILTER_LANCZOS /* only to resize */
} hr_filter;

typedef enum hr_pad_mode {
    HR_PAD_CONSTANT,
    HR_PAD_EDGE,
    HR_PAD_REFLECT,
    HR_PAD_SYMMETRIC
} hr_pad_mode;

/* A resize rounds to bytes between its two passes, so their order can change a pixel by a level.
 * Each value is the rule of some versions of Pillow for when columns go first. */
typedef enum hr_passes {
    HR_PASSES_PILLOW_13,   /* if the height shrinks, by over twice as many pixels as the width */
    HR_PASSES_PILLOW_12_2, /* if the height shrinks, and is over 100 times the width */
    HR_PASSES_ROWS_FIRST   /* never, as up to Pillow 12.1 */
} hr_passes;

typedef enum hr_image_output {
    HR_OUTPUT_FLOATS, /* float32 (channels, height, width): (pixel / 255 - mean) / deviation */
    HR_OUTPUT_BYTES,  /* uint8 (channels, height, width) */
    HR_OUTPUT_PIXELS, /* uint8 (height, width, channels) */
    HR_OUTPUT_HALVES  /* the floats, rounded to float16 */
} hr_image_output;

/* This and the recipe are frozen; see the top of headrace.h. A new kind reads the same fields. */
typedef struct hr_image_step {
    hr_step_kind kind;
    hr_filter filter;
    int height, width;
    int shorter;     /* the new length of the shorter side */
    int longest;     /* a cap on the longer side, or 0 */
    double scale[2]; /* the range of the crop's share of the area */
    double ratio[2]; /* the range of the crop's width over its height */
    double probability;
    bool v2;        /* draw as torchvision.transforms.v2 does, where that differs */
    int padding[4]; /* left, top, right, bottom */
    hr_pad_mode pad_mode;
    bool pad_if_needed;
    uint8_t fill[3];
    int count, magnitude, bins;
    double jitter[4][2]; /* brightness, contrast, saturation and hue; off where low is above high */
    float value[3];
    bool rows_first; /* resize in that order whatever `passes` says, as torch does a tensor */
    int choices[HR_MAX_CHOICES]; /* for the length of the shorter side */
} hr_image_step;

typedef struct hr_image_recipe {
    hr_image_step steps[HR_MAX_IMAGE_STEPS];
    size_t step_count;
    float mean[3], deviation[3];
    uint64_t max_pixels; /* a larger image, read or made, is refused */
    hr_passes passes;
    hr_image_output output;
    bool upright; /* obey EXIF orientation */
    bool reduce;  /* decode a JPEG at 1/2, 1/4 or 1/8 where the first step shrinks it that much */
} hr_image_recipe;

#endif

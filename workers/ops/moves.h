/* A move is one definite operation on an image: a step whose random parameters have been drawn.
 * All that is known about a kind of move is in its row of hr_operations. */
#ifndef HR_WORKERS_OPS_MOVES_H
#define HR_WORKERS_OPS_MOVES_H

#include "workers/ops/raster.h"

#define HR_MAX_BOX_SIGMA 16
#define HR_MAX_FACTOR 1000
#define HR_MAX_WARPED_SIDE 8192 /* past this, Pillow leaves fixed point for some matrices */

/* Beside each kind stand the fields that it reads. Their order means nothing. */
typedef enum hr_move_kind {
    HR_MOVE_CROP,   /* left, top, fill; it may reach outside its input */
    HR_MOVE_RESIZE, /* filter: not nearest; columns_first, margins */
    HR_MOVE_FLIP,
    HR_MOVE_VERTICAL_FLIP,
    HR_MOVE_TRANSPOSE,  /* its width and height must be its input's, exchanged */
    HR_MOVE_BRIGHTNESS, /* amount: a factor */
    HR_MOVE_SATURATION, /* amount: a factor */
    HR_MOVE_HUE,        /* amount: turns, from -0.5 to 0.5 */
    HR_MOVE_POSTERIZE,  /* amount: the bits to keep, from 0 to 8 */
    HR_MOVE_SOLARIZE,   /* amount: the least level to invert */
    HR_MOVE_CONTRAST,   /* amount: a factor */
    HR_MOVE_AUTOCONTRAST,
    HR_MOVE_EQUALIZE,
    HR_MOVE_SHARPNESS, /* amount: a factor */
    HR_MOVE_BLUR,      /* left and top: the kernel's reach, to HR_MAX_BLUR / 2; amount: sigma */
    HR_MOVE_BOX_BLUR,  /* amount: sigma, up to HR_MAX_BOX_SIGMA; Pillow's Gaussian blur */
    HR_MOVE_NEAREST,
    HR_MOVE_PAD,    /* left, top, pad_mode: any but constant, which is a crop */
    HR_MOVE_AFFINE, /* matrix, from an output's place to its input's; filter: not Lanczos; fill */
    HR_MOVE_COUNT
} hr_move_kind;

typedef struct hr_move {
    hr_move_kind kind;
    hr_filter filter;
    hr_pad_mode pad_mode;
    bool columns_first;
    uint8_t fill[3];
    int width, height; /* of its result */
    int left, top;
    double amount, matrix[6];
    double margins[2][2]; /* as in hr_axis: across, and down */
    /* geometry.c fills in the rest. */
    int from_width, from_height;
    hr_region input;  /* the part of its input that it needs */
    hr_region output; /* the part of its output that is needed */
} hr_move;

/* These two start at 1, so that a row cannot leave them out unnoticed. */
typedef enum hr_size_change {
    HR_SIZE_KEPT = 1,
    HR_SIZE_SCALED,  /* the whole image is stretched to the new size */
    HR_SIZE_REFRAMED /* its edges are cut off or added to */
} hr_size_change;

/* When a result is Pillow's, bit for bit. */
typedef enum hr_exactness {
    HR_EXACT_NEVER = 1,
    HR_EXACT_ALWAYS
} hr_exactness;

/* The part of its input that `move->output` depends on. */
typedef hr_region hr_input_function(const hr_move *move);
/* Finds `move->input` in the raster, and leaves there either `move->output` or its whole result.
 * False if memory is short. */
typedef bool hr_move_function(const hr_move *move, hr_raster *raster);
/* Why the move cannot take an input of its size, as words to follow the file's name; or NULL. */
typedef const char *hr_refusal_function(const hr_move *move);

typedef struct hr_operation {
    const char *name; /* in the profiler */
    hr_input_function *input;
    hr_move_function *apply;
    hr_exactness exact;
    hr_size_change size;
    bool in_place;                /* it overwrites its input */
    hr_refusal_function *refusal; /* NULL if it takes any size */
} hr_operation;

extern const hr_operation hr_operations[HR_MOVE_COUNT];

bool hr_move_is_exact(const hr_move *move);

/* framing.c */
hr_input_function hr_crop_input, hr_scale_input, hr_flip_input, hr_vertical_flip_input,
    hr_transpose_input;
hr_move_function hr_crop, hr_scale, hr_flip, hr_vertical_flip, hr_transpose;
hr_refusal_function hr_scale_refusal, hr_transpose_refusal;

/* colour.c */
hr_move_function hr_brighten, hr_saturate, hr_turn_hue, hr_posterize, hr_solarize, hr_contrast,
    hr_autocontrast, hr_equalize;

/* filters.c */
hr_move_function hr_sharpen, hr_blur, hr_box_blur;
hr_refusal_function hr_blur_refusal;

/* warps.c */
hr_move_function hr_gather, hr_affine;
hr_refusal_function hr_affine_refusal;

/* Pillow's blend, which goes on past `to` for a factor above one. It rounds down. */
static inline uint8_t hr_blend(int from, int to, float factor) {
    int level = (int)((float)from + factor * (float)(to - from));
    return (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
}

#endif

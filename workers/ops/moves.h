/* A move is one definite operation on an image: a step whose random parameters have been drawn. */
#ifndef HR_WORKERS_OPS_MOVES_H
#define HR_WORKERS_OPS_MOVES_H

#include "datasets/codec.h"
#include "headrace/image.h"

typedef enum hr_move_kind {
    HR_MOVE_CROP,   /* left, top, fill; it may reach outside its input */
    HR_MOVE_RESIZE, /* filter, columns_first, margins */
    HR_MOVE_FLIP,
    HR_MOVE_VERTICAL_FLIP,
    HR_MOVE_BRIGHTNESS, /* from here on, each pixel depends on itself alone, and on `amount` */
    HR_MOVE_SATURATION,
    HR_MOVE_HUE,
    HR_MOVE_POSTERIZE,
    HR_MOVE_SOLARIZE,
    HR_MOVE_CONTRAST, /* from here on, it needs its whole input */
    HR_MOVE_AUTOCONTRAST,
    HR_MOVE_EQUALIZE,
    HR_MOVE_SHARPNESS, /* from here on, it writes a new image */
    HR_MOVE_BLUR,      /* left and top: the kernel's reach; amount: sigma */
    HR_MOVE_NEAREST,
    HR_MOVE_PAD,   /* left, top, pad_mode */
    HR_MOVE_AFFINE /* matrix, from an output's place to its input's; filter, fill */
} hr_move_kind;

typedef struct hr_move {
    hr_move_kind kind;
    hr_filter filter;
    hr_pad_mode pad_mode;
    bool columns_first;
    uint8_t fill[3];
    int from_width, from_height, width, height;
    int left, top;
    double amount, matrix[6];
    double margins[2][2]; /* as in hr_axis: across, and down */
    hr_region input;      /* the part of its input that it needs */
    hr_region output;     /* the part of its output that is needed */
} hr_move;

/* colour.c: the kinds from BRIGHTNESS to EQUALIZE, in place. */
void hr_recolour(const hr_move *move, const hr_pixels *pixels);

/* filters.c and warps.c. `work` is working memory; false if that cannot be had. */
void hr_sharpen(const hr_move *move, const hr_pixels *from, const hr_pixels *to);
bool hr_blur(const hr_move *move, const hr_pixels *from, const hr_pixels *to, hr_scratch *work);
/* NEAREST and PAD. */
bool hr_gather(const hr_move *move, const hr_pixels *from, const hr_pixels *to, hr_scratch *work);
void hr_affine(const hr_move *move, const hr_pixels *from, const hr_pixels *to);

static inline uint8_t *hr_row(const hr_pixels *pixels, int row) {
    return pixels->data + (size_t)row * pixels->stride;
}

/* Pillow's blend, which goes on past `to` for a factor above one. It rounds down. */
static inline uint8_t hr_blend(int from, int to, float factor) {
    int level = (int)((float)from + factor * (float)(to - from));
    return (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
}

#endif

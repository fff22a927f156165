/* Crops, resizes and flips: the moves for which a part of the result needs another part of the
 * input. */
#include <string.h>

#include "datasets/orientation.h"
#include "workers/ops/moves.h"

#define BOX_ROUNDING 0.01 /* Pillow works out the size of a box in single precision */

/* Cuts a span down to an axis of `side` pixels, keeping at least one pixel. */
static void clip(int *first, int *count, int side) {
    int end = *first + *count < side ? *first + *count : side;
    *first = *first < 0 ? 0 : *first < side ? *first : side - 1;
    *count = end > *first ? end - *first : 1;
}

hr_region hr_crop_input(const hr_move *move) {
    hr_region input = move->output;
    input.left += move->left;
    input.top += move->top;
    clip(&input.left, &input.width, move->from_width);
    clip(&input.top, &input.height, move->from_height);
    return input;
}

/* Only what the crop shows was made, so there is nothing to do unless it pads. */
bool hr_crop(const hr_move *move, hr_raster *raster) {
    int left = move->input.left - move->left - move->output.left;
    int top = move->input.top - move->top - move->output.top;
    if (!left && !top && move->input.width == move->output.width &&
        move->input.height == move->output.height)
        return true;
    return hr_raster_place(raster, move->output.width, move->output.height, left, top, move->fill);
}

static void find_axes(const hr_move *move, hr_axis *across, hr_axis *down) {
    *across =
        (hr_axis){move->from_width,   move->width,  move->output.left,
                  move->output.width, move->filter, {move->margins[0][0], move->margins[0][1]}};
    *down =
        (hr_axis){move->from_height,   move->height, move->output.top,
                  move->output.height, move->filter, {move->margins[1][0], move->margins[1][1]}};
}

const char *hr_scale_refusal(const hr_move *move) {
    const int sides[] = {move->from_width, move->from_height};
    for (size_t axis = 0; axis < 2; axis++) {
        const double *margins = move->margins[axis];
        if (!(margins[0] >= 0 && margins[1] >= -BOX_ROUNDING &&
              margins[0] + margins[1] <= sides[axis] - 0.5))
            return "does not hold the box to resize";
    }
    return NULL;
}

hr_region hr_scale_input(const hr_move *move) {
    hr_axis across;
    hr_axis down;
    hr_region input;
    find_axes(move, &across, &down);
    hr_axis_inputs(&across, &input.left, &input.width);
    hr_axis_inputs(&down, &input.top, &input.height);
    return input;
}

bool hr_scale(const hr_move *move, hr_raster *raster) {
    hr_axis across;
    hr_axis down;
    find_axes(move, &across, &down);
    hr_pixels from = raster->pixels;
    return hr_resize(&raster->resizer, &from, &across, &down, move->columns_first,
                     hr_raster_swap(raster), &raster->pixels);
}

hr_region hr_flip_input(const hr_move *move) {
    hr_region input = move->output;
    input.left = move->width - input.left - input.width;
    return input;
}

bool hr_flip(const hr_move *move, hr_raster *raster) {
    (void)move;
    const hr_pixels pixels = raster->pixels;
    for (size_t row = 0; row < (size_t)pixels.height; row++) {
        uint8_t *left = pixels.data + row * pixels.stride;
        for (uint8_t *right = left + 3 * (size_t)(pixels.width - 1); left < right;
             left += 3, right -= 3) {
            uint8_t pixel[3];
            memcpy(pixel, left, 3);
            memcpy(left, right, 3);
            memcpy(right, pixel, 3);
        }
    }
    return true;
}

hr_region hr_vertical_flip_input(const hr_move *move) {
    hr_region input = move->output;
    input.top = move->height - input.top - input.height;
    return input;
}

bool hr_vertical_flip(const hr_move *move, hr_raster *raster) {
    (void)move;
    const hr_pixels pixels = raster->pixels;
    for (int row = 0; row < pixels.height / 2; row++) {
        uint8_t *restrict upper = hr_row(&pixels, row);
        uint8_t *restrict lower = hr_row(&pixels, pixels.height - 1 - row);
        for (size_t at = 0; at < 3 * (size_t)pixels.width; at++) {
            uint8_t level = upper[at];
            upper[at] = lower[at];
            lower[at] = level;
        }
    }
    return true;
}

const char *hr_transpose_refusal(const hr_move *move) {
    bool fits = move->width == move->from_height && move->height == move->from_width;
    return fits ? NULL : "has another size than its transposition";
}

hr_region hr_transpose_input(const hr_move *move) {
    const hr_region *output = &move->output;
    return (hr_region){output->top, output->left, output->height, output->width};
}

bool hr_transpose(const hr_move *move, hr_raster *raster) {
    (void)move;
    const hr_pixels from = raster->pixels;
    return hr_orientation_undo((hr_orientation){.transposed = true}, &from, hr_raster_swap(raster),
                               &raster->pixels);
}

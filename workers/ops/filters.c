/* Sharpening and blurring. The inner loops run over a row's bytes, for the compiler to vectorise.
 */
#include <math.h>
#include <string.h>

#include "workers/ops/moves.h"

/* A blend with Pillow's SMOOTH filter, which leaves the border as it is. */
bool hr_sharpen(const hr_move *move, hr_raster *raster) {
    const hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, move->width, move->height))
        return false;
    size_t bytes = 3 * (size_t)from.width;
    float factor = (float)move->amount;
    for (int row = 0; row < from.height; row++) {
        const uint8_t *restrict line = hr_row(&from, row);
        uint8_t *restrict result = hr_row(&raster->pixels, row);
        memcpy(result, line, bytes);
        if (!row || row + 1 == from.height)
            continue;
        const uint8_t *restrict above = line - from.stride;
        const uint8_t *restrict below = line + from.stride;
        for (size_t at = 3; at < bytes - 3; at++) {
            uint16_t sum =
                (uint16_t)(above[at - 3] + above[at] + above[at + 3] + line[at - 3] + 5 * line[at] +
                           line[at + 3] + below[at - 3] + below[at] + below[at + 3] + 6);
            result[at] = hr_blend(sum / 13, line[at], factor);
        }
    }
    return true;
}

/* Returns the reach, less the outer weights that are too small to change a level. */
static int gaussian(int reach, double sigma, float *weights) {
    double total = 0;
    for (int offset = -reach; offset <= reach; offset++)
        total += exp(-0.5 * offset * offset / (sigma * sigma));
    int used = 0;
    for (int offset = 0; offset <= reach; offset++) {
        weights[offset] = (float)(exp(-0.5 * offset * offset / (sigma * sigma)) / total);
        used = weights[offset] > 1e-8 ? offset : used;
    }
    return used;
}

static int reflected(int place, int side) {
    return place < 0 ? -place : place >= side ? 2 * (side - 1) - place : place;
}

static void blur_down(const hr_pixels *from, int row, const float *weights, int reach,
                      float *restrict sums) {
    size_t bytes = 3 * (size_t)from->width;
    memset(sums, 0, bytes * sizeof *sums);
    for (int offset = 0; offset <= reach; offset++) {
        const uint8_t *restrict above = hr_row(from, reflected(row - offset, from->height));
        const uint8_t *restrict below = hr_row(from, reflected(row + offset, from->height));
        float weight = offset ? weights[offset] : weights[0] / 2;
        for (size_t at = 0; at < bytes; at++)
            sums[at] += weight * (float)(above[at] + below[at]);
    }
}

/* `line` has room for `reach` pixels on either side. */
static void blur_across(float *line, int width, const float *weights, int reach,
                        float *restrict sums) {
    size_t bytes = 3 * (size_t)width;
    float *last = line + bytes - 3;
    for (size_t step = 3; step <= 3 * (size_t)reach; step += 3) {
        memcpy(line - step, line + step, 3 * sizeof *line);
        memcpy(last + step, last - step, 3 * sizeof *line);
    }
    for (size_t at = 0; at < bytes; at++)
        sums[at] = 0.5F + weights[0] * line[at];
    for (size_t offset = 1; offset <= (size_t)reach; offset++) {
        const float *left = line - 3 * offset;
        const float *right = line + 3 * offset;
        for (size_t at = 0; at < bytes; at++)
            sums[at] += weights[offset] * (left[at] + right[at]);
    }
}

const char *hr_blur_refusal(const hr_move *move) {
    bool fits = move->left < move->from_width && move->top < move->from_height;
    return fits ? NULL : "is too small for the blur's kernel";
}

bool hr_blur(const hr_move *move, hr_raster *raster) {
    const hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, move->width, move->height))
        return false;
    float across[HR_MAX_BLUR / 2 + 1] = {0};
    float down[HR_MAX_BLUR / 2 + 1] = {0};
    int reach_across = gaussian(move->left, move->amount, across);
    int reach_down = gaussian(move->top, move->amount, down);
    size_t bytes = 3 * (size_t)from.width;
    size_t margin = 3 * (size_t)reach_across;
    float *sums = hr_scratch_reserve(&raster->resizer.between, 2 * (bytes + margin), sizeof *sums);
    if (!sums)
        return false;
    float *line = sums + bytes + margin;
    for (int row = 0; row < from.height; row++) {
        blur_down(&from, row, down, reach_down, line);
        blur_across(line, from.width, across, reach_across, sums);
        uint8_t *restrict result = hr_row(&raster->pixels, row);
        for (size_t at = 0; at < bytes; at++)
            result[at] = (uint8_t)(int)sums[at];
    }
    return true;
}

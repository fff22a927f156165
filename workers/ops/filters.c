/* Sharpening and blurring. The inner loops run over a row's bytes, for the compiler to vectorise.
 */
#include <math.h>
#include <string.h>

#include "workers/ops/moves.h"
#include "workers/ops/vector.h"

#define BOX_PASSES 3
#define BOX_BITS 24

HR_INLINE void sharpen_row_body(const uint8_t *restrict line, size_t stride, size_t bytes,
                                float factor, uint8_t *restrict result) {
    const uint8_t *restrict above = line - stride;
    const uint8_t *restrict below = line + stride;
    for (size_t at = 3; at < bytes - 3; at++) {
        uint16_t sum =
            (uint16_t)(above[at - 3] + above[at] + above[at + 3] + line[at - 3] + 5 * line[at] +
                       line[at + 3] + below[at - 3] + below[at] + below[at + 3] + 6);
        result[at] = hr_blend(sum / 13, line[at], factor);
    }
}

HR_FOR_EACH_CPU(sharpen_row,
                (const uint8_t *line, size_t stride, size_t bytes, float factor, uint8_t *result),
                (line, stride, bytes, factor, result))

/* A blend with Pillow's SMOOTH filter, which leaves the border as it is. */
bool hr_sharpen(const hr_move *move, hr_raster *raster) {
    const hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, move->width, move->height))
        return false;
    size_t bytes = 3 * (size_t)from.width;
    for (int row = 0; row < from.height; row++) {
        uint8_t *result = memcpy(hr_row(&raster->pixels, row), hr_row(&from, row), bytes);
        if (row && row + 1 < from.height)
            sharpen_row(hr_row(&from, row), from.stride, bytes, (float)move->amount, result);
    }
    return true;
}

/* A box of whole pixels, and a lighter one on either side of it. */
typedef struct box {
    unsigned char reach;
    uint32_t inner, outer; /* weights */
} box;

/* Three passes of it have the Gaussian's variance. The precision at each point is Pillow's. */
static box box_for(float sigma) {
    float variance = sigma * sigma / BOX_PASSES;
    float side = (float)sqrt(12.0 * variance + 1.0);
    float whole = (float)floor((side - 1.0) / 2.0);
    float part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance);
    float radius = whole + part / (6 * (variance - (whole + 1) * (whole + 1)));
    box result = {(unsigned char)radius, (uint32_t)((float)(1 << BOX_BITS) / (radius * 2 + 1)), 0};
    result.outer = ((1U << BOX_BITS) - (uint32_t)(2 * result.reach + 1) * result.inner) / 2;
    return result;
}

/* `lines` are the places in `data` of the first byte's 2 * reach + 3 inputs. */
HR_INLINE void weigh_body(const uint8_t *data, const size_t *lines, box shape, size_t bytes,
                          uint16_t *restrict sums, uint8_t *restrict result) {
    const size_t count = 2 * (size_t)shape.reach + 3;
    const uint8_t *restrict first = data + lines[0];
    const uint8_t *restrict second = data + lines[1];
    const uint8_t *restrict last = data + lines[count - 1];
    for (size_t at = 0; at < bytes; at++)
        sums[at] = second[at];
    for (size_t index = 2; index + 1 < count; index += 2) {
        const uint8_t *restrict one = data + lines[index];
        const uint8_t *restrict other = data + lines[index + 1];
        for (size_t at = 0; at < bytes; at++)
            sums[at] = (uint16_t)(sums[at] + one[at] + other[at]);
    }
    for (size_t at = 0; at < bytes; at++) {
        uint32_t sum = sums[at] * shape.inner + (uint32_t)(first[at] + last[at]) * shape.outer;
        result[at] = (uint8_t)((sum + (1U << (BOX_BITS - 1))) >> BOX_BITS);
    }
}

HR_FOR_EACH_CPU(weigh,
                (const uint8_t *data, const size_t *lines, box shape, size_t bytes, uint16_t *sums,
                 uint8_t *result),
                (data, lines, shape, bytes, sums, result))

/* `padded` has room for the row, and for the box's half on either side. */
static void box_across(const uint8_t *line, box shape, size_t bytes, uint8_t *padded,
                       uint16_t *sums, uint8_t *result) {
    const size_t margin = 3 * ((size_t)shape.reach + 1);
    size_t lines[2 * HR_MAX_BOX_SIGMA + 3] = {0};
    for (size_t index = 0; index < 2 * (size_t)shape.reach + 3; index++)
        lines[index] = 3 * index;
    for (int pass = 0; pass < BOX_PASSES; pass++, line = result) {
        memcpy(padded + margin, line, bytes);
        for (size_t offset = 0; offset < margin; offset += 3) {
            memcpy(padded + offset, line, 3);
            memcpy(padded + margin + bytes + offset, line + bytes - 3, 3);
        }
        weigh(padded, lines, shape, bytes, sums, result);
    }
}

static void box_down(const hr_pixels *from, int row, box shape, uint16_t *sums, uint8_t *result) {
    size_t lines[2 * HR_MAX_BOX_SIGMA + 3] = {0};
    for (size_t index = 0; index < 2 * (size_t)shape.reach + 3; index++) {
        int source = row - shape.reach - 1 + (int)index;
        source = source < 0 ? 0 : source < from->height ? source : from->height - 1;
        lines[index] = (size_t)source * from->stride;
    }
    weigh(from->data, lines, shape, 3 * (size_t)from->width, sums, result);
}

bool hr_box_blur(const hr_move *move, hr_raster *raster) {
    const box shape = box_for((float)move->amount);
    const size_t bytes = 3 * (size_t)move->width;
    const size_t padded = bytes + 6 * ((size_t)shape.reach + 1);
    uint16_t *sums = hr_scratch_reserve(&raster->resizer.between, bytes + padded, sizeof *sums);
    if (!sums || shape.reach > HR_MAX_BOX_SIGMA)
        return false;
    for (int pass = 0; pass <= BOX_PASSES; pass++) {
        const hr_pixels from = raster->pixels;
        if (!hr_raster_renew(raster, move->width, move->height))
            return false;
        for (int row = 0; row < from.height; row++) {
            uint8_t *result = hr_row(&raster->pixels, row);
            if (pass)
                box_down(&from, row, shape, sums, result);
            else
                box_across(hr_row(&from, row), shape, bytes, (uint8_t *)(sums + bytes), sums,
                           result);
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

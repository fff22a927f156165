/* Moves that fetch each pixel from another place. Places are computed as Pillow computes them,
 * running sums and fixed point included, since a last bit decides which pixel is nearest. */
#include <math.h>
#include <string.h>

#include "workers/ops/moves.h"

/* Past this, Pillow leaves fixed point for some matrices. */
#define LARGEST_WARPED_SIDE 8192

static int padded_place(hr_pad_mode mode, int place, int side) {
    if (mode == HR_PAD_EDGE || side == 1)
        return place < 0 ? 0 : place < side ? place : side - 1;
    int period = mode == HR_PAD_REFLECT ? 2 * side - 2 : 2 * side;
    place = (place % period + period) % period;
    return place < side ? place : period - place - (mode == HR_PAD_SYMMETRIC);
}

static void find_places(const hr_move *move, int from, int to, int start, int *places) {
    double scale = (double)from / to;
    double centre = scale * 0.5;
    for (int index = 0; index < to; index++) {
        places[index] = move->kind == HR_MOVE_PAD
                            ? padded_place(move->pad_mode, start + index, from)
                            : padded_place(HR_PAD_EDGE, (int)centre, from);
        centre += scale;
    }
}

bool hr_gather(const hr_move *move, hr_raster *raster) {
    const hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, move->width, move->height))
        return false;
    int *columns = hr_scratch_reserve(&raster->resizer.between,
                                      (size_t)move->width + (size_t)move->height, sizeof(int));
    if (!columns)
        return false;
    int *rows = columns + move->width;
    find_places(move, from.width, move->width, move->left, columns);
    find_places(move, from.height, move->height, move->top, rows);
    for (int row = 0; row < move->height; row++) {
        const uint8_t *line = hr_row(&from, rows[row]);
        uint8_t *result = hr_row(&raster->pixels, row);
        for (size_t column = 0; column < (size_t)move->width; column++)
            memcpy(result + 3 * column, line + 3 * (size_t)columns[column], 3);
    }
    return true;
}

static int64_t fixed(double value) {
    return (int64_t)floor(value * 65536 + 0.5);
}

static void nearest_row(const hr_move *move, const hr_pixels *from, int row, uint8_t *result) {
    const double *matrix = move->matrix;
    int64_t x = fixed(matrix[2] + matrix[0] * 0.5 + matrix[1] * 0.5) + row * fixed(matrix[1]);
    int64_t y = fixed(matrix[5] + matrix[3] * 0.5 + matrix[4] * 0.5) + row * fixed(matrix[4]);
    const int64_t step[] = {fixed(matrix[0]), fixed(matrix[3])};
    for (int left = from->width; left--; result += 3, x += step[0], y += step[1]) {
        uint64_t column = (uint64_t)x >> 16;
        uint64_t line = (uint64_t)y >> 16;
        bool inside = column < (uint64_t)from->width && line < (uint64_t)from->height;
        memcpy(result, inside ? hr_row(from, (int)line) + 3 * column : move->fill, 3);
    }
}

static void interpolate(const hr_pixels *from, double x, double y, uint8_t *result) {
    int column = (int)(x + 0.5) - 1;
    int row = (int)(y + 0.5) - 1;
    double across = x - 0.5 - column;
    double down = y - 0.5 - row;
    size_t left = 3 * (size_t)padded_place(HR_PAD_EDGE, column, from->width);
    size_t right = 3 * (size_t)padded_place(HR_PAD_EDGE, column + 1, from->width);
    const uint8_t *above = hr_row(from, padded_place(HR_PAD_EDGE, row, from->height));
    const uint8_t *below = hr_row(from, padded_place(HR_PAD_EDGE, row + 1, from->height));
    for (size_t channel = 0; channel < 3; channel++, above++, below++) {
        double upper = above[left] + (above[right] - above[left]) * across;
        double lower = below[left] + (below[right] - below[left]) * across;
        result[channel] = (uint8_t)(int)(upper + (lower - upper) * down);
    }
}

static void bilinear_row(const hr_move *move, const hr_pixels *from, int row, uint8_t *result) {
    const double *matrix = move->matrix;
    for (int column = 0; column < from->width; column++, result += 3) {
        double x = matrix[0] * (column + 0.5) + matrix[1] * (row + 0.5) + matrix[2];
        double y = matrix[3] * (column + 0.5) + matrix[4] * (row + 0.5) + matrix[5];
        if (x >= 0 && x < from->width && y >= 0 && y < from->height)
            interpolate(from, x, y, result);
        else
            memcpy(result, move->fill, 3);
    }
}

const char *hr_affine_refusal(const hr_move *move) {
    bool fits = move->from_width <= LARGEST_WARPED_SIDE && move->from_height <= LARGEST_WARPED_SIDE;
    return fits ? NULL : "is too large to warp";
}

bool hr_affine(const hr_move *move, hr_raster *raster) {
    const hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, move->width, move->height))
        return false;
    for (int row = 0; row < move->height; row++)
        (move->filter == HR_FILTER_NEAREST ? nearest_row : bilinear_row)(
            move, &from, row, hr_row(&raster->pixels, row));
    return true;
}

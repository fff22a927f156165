/* Moves that fetch each pixel from another place. Places are computed as Pillow computes them,
 * running sums and fixed point included, since a last bit decides which pixel is nearest. */
#include <math.h>
#include <string.h>

#include "workers/ops/moves.h"
#include "workers/ops/vector.h"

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

/* A pixel's channels, and one that is never used. They pass by address, since without AVX no
 * register holds them. */
typedef double levels __attribute__((vector_size(32)));

HR_INLINE void fetch(const uint8_t *pixel, levels *result) {
    typedef uint64_t words __attribute__((vector_size(32)));
    uint32_t word = 0;
    memcpy(&word, pixel, sizeof word);
    /* A byte in the lowest bits of 2^52 adds its value to that. */
    words bytes = ((words){0} + word) >> (words){0, 8, 16, 24} & 255;
    *result = (levels)(bytes | (uint64_t)0x433 << 52) - 0x1p52;
}

/* Between the middle two of `taps` values, and into the first. */
HR_INLINE void interpolate(levels *values, int taps, double part) {
    if (taps == 2) {
        values[0] += (values[1] - values[0]) * part;
        return;
    }
    levels slope = -values[0] + values[2];
    levels square = 2 * (values[0] - values[1]) + values[2] - values[3];
    levels cube = -values[0] + values[1] - values[2] + values[3];
    values[0] = values[1] + part * (slope + part * (square + part * cube));
}

HR_INLINE int clamp(int place, int side) {
    return place < 0 ? 0 : place < side ? place : side - 1;
}

HR_INLINE void sample_at(const hr_pixels *from, double x, double y, int taps, uint8_t *result) {
    int column = x < 0 ? -1 : (int)x;
    int row = y < 0 ? -1 : (int)y;
    levels rows[4];
#pragma GCC unroll 4
    for (int down = 0; down < taps; down++) {
        const uint8_t *line = hr_row(from, clamp(row + 1 - taps / 2 + down, from->height));
        levels pixels[4];
#pragma GCC unroll 4
        for (int across = 0; across < taps; across++)
            fetch(line + 3 * (size_t)clamp(column + 1 - taps / 2 + across, from->width),
                  &pixels[across]);
        interpolate(pixels, taps, x - column);
        rows[down] = pixels[0];
    }
    interpolate(rows, taps, y - row);
    for (size_t channel = 0; channel < 3; channel++)
        result[channel] = (uint8_t)clamp((int)rows[0][channel], 256);
}

HR_INLINE void smooth_row_body(const hr_move *move, const hr_pixels *given, int row,
                               uint8_t *result) {
    const hr_pixels from = *given; /* the byte stores below could otherwise alias these */
    const hr_move own = *move;
    const double *matrix = own.matrix;
    for (int column = 0; column < from.width; column++, result += 3) {
        double x = matrix[0] * (column + 0.5) + matrix[1] * (row + 0.5) + matrix[2];
        double y = matrix[3] * (column + 0.5) + matrix[4] * (row + 0.5) + matrix[5];
        if (!(x >= 0 && x < from.width && y >= 0 && y < from.height))
            memcpy(result, own.fill, 3);
        else if (own.filter == HR_FILTER_BICUBIC)
            sample_at(&from, x - 0.5, y - 0.5, 4, result);
        else
            sample_at(&from, x - 0.5, y - 0.5, 2, result);
    }
}

HR_FOR_EACH_CPU(smooth_row, (const hr_move *move, const hr_pixels *from, int row, uint8_t *result),
                (move, from, row, result))

const char *hr_affine_refusal(const hr_move *move) {
    bool fits = move->from_width <= HR_MAX_WARPED_SIDE && move->from_height <= HR_MAX_WARPED_SIDE;
    return fits ? NULL : "is too large to warp";
}

bool hr_affine(const hr_move *move, hr_raster *raster) {
    const hr_pixels from = raster->pixels;
    if (!hr_raster_renew(raster, move->width, move->height))
        return false;
    for (int row = 0; row < move->height; row++)
        (move->filter == HR_FILTER_NEAREST ? nearest_row : smooth_row)(
            move, &from, row, hr_row(&raster->pixels, row));
    return true;
}

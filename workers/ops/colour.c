/* Changes of colour, with Pillow's arithmetic: its precision at each point decides the rounding. */
#include <math.h>

#include "workers/ops/moves.h"

typedef uint8_t table[256];

static inline int luma(const uint8_t *pixel) {
    return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16;
}

static int mean_luma(const hr_pixels *pixels) {
    uint64_t sum = 0;
    for (int row = 0; row < pixels->height; row++) {
        const uint8_t *line = hr_row(pixels, row);
        for (size_t column = 0; column < (size_t)pixels->width; column++)
            sum += (uint64_t)luma(line + 3 * column);
    }
    return (int)lround((double)sum / ((double)pixels->width * pixels->height));
}

static void look_up(const hr_pixels *pixels, const table red, const table green, const table blue) {
    for (int row = 0; row < pixels->height; row++) {
        uint8_t *pixel = hr_row(pixels, row);
        for (int left = pixels->width; left--; pixel += 3) {
            pixel[0] = red[pixel[0]];
            pixel[1] = green[pixel[1]];
            pixel[2] = blue[pixel[2]];
        }
    }
}

static void blend_with_level(const hr_pixels *pixels, int pivot, float factor) {
    table levels;
    for (int level = 0; level < 256; level++)
        levels[level] = hr_blend(pivot, level, factor);
    look_up(pixels, levels, levels, levels);
}

bool hr_brighten(const hr_move *move, hr_raster *raster) {
    blend_with_level(&raster->pixels, 0, (float)move->amount);
    return true;
}

bool hr_contrast(const hr_move *move, hr_raster *raster) {
    blend_with_level(&raster->pixels, mean_luma(&raster->pixels), (float)move->amount);
    return true;
}

bool hr_posterize(const hr_move *move, hr_raster *raster) {
    table levels;
    for (int level = 0; level < 256; level++)
        levels[level] = (uint8_t)(level & 0xff00 >> (int)move->amount);
    look_up(&raster->pixels, levels, levels, levels);
    return true;
}

bool hr_solarize(const hr_move *move, hr_raster *raster) {
    table levels;
    for (int level = 0; level < 256; level++)
        levels[level] = (uint8_t)(level >= move->amount ? 255 - level : level);
    look_up(&raster->pixels, levels, levels, levels);
    return true;
}

static void saturate(uint8_t *pixel, float factor) {
    int grey = luma(pixel);
    for (size_t channel = 0; channel < 3; channel++)
        pixel[channel] = hr_blend(grey, pixel[channel], factor);
}

bool hr_saturate(const hr_move *move, hr_raster *raster) {
    float factor = (float)move->amount;
    for (int row = 0; row < raster->pixels.height; row++) {
        uint8_t *pixel = hr_row(&raster->pixels, row);
        for (const uint8_t *end = pixel + 3 * (size_t)raster->pixels.width; pixel < end; pixel += 3)
            saturate(pixel, factor);
    }
    return true;
}

static uint8_t dimmed(int value, double share) {
    double level = value * (1.0 - share) + 0.5;
    return (uint8_t)level;
}

/* Through hue, saturation and value as bytes. */
static void turn_hue(uint8_t *pixel, int turn) {
    int red = pixel[0];
    int green = pixel[1];
    int blue = pixel[2];
    int most = red > green ? red : green;
    int least = red + green - most;
    most = blue > most ? blue : most;
    least = blue < least ? blue : least;
    if (most == least)
        return;
    float range = (float)(most - least);
    float below[3] = {(float)(most - red) / range, (float)(most - green) / range,
                      (float)(most - blue) / range};
    float sixths = red == most     ? below[2] - below[1]
                   : green == most ? (float)(2.0 + below[0] - below[2])
                                   : (float)(4.0 + below[1] - below[0]);
    double circle = sixths / 6.0 + 1.0;
    int hue = ((int)((float)(circle < 1 ? circle : circle - 1) * 255.0) + turn) & 255;
    float saturation = (float)((int)(range / (float)most * 255.0) / 255.0);

    int sector = hue * 6 / 255;
    float into = (float)(hue * 6.0 / 255.0 - sector);
    const uint8_t levels[] = {(uint8_t)most, dimmed(most, saturation),
                              dimmed(most, saturation * into),
                              dimmed(most, saturation * (1.0 - into))};
    static const uint8_t sources[7][3] = {{0, 3, 1}, {2, 0, 1}, {1, 0, 3}, {1, 2, 0},
                                          {3, 1, 0}, {0, 1, 2}, {0, 3, 1}};
    for (size_t channel = 0; channel < 3; channel++)
        pixel[channel] = levels[sources[sector][channel]];
}

bool hr_turn_hue(const hr_move *move, hr_raster *raster) {
    int turn = (int)(move->amount * 255);
    for (int row = 0; row < raster->pixels.height; row++) {
        uint8_t *pixel = hr_row(&raster->pixels, row);
        for (const uint8_t *end = pixel + 3 * (size_t)raster->pixels.width; pixel < end; pixel += 3)
            turn_hue(pixel, turn);
    }
    return true;
}

/* The table is the identity for a channel with too few levels. */
static void spread(bool equalize, const uint32_t counts[256], uint64_t total, table levels) {
    for (int level = 0; level < 256; level++)
        levels[level] = (uint8_t)level;
    int low = 0;
    int high = 255;
    while (low < high && !counts[low])
        low++;
    while (low < high && !counts[high])
        high--;
    uint64_t step = (total - counts[high]) / 255;
    if (low == high || (equalize && !step))
        return;
    double scale = 255.0 / (high - low);
    uint64_t below = step / 2;
    for (int level = 0; level < 256; below += counts[level++]) {
        int64_t result =
            equalize ? (int64_t)(below / step) : (int64_t)(level * scale + -low * scale);
        levels[level] = (uint8_t)(result < 0 ? 0 : result > 255 ? 255 : result);
    }
}

static void spread_all(bool equalize, const hr_pixels *pixels) {
    table levels[3];
    uint32_t counts[3][256] = {{0}};
    for (int row = 0; row < pixels->height; row++) {
        const uint8_t *pixel = hr_row(pixels, row);
        for (int left = pixels->width; left--; pixel += 3)
            for (size_t channel = 0; channel < 3; channel++)
                counts[channel][pixel[channel]]++;
    }
    for (size_t channel = 0; channel < 3; channel++)
        spread(equalize, counts[channel], (uint64_t)pixels->width * (uint64_t)pixels->height,
               levels[channel]);
    look_up(pixels, levels[0], levels[1], levels[2]);
}

bool hr_autocontrast(const hr_move *move, hr_raster *raster) {
    (void)move;
    spread_all(false, &raster->pixels);
    return true;
}

bool hr_equalize(const hr_move *move, hr_raster *raster) {
    (void)move;
    spread_all(true, &raster->pixels);
    return true;
}

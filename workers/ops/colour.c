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

static void saturate(uint8_t *pixel, float factor) {
    int grey = luma(pixel);
    for (size_t channel = 0; channel < 3; channel++)
        pixel[channel] = hr_blend(grey, pixel[channel], factor);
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

/* The table is the identity at first, and stays so for a channel with too few levels. */
static void spread(hr_move_kind kind, const uint32_t counts[256], uint64_t total, table levels) {
    int low = 0;
    int high = 255;
    while (low < high && !counts[low])
        low++;
    while (low < high && !counts[high])
        high--;
    uint64_t step = (total - counts[high]) / 255;
    if (low == high || (kind == HR_MOVE_EQUALIZE && !step))
        return;
    double scale = 255.0 / (high - low);
    uint64_t below = step / 2;
    for (int level = 0; level < 256; below += counts[level++]) {
        int64_t result = kind == HR_MOVE_EQUALIZE ? (int64_t)(below / step)
                                                  : (int64_t)(level * scale + -low * scale);
        levels[level] = (uint8_t)(result < 0 ? 0 : result > 255 ? 255 : result);
    }
}

static void spread_all(hr_move_kind kind, const hr_pixels *pixels, table levels[3]) {
    uint32_t counts[3][256] = {{0}};
    for (int row = 0; row < pixels->height; row++) {
        const uint8_t *pixel = hr_row(pixels, row);
        for (int left = pixels->width; left--; pixel += 3)
            for (size_t channel = 0; channel < 3; channel++)
                counts[channel][pixel[channel]]++;
    }
    for (size_t channel = 0; channel < 3; channel++)
        spread(kind, counts[channel], (uint64_t)pixels->width * (uint64_t)pixels->height,
               levels[channel]);
}

static void fill_tables(const hr_move *move, const hr_pixels *pixels, table levels[3]) {
    int pivot = move->kind == HR_MOVE_CONTRAST ? mean_luma(pixels) : 0;
    for (int level = 0; level < 256; level++) {
        int result = level;
        if (move->kind == HR_MOVE_BRIGHTNESS || move->kind == HR_MOVE_CONTRAST)
            result = hr_blend(pivot, level, (float)move->amount);
        else if (move->kind == HR_MOVE_POSTERIZE)
            result &= 0xff00 >> (int)move->amount;
        else if (move->kind == HR_MOVE_SOLARIZE && level >= move->amount)
            result = 255 - level;
        levels[0][level] = levels[1][level] = levels[2][level] = (uint8_t)result;
    }
    if (move->kind == HR_MOVE_AUTOCONTRAST || move->kind == HR_MOVE_EQUALIZE)
        spread_all(move->kind, pixels, levels);
}

void hr_recolour(const hr_move *move, const hr_pixels *pixels) {
    table levels[3];
    fill_tables(move, pixels, levels);
    float factor = (float)move->amount;
    int turn = move->kind == HR_MOVE_HUE ? (int)(move->amount * 255) : 0;
    for (int row = 0; row < pixels->height; row++) {
        uint8_t *pixel = hr_row(pixels, row);
        const uint8_t *end = pixel + 3 * (size_t)pixels->width;
        if (move->kind == HR_MOVE_SATURATION)
            for (; pixel < end; pixel += 3)
                saturate(pixel, factor);
        if (move->kind == HR_MOVE_HUE)
            for (; pixel < end; pixel += 3)
                turn_hue(pixel, turn);
        for (; pixel < end; pixel += 3)
            for (size_t channel = 0; channel < 3; channel++)
                pixel[channel] = levels[channel][pixel[channel]];
    }
}

/* Changes of colour, with Pillow's arithmetic: its precision at each point decides the rounding. */
#include <math.h>

#include "workers/ops/moves.h"
#include "workers/ops/vector.h"

#define CHUNK 256 /* pixels whose channels are taken apart at once */
#define LANES 8

typedef uint8_t table[256];

static inline int luma(const uint8_t *pixel) {
    return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16;
}

HR_INLINE void add_luma_body(const uint8_t *line, size_t width, uint64_t *total) {
    uint32_t sum = 0;
    for (size_t column = 0; column < width; column++)
        sum += (uint32_t)luma(line + 3 * column);
    *total += sum;
}

HR_FOR_EACH_CPU(add_luma, (const uint8_t *line, size_t width, uint64_t *total),
                (line, width, total))

static int mean_luma(const hr_pixels *pixels) {
    uint64_t sum = 0;
    for (int row = 0; row < pixels->height; row++)
        add_luma(hr_row(pixels, row), (size_t)pixels->width, &sum);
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

HR_INLINE void blend_row_body(uint8_t *line, size_t bytes, int pivot, float factor) {
    for (size_t at = 0; at < bytes; at++)
        line[at] = hr_blend(pivot, line[at], factor);
}

HR_FOR_EACH_CPU(blend_row, (uint8_t * line, size_t bytes, int pivot, float factor),
                (line, bytes, pivot, factor))

static void blend_with_level(const hr_pixels *pixels, int pivot, float factor) {
    for (int row = 0; row < pixels->height; row++)
        blend_row(hr_row(pixels, row), 3 * (size_t)pixels->width, pivot, factor);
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

HR_INLINE void saturate_row_body(uint8_t *line, size_t width, float factor) {
    for (size_t column = 0; column < width; column++) {
        uint8_t *pixel = line + 3 * column;
        int grey = luma(pixel);
        pixel[0] = hr_blend(grey, pixel[0], factor);
        pixel[1] = hr_blend(grey, pixel[1], factor);
        pixel[2] = hr_blend(grey, pixel[2], factor);
    }
}

HR_FOR_EACH_CPU(saturate_row, (uint8_t * line, size_t width, float factor), (line, width, factor))

bool hr_saturate(const hr_move *move, hr_raster *raster) {
    const hr_pixels *pixels = &raster->pixels;
    for (int row = 0; row < pixels->height; row++)
        saturate_row(hr_row(pixels, row), (size_t)pixels->width, (float)move->amount);
    return true;
}

/* GCC does not vectorise the turning of hue by itself. A comparison gives -1 where it holds. */
typedef int32_t whole __attribute__((vector_size(4 * LANES)));
typedef float single __attribute__((vector_size(4 * LANES)));
typedef double wide __attribute__((vector_size(8 * LANES)));

/* Macros, since without AVX no register could pass these to a function. */
#define AS(type, lanes) __builtin_convertvector(lanes, type)
#define CHOOSE(where, first, second) ((second) ^ (((first) ^ (second)) & (where)))
#define DIMMED(value, share) AS(whole, AS(wide, value) * (1.0 - (share)) + 0.5)

/* Through hue, saturation and value as bytes. */
HR_INLINE void turn_hue(whole *reds, whole *greens, whole *blues, int turn) {
    const whole red = *reds;
    const whole green = *greens;
    const whole blue = *blues;
    whole most = CHOOSE(red > green, red, green);
    whole least = red + green - most;
    most = CHOOSE(blue > most, blue, most);
    least = CHOOSE(blue < least, blue, least);
    whole range = most - least;
    whole is_red = red == most;
    whole is_green = (green == most) & ~is_red;
    whole ahead = CHOOSE(is_red, blue, CHOOSE(is_green, red, green));
    whole behind = CHOOSE(is_red, green, CHOOSE(is_green, blue, red));
    single divisor = AS(single, range - (range == 0));
    single sixths = AS(single, AS(wide, 4 + 4 * is_red + 2 * is_green) +
                                   AS(wide, AS(single, most - ahead) / divisor) -
                                   AS(wide, AS(single, most - behind) / divisor));
    wide circle = AS(wide, sixths) / 6.0 + 1.0;
    circle -= AS(wide, AS(whole, circle));
    whole hue = (AS(whole, AS(wide, AS(single, circle)) * 255.0) + turn) & 255;
    single share = AS(single, range) / AS(single, most - (most == 0));
    single saturation = AS(single, AS(whole, AS(wide, share) * 255.0)) / 255;

    whole sector = (hue * 6 * 257 + 257) >> 16; /* over 255 */
    single into = AS(single, hue * 6 - sector * 255) / 255;
    whole low = DIMMED(most, AS(wide, saturation));
    whole falling = DIMMED(most, AS(wide, saturation * into));
    whole rising = DIMMED(most, AS(wide, saturation) * (1.0 - AS(wide, into)));
    whole middle = CHOOSE(-(sector & 1), falling, rising);
    *reds = CHOOSE((sector == 0) | (sector >= 5), most,
                   CHOOSE((sector == 1) | (sector == 4), middle, low));
    *greens = CHOOSE((sector == 1) | (sector == 2), most,
                     CHOOSE((sector == 4) | (sector == 5), low, middle));
    *blues = CHOOSE((sector == 3) | (sector == 4), most,
                    CHOOSE((sector == 2) | (sector == 5), middle, low));
}

HR_INLINE void turn_chunk_body(uint8_t *pixels, size_t count, int turn) {
    union {
        int32_t levels[CHUNK];
        whole lanes[CHUNK / LANES];
    } planes[3];
    for (size_t channel = 0; channel < 3; channel++)
        planes[channel].lanes[(count - 1) / LANES] = (whole){0};
    for (size_t at = 0; at < count; at++)
        for (size_t channel = 0; channel < 3; channel++)
            planes[channel].levels[at] = pixels[3 * at + channel];
    for (size_t at = 0; at * LANES < count; at++)
        turn_hue(&planes[0].lanes[at], &planes[1].lanes[at], &planes[2].lanes[at], turn);
    for (size_t at = 0; at < count; at++)
        for (size_t channel = 0; channel < 3; channel++)
            pixels[3 * at + channel] = (uint8_t)planes[channel].levels[at];
}

HR_FOR_EACH_CPU(turn_chunk, (uint8_t * pixels, size_t count, int turn), (pixels, count, turn))

bool hr_turn_hue(const hr_move *move, hr_raster *raster) {
    const size_t width = (size_t)raster->pixels.width;
    for (int row = 0; row < raster->pixels.height; row++)
        for (size_t left = 0; left < width; left += CHUNK)
            turn_chunk(hr_row(&raster->pixels, row) + 3 * left,
                       width - left < CHUNK ? width - left : CHUNK, (int)(move->amount * 255));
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

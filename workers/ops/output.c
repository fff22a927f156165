#include "workers/ops/output.h"

#include "workers/ops/kernels.h"
#include "workers/ops/vector.h"

#define UNDONE_AT_ONCE 4096

bool hr_finish_suits(const hr_finish *finish, int64_t width, int64_t height) {
    const hr_region *erased = &finish->erased;
    return finish->flip <= 1 && finish->grey <= 1 && finish->output <= HR_OUTPUT_HALVES &&
           erased->left >= 0 && erased->top >= 0 && erased->width >= 0 && erased->height >= 0 &&
           erased->width <= width - erased->left && erased->height <= height - erased->top;
}

hr_array hr_output_shape(const hr_finish *finish, int64_t width, int64_t height) {
    int64_t channels = finish->grey ? 1 : 3;
    size_t size = hr_output_size(finish);
    hr_dtype dtype = {size > 1 ? HR_FLOAT : HR_UNSIGNED, (uint8_t)(8 * size)};
    return finish->output == HR_OUTPUT_PIXELS
               ? (hr_array){NULL, dtype, 3, {height, width, channels}}
               : (hr_array){NULL, dtype, 3, {channels, height, width}};
}

static void erase(const hr_finish *finish, size_t channel, const hr_canvas *to) {
    const hr_region *erased = &finish->erased;
    uint16_t half = hr_half(finish->value[channel]);
    for (size_t row = 0; row < (size_t)erased->height; row++) {
        size_t at = channel * to->channel + ((size_t)erased->top + row) * to->row +
                    (size_t)erased->left * to->column;
        for (int left = erased->width; left--; at += to->column)
            if (finish->output == HR_OUTPUT_FLOATS)
                ((float *)to->data)[at] = finish->value[channel];
            else
                ((uint16_t *)to->data)[at] = half;
    }
}

void hr_output_paint(const hr_pixels *from, const hr_finish *finish, const hr_canvas *to) {
    size_t channels = finish->grey ? 1 : 3;
    (finish->grey ? &hr_kernels_scalar : hr_kernels_best())->finish(from, finish, to);
    for (size_t channel = 0; hr_output_size(finish) > 1 && channel < channels; channel++)
        erase(finish, channel, to);
}

void hr_output_write(const hr_pixels *from, const hr_finish *finish, void *to) {
    size_t width = (size_t)from->width;
    hr_canvas canvas = finish->output == HR_OUTPUT_PIXELS && !finish->grey
                           ? (hr_canvas){to, 1, 3 * width, 3}
                           : (hr_canvas){to, width * (size_t)from->height, width, 1};
    hr_output_paint(from, finish, &canvas);
}

/* The nearest level. Whatever bits it fails to give back are added to `*wrong`. */
HR_INLINE uint8_t level_of(float value, float mean, float deviation, uint32_t *wrong) {
    /* That sum has the rounded number in its lowest bits. */
    int level = (int)(hr_bits_of(value * (deviation * 255) + mean * 255 + 0x1.8p23F) & 255);
    /* Exactly level / 255, for every level, without a division. */
    float share = (float)level * 0x1.01p-8F + (float)level * (float)(1.0 / 255 - 0x1.01p-8);
    *wrong |= hr_bits_of((share - mean) / deviation) ^ hr_bits_of(value);
    return (uint8_t)level;
}

HR_INLINE void undo_body(const float *restrict from, size_t plane, size_t count, hr_finish how,
                         uint8_t *restrict to, uint32_t *result) {
    uint32_t wrong = 0;
    for (size_t at = 0; at < count; at++) {
        to[3 * at] = level_of(from[at], how.mean[0], how.deviation[0], &wrong);
        to[3 * at + 1] = level_of(from[plane + at], how.mean[1], how.deviation[1], &wrong);
        to[3 * at + 2] = level_of(from[2 * plane + at], how.mean[2], how.deviation[2], &wrong);
    }
    *result = wrong;
}

HR_FOR_EACH_CPU(undo,
                (const float *from, size_t plane, size_t count, hr_finish how, uint8_t *to,
                 uint32_t *result),
                (from, plane, count, how, to, result))

bool hr_output_undo(const float *from, size_t plane, size_t count, const hr_finish *finish,
                    uint8_t *to) {
    uint32_t wrong = 0;
    for (size_t done = 0; !wrong && done < count; done += UNDONE_AT_ONCE)
        undo(from + done, plane, count - done < UNDONE_AT_ONCE ? count - done : UNDONE_AT_ONCE,
             *finish, to + 3 * done, &wrong);
    return !wrong;
}

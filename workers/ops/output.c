#include "workers/ops/output.h"

#include <string.h>

#include "workers/ops/kernels.h"

bool hr_finish_suits(const hr_finish *finish, int64_t width, int64_t height) {
    const hr_region *erased = &finish->erased;
    return finish->flip <= 1 && finish->grey <= 1 && finish->output <= HR_OUTPUT_PIXELS &&
           erased->left >= 0 && erased->top >= 0 && erased->width >= 0 && erased->height >= 0 &&
           erased->width <= width - erased->left && erased->height <= height - erased->top;
}

hr_array hr_output_shape(const hr_finish *finish, int64_t width, int64_t height) {
    int64_t channels = finish->grey ? 1 : 3;
    if (finish->output == HR_OUTPUT_PIXELS)
        return (hr_array){NULL, {HR_UNSIGNED, 8}, 3, {height, width, channels}};
    hr_dtype dtype =
        finish->output == HR_OUTPUT_FLOATS ? (hr_dtype){HR_FLOAT, 32} : (hr_dtype){HR_UNSIGNED, 8};
    return (hr_array){NULL, dtype, 3, {channels, height, width}};
}

static void write_channel(const hr_pixels *from, const hr_finish *finish, size_t channel,
                          void *to) {
    size_t width = (size_t)from->width;
    bool interleaved = finish->output == HR_OUTPUT_PIXELS && !finish->grey;
    size_t step = interleaved ? 3 : 1;
    size_t at = interleaved ? channel : channel * width * (size_t)from->height;
    for (size_t row = 0; row < (size_t)from->height; row++) {
        const uint8_t *line = from->data + row * from->stride + channel;
        for (size_t column = 0; column < width; column++, at += step) {
            uint8_t level = line[3 * (finish->flip ? width - 1 - column : column)];
            if (finish->output == HR_OUTPUT_FLOATS)
                ((float *)to)[at] = ((float)level / 255 - finish->mean[0]) / finish->deviation[0];
            else
                ((uint8_t *)to)[at] = level;
        }
    }
}

static void erase(const hr_pixels *from, const hr_finish *finish, size_t channel, float *to) {
    const hr_region *erased = &finish->erased;
    for (size_t row = 0; row < (size_t)erased->height; row++) {
        float *line =
            to + (channel * (size_t)from->height + (size_t)erased->top + row) * (size_t)from->width;
        for (int column = 0; column < erased->width; column++)
            line[erased->left + column] = finish->value[channel];
    }
}

void hr_output_write(const hr_pixels *from, const hr_finish *finish, void *to) {
    size_t channels = finish->grey ? 1 : 3;
    bool floats = finish->output == HR_OUTPUT_FLOATS;
    if (floats && !finish->grey)
        hr_kernels_best()->finish(from, finish, to);
    else if (finish->output == HR_OUTPUT_PIXELS && !finish->grey && !finish->flip)
        memcpy(to, from->data, (size_t)from->height * from->stride);
    else
        for (size_t channel = 0; channel < channels; channel++)
            write_channel(from, finish, channel, to);
    for (size_t channel = 0; floats && channel < channels; channel++)
        erase(from, finish, channel, to);
}

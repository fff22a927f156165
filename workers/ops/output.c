#include "workers/ops/output.h"

#include "workers/ops/kernels.h"
#include "workers/ops/vector.h"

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

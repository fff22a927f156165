#include "workers/ops/kernels.h"

#include "workers/ops/vector.h"

/* The weighted sum of bytes that lie `step` apart. */
static uint8_t convolve(const hr_taps *taps, size_t output, const uint8_t *from, size_t step) {
    const int16_t *high = taps->high + output * taps->stride;
    const int16_t *low = taps->low + output * taps->stride;
    from += (size_t)taps->starts[output] * step;
    int64_t sum = 1 << (HR_WEIGHT_BITS - 1);
    for (size_t tap = 0; tap < (size_t)taps->counts[output]; tap++)
        sum += (int64_t)from[tap * step] * (256 * high[tap] + low[tap]);
    sum = sum < 0 ? 0 : sum >> HR_WEIGHT_BITS;
    return (uint8_t)(sum > 255 ? 255 : sum);
}

static void resize_across(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    for (size_t row = 0; row < (size_t)to->height; row++)
        for (size_t column = 0; column < (size_t)to->width; column++)
            for (size_t channel = 0; channel < 3; channel++)
                to->data[row * to->stride + column * 3 + channel] =
                    convolve(taps, column, from->data + row * from->stride + channel, 3);
}

static void resize_down(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    for (size_t row = 0; row < (size_t)to->height; row++)
        for (size_t byte = 0; byte < (size_t)to->width * 3; byte++)
            to->data[row * to->stride + byte] =
                convolve(taps, row, from->data + byte, from->stride);
}

HR_INLINE void look_up(const hr_pixels *from, const hr_finish *how, size_t channel,
                       const uint32_t table[256], size_t size, const hr_canvas *to) {
    size_t width = (size_t)from->width;
    for (size_t row = 0; row < (size_t)from->height; row++) {
        const uint8_t *line = from->data + row * from->stride + channel;
        uint8_t *result = (uint8_t *)to->data + (channel * to->channel + row * to->row) * size;
        for (size_t column = 0; column < width; column++, result += to->column * size)
            memcpy(result, &table[line[3 * (how->flip ? width - 1 - column : column)]], size);
    }
}

static void finish(const hr_pixels *from, const hr_finish *how, const hr_canvas *to) {
    size_t size = hr_output_size(how);
    for (size_t channel = 0; channel < (how->grey ? 1U : 3U); channel++) {
        uint32_t table[256];
        for (uint32_t level = 0; level < 256; level++) {
            float value = ((float)level / 255 - how->mean[channel]) / how->deviation[channel];
            table[level] = size == 4 ? hr_bits_of(value) : size == 2 ? hr_half(value) : level;
        }
        if (size == 4)
            look_up(from, how, channel, table, 4, to);
        else if (size == 2)
            look_up(from, how, channel, table, 2, to);
        else
            look_up(from, how, channel, table, 1, to);
    }
}

const hr_kernels hr_kernels_scalar = {resize_across, resize_down, finish};

#if !defined __x86_64__ && !defined __aarch64__
const hr_kernels *hr_kernels_vector(void) {
    return NULL;
}
#endif

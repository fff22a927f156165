#include "workers/ops/kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>

#include "workers/ops/vector.h"

HR_INLINE int32_t weight(const hr_taps *taps, size_t index) {
    return 256 * taps->high[index] + taps->low[index];
}

HR_INLINE int32x4_t start_sum(void) {
    return vdupq_n_s32(1 << (HR_WEIGHT_BITS - 1));
}

HR_INLINE int32x4_t accumulate(int32x4_t sum, uint16x4_t levels, int32_t factor) {
    return vmlaq_n_s32(sum, vreinterpretq_s32_u32(vmovl_u16(levels)), factor);
}

HR_INLINE uint8x8_t to_bytes(int32x4_t first, int32x4_t second) {
    return vqmovn_u16(vcombine_u16(vqmovun_s32(vshrq_n_s32(first, HR_WEIGHT_BITS)),
                                   vqmovun_s32(vshrq_n_s32(second, HR_WEIGHT_BITS))));
}

/* Four rows at a time share each weight. A register holds one pixel, and a byte of the next. */
static void resize_across(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    size_t last = (size_t)to->height - 1;
    for (size_t top = 0; top <= last; top += 4) {
        const uint8_t *inputs[4];
        uint8_t *outputs[4];
        for (size_t index = 0; index < 4; index++) {
            size_t row = top + index < last ? top + index : last;
            inputs[index] = from->data + row * from->stride;
            outputs[index] = to->data + row * to->stride;
        }
        for (size_t column = 0; column < (size_t)taps->outputs; column++) {
            int32x4_t sums[4] = {start_sum(), start_sum(), start_sum(), start_sum()};
            size_t offset = (size_t)taps->starts[column] * 3;
            for (size_t tap = 0; tap < (size_t)taps->counts[column]; tap++, offset += 3) {
                int32_t factor = weight(taps, column * taps->stride + tap);
                for (size_t row = 0; row < 4; row++)
                    sums[row] = accumulate(
                        sums[row], vget_low_u16(vmovl_u8(vld1_u8(inputs[row] + offset))), factor);
            }
            uint8_t pixels[16];
            vst1q_u8(pixels, vcombine_u8(to_bytes(sums[0], sums[1]), to_bytes(sums[2], sums[3])));
            for (size_t row = 0; row < 4; row++)
                memcpy(outputs[row] + column * 3, pixels + 4 * row, 4);
        }
    }
}

HR_INLINE uint8x16_t down_16(const uint8_t *from, size_t stride, const hr_taps *taps, size_t row) {
    int32x4_t sums[4] = {start_sum(), start_sum(), start_sum(), start_sum()};
    for (size_t tap = 0; tap < (size_t)taps->counts[row]; tap++) {
        int32_t factor = weight(taps, row * taps->stride + tap);
        uint8x16_t bytes = vld1q_u8(from + tap * stride);
        const uint16x8_t halves[] = {vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes)};
        for (size_t half = 0; half < 2; half++) {
            sums[2 * half] = accumulate(sums[2 * half], vget_low_u16(halves[half]), factor);
            sums[2 * half + 1] =
                accumulate(sums[2 * half + 1], vget_high_u16(halves[half]), factor);
        }
    }
    return vcombine_u8(to_bytes(sums[0], sums[1]), to_bytes(sums[2], sums[3]));
}

static void resize_down(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    size_t bytes = (size_t)to->width * 3;
    if (bytes < 16) {
        hr_kernels_scalar.resize_down(from, taps, to);
        return;
    }
    for (size_t row = 0; row < (size_t)to->height; row++) {
        const uint8_t *input = from->data + (size_t)taps->starts[row] * from->stride;
        for (size_t next = 0; next < bytes; next += 16) {
            size_t byte = next + 16 <= bytes ? next : bytes - 16;
            vst1q_u8(to->data + row * to->stride + byte,
                     down_16(input + byte, from->stride, taps, row));
        }
    }
}

HR_INLINE float32x4_t normalised(uint16x4_t levels, const hr_finish *how, size_t channel) {
    /* level / 255 without a division. One correction step makes it exact for all 256 levels. */
    float32x4_t value = vcvtq_f32_u32(vmovl_u16(levels));
    float32x4_t guess = vmulq_n_f32(value, 1.0F / 255);
    value = vfmaq_n_f32(guess, vfmsq_n_f32(value, guess, 255), 1.0F / 255);
    return vdivq_f32(vsubq_f32(value, vdupq_n_f32(how->mean[channel])),
                     vdupq_n_f32(how->deviation[channel]));
}

/* Four pixels. */
HR_INLINE void store_reals(float32x4x3_t values, size_t size, const hr_canvas *to, size_t at) {
    uint16x4x3_t halves;
    for (size_t channel = 0; channel < 3; channel++) {
        halves.val[channel] = vreinterpret_u16_f16(vcvt_f16_f32(values.val[channel]));
        if (to->column == 1 && size == 4)
            vst1q_f32((float *)to->data + at + channel * to->channel, values.val[channel]);
        else if (to->column == 1)
            vst1_u16((uint16_t *)to->data + at + channel * to->channel, halves.val[channel]);
    }
    if (to->column != 1 && size == 4)
        vst3q_f32((float *)to->data + at, values);
    else if (to->column != 1)
        vst3_u16((uint16_t *)to->data + at, halves);
}

/* Eight pixels. */
HR_INLINE void store(uint8x8x3_t levels, const hr_finish *how, const hr_canvas *to, size_t at) {
    size_t size = hr_output_size(how);
    if (size == 1 && to->column != 1)
        vst3_u8((uint8_t *)to->data + at, levels);
    for (size_t channel = 0; size == 1 && to->column == 1 && channel < 3; channel++)
        vst1_u8((uint8_t *)to->data + at + channel * to->channel, levels.val[channel]);
    for (size_t half = 0; size > 1 && half < 2; half++) {
        float32x4x3_t values;
        for (size_t channel = 0; channel < 3; channel++) {
            uint16x8_t wide = vmovl_u8(levels.val[channel]);
            values.val[channel] =
                normalised(half ? vget_high_u16(wide) : vget_low_u16(wide), how, channel);
        }
        store_reals(values, size, to, at + 4 * half * to->column);
    }
}

static void finish(const hr_pixels *from, const hr_finish *how, const hr_canvas *to) {
    size_t width = (size_t)from->width;
    if (width < 8) {
        hr_kernels_scalar.finish(from, how, to);
        return;
    }
    const hr_finish local = *how; /* the stores could otherwise alias these */
    const hr_canvas canvas = *to;
    for (size_t row = 0; row < (size_t)from->height; row++) {
        const uint8_t *line = from->data + row * from->stride;
        for (size_t next = 0; next < width; next += 8) {
            size_t column = next + 8 <= width ? next : width - 8;
            uint8x8x3_t levels = vld3_u8(line + 3 * (local.flip ? width - 8 - column : column));
            for (size_t channel = 0; local.flip && channel < 3; channel++)
                levels.val[channel] = vrev64_u8(levels.val[channel]);
            store(levels, &local, &canvas, row * canvas.row + column * canvas.column);
        }
    }
}

const hr_kernels *hr_kernels_vector(void) {
    static const hr_kernels kernels = {resize_across, resize_down, finish};
    return &kernels;
}

#endif

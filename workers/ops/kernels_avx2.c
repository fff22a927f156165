#include "workers/ops/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,fma")))
#define AVX2_INLINE static inline __attribute__((target("avx2,fma"), always_inline))

/* The partial sums of the two halves of the weights. */
typedef struct sums {
    __m256i high, low;
} sums;

AVX2_INLINE sums start_sums(void) {
    return (sums){_mm256_setzero_si256(), _mm256_set1_epi32(1 << (HR_WEIGHT_BITS - 1))};
}

/* Two neighbouring weights, in every lane. */
AVX2_INLINE sums weight_pair(const hr_taps *taps, size_t index) {
    return (sums){_mm256_broadcastd_epi32(_mm_loadu_si32(taps->high + index)),
                  _mm256_broadcastd_epi32(_mm_loadu_si32(taps->low + index))};
}

AVX2_INLINE void accumulate(sums *sum, __m256i pairs, sums weights) {
    sum->high = _mm256_add_epi32(sum->high, _mm256_madd_epi16(pairs, weights.high));
    sum->low = _mm256_add_epi32(sum->low, _mm256_madd_epi16(pairs, weights.low));
}

AVX2_INLINE __m256i level(sums sum) {
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(sum.high, 8), sum.low),
                             HR_WEIGHT_BITS);
}

/* Saturates four vectors of sums to bytes, within each 128-bit half. */
AVX2_INLINE __m256i to_bytes(const sums sum[4]) {
    return _mm256_packus_epi16(_mm256_packs_epi32(level(sum[0]), level(sum[1])),
                               _mm256_packs_epi32(level(sum[2]), level(sum[3])));
}

AVX2_INLINE __m256i load_halves(const uint8_t *low, const uint8_t *high) {
    return _mm256_loadu2_m128i((const __m128i_u *)high, (const __m128i_u *)low);
}

/* Eight rows at a time share each weight. A register holds one pixel of two rows. */
AVX2_INLINE void across_eight(const uint8_t *const from[8], const hr_taps *taps,
                              uint8_t *const to[8]) {
    const __m256i pair = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
    const hr_taps local = *taps; /* the byte stores below could otherwise alias it */
    for (size_t column = 0; column < (size_t)local.outputs; column++) {
        sums sum[4] = {start_sums(), start_sums(), start_sums(), start_sums()};
        size_t offset = (size_t)local.starts[column] * 3;
        size_t count = (size_t)local.counts[column];
        for (size_t tap = 0; tap < count; tap += 2, offset += 6) {
            sums weights = weight_pair(&local, column * local.stride + tap);
#pragma GCC unroll 4
            for (size_t row = 0; row < 4; row++) {
                __m256i bytes = load_halves(from[row] + offset, from[row + 4] + offset);
                accumulate(&sum[row], _mm256_shuffle_epi8(bytes, pair), weights);
            }
        }
        uint32_t pixels[8];
        _mm256_storeu_si256((__m256i_u *)pixels, to_bytes(sum));
#pragma GCC unroll 8
        for (size_t row = 0; row < 8; row++)
            memcpy(to[row] + column * 3, &pixels[row], 4);
    }
}

AVX2 static void resize_across(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    size_t last = (size_t)to->height - 1;
    for (size_t top = 0; top <= last; top += 8) {
        const uint8_t *inputs[8];
        uint8_t *outputs[8];
        for (size_t index = 0; index < 8; index++) {
            size_t row = top + index < last ? top + index : last;
            inputs[index] = from->data + row * from->stride;
            outputs[index] = to->data + row * to->stride;
        }
        across_eight(inputs, taps, outputs);
    }
}

AVX2_INLINE __m256i down_32(const uint8_t *from, size_t stride, const hr_taps *taps, size_t row) {
    const __m256i zero = _mm256_setzero_si256();
    sums sum[4] = {start_sums(), start_sums(), start_sums(), start_sums()};
    size_t count = (size_t)taps->counts[row];
    for (size_t tap = 0; tap < count; tap += 2) {
        sums weights = weight_pair(taps, row * taps->stride + tap);
        /* An odd last tap is paired with itself, under a weight of zero. */
        const uint8_t *line = from + tap * stride;
        __m256i upper = _mm256_loadu_si256((const __m256i_u *)line);
        __m256i lower = _mm256_loadu_si256((const __m256i_u *)(line + (tap + 1 < count) * stride));
        __m256i left = _mm256_unpacklo_epi8(upper, lower);
        __m256i right = _mm256_unpackhi_epi8(upper, lower);
        accumulate(&sum[0], _mm256_unpacklo_epi8(left, zero), weights);
        accumulate(&sum[1], _mm256_unpackhi_epi8(left, zero), weights);
        accumulate(&sum[2], _mm256_unpacklo_epi8(right, zero), weights);
        accumulate(&sum[3], _mm256_unpackhi_epi8(right, zero), weights);
    }
    return to_bytes(sum);
}

AVX2 static void resize_down(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    size_t bytes = (size_t)to->width * 3;
    if (bytes < 32) {
        hr_kernels_scalar.resize_down(from, taps, to);
        return;
    }
    const hr_taps local = *taps;
    size_t stride = from->stride;
    for (size_t row = 0; row < (size_t)to->height; row++) {
        const uint8_t *input = from->data + (size_t)local.starts[row] * stride;
        uint8_t *output = to->data + row * to->stride;
        for (size_t next = 0; next < bytes; next += 32) {
            size_t byte = next + 32 <= bytes ? next : bytes - 32;
            _mm256_storeu_si256((__m256i_u *)(output + byte),
                                down_32(input + byte, stride, &local, row));
        }
    }
}

/* level / 255 without a division. One correction step makes it exact for all 256 levels. */
AVX2_INLINE __m256 over_255(__m256 value) {
    const __m256 reciprocal = _mm256_set1_ps(1.0F / 255);
    __m256 guess = _mm256_mul_ps(value, reciprocal);
    return _mm256_fmadd_ps(_mm256_fnmadd_ps(guess, _mm256_set1_ps(255), value), reciprocal, guess);
}

/* Picks one channel of eight pixels as 32-bit lanes. The half with the first four pixels is loaded
 * from their first byte, and the other half from four bytes before the fifth pixel. */
AVX2_INLINE __m256i channel_picker(int channel, bool flip) {
    __m256i bytes = flip ? _mm256_setr_epi32(13, 10, 7, 4, 9, 6, 3, 0)
                         : _mm256_setr_epi32(0, 3, 6, 9, 4, 7, 10, 13);
    return _mm256_add_epi32(bytes, _mm256_set1_epi32(-256 + channel));
}

AVX2 static void finish(const hr_pixels *from, const hr_finish *how, float *to) {
    size_t width = (size_t)from->width;
    if (width < 8) {
        hr_kernels_scalar.finish(from, how, to);
        return;
    }
    bool flip = how->flip;
    size_t plane = width * (size_t)from->height;
    __m256i pickers[3];
    __m256 means[3];
    __m256 deviations[3];
    for (int channel = 0; channel < 3; channel++) {
        pickers[channel] = channel_picker(channel, flip);
        means[channel] = _mm256_set1_ps(how->mean[channel]);
        deviations[channel] = _mm256_set1_ps(how->deviation[channel]);
    }
    for (size_t row = 0; row < (size_t)from->height; row++, to += width) {
        const uint8_t *line = from->data + row * from->stride;
        for (size_t next = 0; next < width; next += 8) {
            size_t column = next + 8 <= width ? next : width - 8;
            const uint8_t *pixels = line + 3 * (flip ? width - 8 - column : column);
            __m256i bytes = load_halves(pixels + (flip ? 8 : 0), pixels + (flip ? 0 : 8));
#pragma GCC unroll 3
            for (size_t channel = 0; channel < 3; channel++) {
                __m256 value = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, pickers[channel]));
                value = _mm256_sub_ps(over_255(value), means[channel]);
                _mm256_storeu_ps(to + channel * plane + column,
                                 _mm256_div_ps(value, deviations[channel]));
            }
        }
    }
}

const hr_kernels *hr_kernels_avx2(void) {
    static const hr_kernels kernels = {resize_across, resize_down, finish};
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels : NULL;
}

#else

const hr_kernels *hr_kernels_avx2(void) {
    return NULL;
}

#endif

#include "workers/ops/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define AVX2_INLINE static inline __attribute__((target("avx2,fma,f16c"), always_inline))

#define ROWS_AHEAD 2 /* a batch is far larger than the caches, so its lines are asked for early */

/* GCC would keep a sum of type __m256i in two registers, one for each view of its lanes. */
typedef int32_t lanes __attribute__((vector_size(32)));

/* The partial sums of the two halves of the weights. */
typedef struct sums {
    lanes high, low;
} sums;

AVX2_INLINE sums start_sums(void) {
    return (sums){{0}, (lanes){0} + (1 << (HR_WEIGHT_BITS - 1))};
}

/* Two neighbouring weights, in every lane. */
AVX2_INLINE sums weight_pair(const hr_taps *taps, size_t index) {
    return (sums){(lanes)_mm256_broadcastd_epi32(_mm_loadu_si32(taps->high + index)),
                  (lanes)_mm256_broadcastd_epi32(_mm_loadu_si32(taps->low + index))};
}

AVX2_INLINE void accumulate(sums *sum, __m256i pairs, sums weights) {
    sum->high += (lanes)_mm256_madd_epi16(pairs, (__m256i)weights.high);
    sum->low += (lanes)_mm256_madd_epi16(pairs, (__m256i)weights.low);
}

AVX2_INLINE __m256i level(sums sum) {
    return (__m256i)((sum.high * 256 + sum.low) >> HR_WEIGHT_BITS);
}

/* Saturates four vectors of sums to bytes, within each 128-bit half. */
AVX2_INLINE __m256i to_bytes(const sums sum[4]) {
    return _mm256_packus_epi16(_mm256_packs_epi32(level(sum[0]), level(sum[1])),
                               _mm256_packs_epi32(level(sum[2]), level(sum[3])));
}

AVX2_INLINE __m256i load_halves(const uint8_t *low, const uint8_t *high) {
    return _mm256_loadu2_m128i((const __m128i_u *)high, (const __m128i_u *)low);
}

/* Eight rows share each weight. A register of sums holds one pixel of two rows. */
AVX2_INLINE void across_pair(const uint8_t *from, size_t stride, sums weights, sums sum[4]) {
    const __m256i pair = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
#pragma GCC unroll 4
    for (size_t row = 0; row < 4; row++) {
        __m256i bytes = load_halves(from + row * stride, from + (row + 4) * stride);
        accumulate(&sum[row], _mm256_shuffle_epi8(bytes, pair), weights);
    }
}

/* One column of eight rows, as four bytes each. */
AVX2_INLINE __m256i across_column(const uint8_t *from, size_t stride, const hr_taps *taps,
                                  size_t column) {
    sums sum[4] = {start_sums(), start_sums(), start_sums(), start_sums()};
    from += (size_t)taps->starts[column] * 3;
    size_t first = column * taps->stride;
    size_t count = (size_t)taps->counts[column];
    across_pair(from, stride, weight_pair(taps, first), sum);
    for (size_t tap = 2; tap < count; tap += 2)
        across_pair(from + 3 * tap, stride, weight_pair(taps, first + tap), sum);
    return to_bytes(sum);
}

/* Four columns of those eight rows. */
AVX2_INLINE void store_columns(const __m256i columns[4], uint8_t *to, size_t stride) {
    const __m256i squeeze = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    const __m256i pairs[] = {_mm256_unpacklo_epi32(columns[0], columns[1]),
                             _mm256_unpacklo_epi32(columns[2], columns[3]),
                             _mm256_unpackhi_epi32(columns[0], columns[1]),
                             _mm256_unpackhi_epi32(columns[2], columns[3])};
#pragma GCC unroll 4
    for (size_t row = 0; row < 4; row++) {
        __m256i line = row % 2 ? _mm256_unpackhi_epi64(pairs[row - 1], pairs[row])
                               : _mm256_unpacklo_epi64(pairs[row], pairs[row + 1]);
        _mm256_storeu2_m128i((__m128i_u *)(to + (row + 4) * stride),
                             (__m128i_u *)(to + row * stride), _mm256_shuffle_epi8(line, squeeze));
    }
}

AVX2 static void resize_across(const hr_pixels *from, const hr_taps *taps, const hr_pixels *to) {
    size_t width = (size_t)to->width;
    size_t height = (size_t)to->height;
    if (width < 4 || height < 8) {
        hr_kernels_scalar.resize_across(from, taps, to);
        return;
    }
    const hr_taps local = *taps; /* the byte stores below could otherwise alias these */
    const size_t strides[] = {from->stride, to->stride};
    for (size_t band = 0; band < height; band += 8) {
        size_t top = band + 8 <= height ? band : height - 8;
        const uint8_t *input = from->data + top * strides[0];
        uint8_t *output = to->data + top * strides[1];
        for (size_t next = 0; next < width; next += 4) {
            size_t left = next + 4 <= width ? next : width - 4;
            __m256i columns[4];
#pragma GCC unroll 4
            for (size_t index = 0; index < 4; index++)
                columns[index] = across_column(input, strides[0], &local, left + index);
            store_columns(columns, output + 3 * left, strides[1]);
        }
    }
}

AVX2_INLINE void down_pair(const uint8_t *from, size_t stride, sums weights, sums sum[4]) {
    const __m256i zero = _mm256_setzero_si256();
    __m256i upper = _mm256_loadu_si256((const __m256i_u *)from);
    __m256i lower = _mm256_loadu_si256((const __m256i_u *)(from + stride));
    __m256i left = _mm256_unpacklo_epi8(upper, lower);
    __m256i right = _mm256_unpackhi_epi8(upper, lower);
    accumulate(&sum[0], _mm256_unpacklo_epi8(left, zero), weights);
    accumulate(&sum[1], _mm256_unpackhi_epi8(left, zero), weights);
    accumulate(&sum[2], _mm256_unpacklo_epi8(right, zero), weights);
    accumulate(&sum[3], _mm256_unpackhi_epi8(right, zero), weights);
}

/* An odd last tap is paired with itself, under a weight of zero. */
AVX2_INLINE __m256i down_32(const uint8_t *from, size_t stride, const hr_taps *taps, size_t first,
                            size_t count) {
    sums sum[4] = {start_sums(), start_sums(), start_sums(), start_sums()};
    down_pair(from, (count > 1) * stride, weight_pair(taps, first), sum);
    for (size_t tap = 2; tap < count; tap += 2)
        down_pair(from + tap * stride, (tap + 1 < count) * stride, weight_pair(taps, first + tap),
                  sum);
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
        size_t count = (size_t)local.counts[row];
        for (size_t next = 0; next < bytes; next += 32) {
            size_t byte = next + 32 <= bytes ? next : bytes - 32;
            _mm256_storeu_si256((__m256i_u *)(output + byte),
                                down_32(input + byte, stride, &local, row * local.stride, count));
        }
    }
}

/* level / 255 without a division. One correction step makes it exact for all 256 levels. */
AVX2_INLINE __m256 over_255(__m256 value) {
    const __m256 reciprocal = _mm256_set1_ps(1.0F / 255);
    __m256 guess = _mm256_mul_ps(value, reciprocal);
    return _mm256_fmadd_ps(_mm256_fnmadd_ps(guess, _mm256_set1_ps(255), value), reciprocal, guess);
}

/* Eight pixels make three vectors of results: a channel each, or in turn if they are interleaved.
 */
typedef struct third {
    __m256i picker;
    __m256 mean, deviation;
    size_t offset;    /* in the canvas */
    size_t halves[2]; /* where in the 24 bytes each half of the vector is loaded from */
} third;

AVX2 static third plan_third(const hr_finish *how, const hr_canvas *to, size_t index) {
    third result = {.offset = to->column == 1 ? index * to->channel : 8 * index};
    int32_t bytes[8];
    float means[8];
    float deviations[8];
    for (size_t lane = 0; lane < 8; lane++) {
        size_t pixel = to->column == 1 ? lane : (8 * index + lane) / 3;
        size_t channel = to->column == 1 ? index : (8 * index + lane) % 3;
        bytes[lane] = (int32_t)(3 * (how->flip ? 7 - pixel : pixel) + channel);
        means[lane] = how->mean[channel];
        deviations[lane] = how->deviation[channel];
        /* A half needs the pixels on one side of the middle, and perhaps one on the other. */
        result.halves[lane / 4] |= bytes[lane] >= 16 ? 8 : 0;
    }
    for (size_t lane = 0; lane < 8; lane++)
        bytes[lane] -= 256 + (int32_t)result.halves[lane / 4];
    result.picker = _mm256_loadu_si256((const __m256i_u *)bytes);
    result.mean = _mm256_loadu_ps(means);
    result.deviation = _mm256_loadu_ps(deviations);
    return result;
}

AVX2_INLINE void store_third(const uint8_t *pixels, const third *plan, size_t size, uint8_t *to) {
    __m256i levels = _mm256_shuffle_epi8(
        load_halves(pixels + plan->halves[0], pixels + plan->halves[1]), plan->picker);
    to += plan->offset * size;
    if (size == 1) {
        __m128i words =
            _mm_packs_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
        _mm_storeu_si64(to, _mm_packus_epi16(words, words));
        return;
    }
    __m256 value = _mm256_sub_ps(over_255(_mm256_cvtepi32_ps(levels)), plan->mean);
    value = _mm256_div_ps(value, plan->deviation);
    if (size == 4)
        _mm256_storeu_ps((float *)to, value);
    else
        _mm_storeu_si128((__m128i_u *)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

AVX2_INLINE void finish_as(hr_pixels from, const hr_finish *how, hr_canvas to, size_t size) {
    const third plans[] = {plan_third(how, &to, 0), plan_third(how, &to, 1),
                           plan_third(how, &to, 2)};
    size_t width = (size_t)from.width;
    bool flip = how->flip;
    for (size_t row = 0; row < (size_t)from.height; row++) {
        const uint8_t *line = from.data + row * from.stride;
        uint8_t *result = (uint8_t *)to.data + row * to.row * size;
        size_t ahead = row + ROWS_AHEAD < (size_t)from.height ? ROWS_AHEAD * to.row : 0;
        for (size_t next = 0; next < width; next += 8) {
            size_t column = next + 8 <= width ? next : width - 8;
            const uint8_t *pixels = line + 3 * (flip ? width - 8 - column : column);
            uint8_t *place = result + column * to.column * size;
            __builtin_prefetch(pixels + (ahead ? ROWS_AHEAD * from.stride : 0));
#pragma GCC unroll 3
            for (size_t index = 0; index < 3; index++) {
                __builtin_prefetch(place + (plans[index].offset + ahead) * size, 1);
                store_third(pixels, &plans[index], size, place);
            }
        }
    }
}

AVX2 static void finish(const hr_pixels *from, const hr_finish *how, const hr_canvas *to) {
    if (from->width < 8)
        hr_kernels_scalar.finish(from, how, to);
    else if (hr_output_size(how) == 4)
        finish_as(*from, how, *to, 4);
    else if (hr_output_size(how) == 2)
        finish_as(*from, how, *to, 2);
    else
        finish_as(*from, how, *to, 1);
}

/* Every CPU with these two has F16C, which clang cannot ask about. */
const hr_kernels *hr_kernels_vector(void) {
    static const hr_kernels kernels = {resize_across, resize_down, finish};
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &kernels : NULL;
}

#endif

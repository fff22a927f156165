/* For loops that the compiler vectorises by itself: for NEON on arm64, and on x86-64 for both SSE2
 * and AVX2. Nothing is contracted or reordered, so every version gives the same bits. */
#ifndef HR_WORKERS_OPS_VECTOR_H
#define HR_WORKERS_OPS_VECTOR_H

#include <stdint.h>
#include <string.h>

#define HR_INLINE static inline __attribute__((always_inline))

/* Defines `name`, which runs the HR_INLINE function `name`_body as compiled for this CPU. The
 * target_clones attribute would do the same, but its resolver crashes under ThreadSanitizer. */
#ifdef __x86_64__
#define HR_FOR_EACH_CPU(name, parameters, arguments)                                               \
    __attribute__((target("avx2"))) static void name##_avx2 parameters {                           \
        name##_body arguments;                                                                     \
    }                                                                                              \
    static void name parameters {                                                                  \
        if (__builtin_cpu_supports("avx2"))                                                        \
            name##_avx2 arguments;                                                                 \
        else                                                                                       \
            name##_body arguments;                                                                 \
    }
#else
#define HR_FOR_EACH_CPU(name, parameters, arguments)                                               \
    static void name parameters {                                                                  \
        name##_body arguments;                                                                     \
    }
#endif

HR_INLINE uint32_t hr_bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HR_INLINE float hr_float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The natural logarithm of a positive, normal number, to about one part in ten million. */
HR_INLINE float hr_log(float value) {
    const uint32_t root_of_half = 0x3f3504f3;
    int32_t exponent = (int32_t)(hr_bits_of(value) - root_of_half) >> 23;
    float near_one = hr_float_of(hr_bits_of(value) - ((uint32_t)exponent << 23));
    /* The series of 2 artanh(ratio). */
    float ratio = (near_one - 1) / (near_one + 1);
    float square = ratio * ratio;
    float series = 2 + square * (2.0F / 3 + square * (2.0F / 5 + square * (2.0F / 7)));
    return (float)exponent * 0.69314718F + ratio * series;
}

/* The nearest float16, with ties to even. */
HR_INLINE uint16_t hr_half(float value) {
    uint32_t sign = hr_bits_of(value) >> 16 & 0x8000;
    uint32_t size = hr_bits_of(value) & 0x7fffffff;
    /* Adding a half leaves a small number's significand rounded in the lowest bits. */
    uint32_t small = hr_bits_of(hr_float_of(size) + 0.5F) - hr_bits_of(0.5F);
    uint32_t normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    uint32_t large = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (uint16_t)(sign | (size < 113U << 23 ? small : size < 143U << 23 ? normal : large));
}

#endif

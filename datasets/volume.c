#include "datasets/volume.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

hr_status hr_volume_set_shape(hr_volume *volume, int64_t channels, const int64_t sides[3],
                              hr_error *error) {
    bool valid = channels >= 1 && channels <= HR_MAX_CHANNELS;
    for (size_t axis = 0; axis < 3; axis++) {
        valid &= sides[axis] >= 1 && sides[axis] <= HR_MAX_VOLUME_SIDE;
        volume->sides[axis] = (int)sides[axis];
    }
    volume->channels = (int)channels;
    return valid ? HR_OK
                 : HR_FAIL(error, HR_ERROR_DATA,
                           "has %" PRId64 " channels of %" PRId64 " x %" PRId64 " x %" PRId64
                           " voxels; there must be 1 to %d, and 1 to %d to a side",
                           channels, sides[0], sides[1], sides[2], HR_MAX_CHANNELS,
                           HR_MAX_VOLUME_SIDE);
}

hr_status hr_volume_open(hr_volume *volume, const hr_place *place, const hr_store *store,
                         hr_error *error) {
    *volume = (hr_volume){.slope = 1};
    char magic[6];
    hr_status status = hr_file_reader_open(&volume->reader, place, error);
    if (!status)
        status = hr_file_reader_read(&volume->reader, 0, magic, sizeof magic, error);
    if (!status)
        status = (memcmp(magic, "\x93NUMPY", sizeof magic) ? hr_volume_read_nifti
                                                           : hr_volume_read_npy)(volume, error);
    if (status)
        return status;
    /* The limits on the shape keep this below 2^63, and the start is below 2^32. */
    uint64_t size = (uint64_t)volume->channels * (volume->dtype.bits / 8U);
    for (size_t axis = 0; axis < 3; axis++)
        size *= (uint64_t)volume->sides[axis];
    volume->end = volume->start + size;
    return hr_file_reader_expect(&volume->reader, volume->end, store, error);
}

static double from_half(uint64_t bits) {
    int exponent = (int)(bits >> 10 & 31);
    double fraction = (double)(bits & 1023);
    double size = exponent == 31 ? (fraction > 0 ? NAN : INFINITY)
                  : exponent     ? ldexp(fraction + 1024, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static double any_value(const hr_volume *volume, const uint8_t *from) {
    unsigned width = volume->dtype.bits;
    union {
        uint64_t bits;
        int64_t integer;
        double real;
        float single;
    } value = {0};
    memcpy(&value, from, width / 8);
    if (volume->swapped)
        value.bits = __builtin_bswap64(value.bits) >> (64 - width);
    if (volume->dtype.number == HR_FLOAT)
        return width == 16 ? from_half(value.bits) : width == 32 ? value.single : value.real;
    if (volume->dtype.number != HR_SIGNED)
        return (double)value.bits;
    uint64_t sign = (uint64_t)1 << (width - 1);
    value.bits = (value.bits ^ sign) - sign;
    return (double)value.integer;
}

/* Loops that the compiler can vectorise, for the types that scanners and preprocessing write. */
#define CONVERT_AS(type)                                                                           \
    for (size_t index = 0; index < count; index++) {                                               \
        type value;                                                                                \
        memcpy(&value, from + index * sizeof value, sizeof value);                                 \
        to[index] = scaled ? (float)(value * slope + intercept) : (float)value;                    \
    }

__attribute__((always_inline)) static inline bool convert_usual(const hr_volume *volume,
                                                                bool scaled,
                                                                const uint8_t *restrict from,
                                                                size_t count, float *restrict to) {
    double slope = volume->slope;
    double intercept = volume->intercept;
    switch (volume->dtype.number * 100 + volume->dtype.bits) {
    case HR_UNSIGNED * 100 + 8:
        CONVERT_AS(uint8_t)
        return true;
    case HR_UNSIGNED * 100 + 16:
        CONVERT_AS(uint16_t)
        return true;
    case HR_SIGNED * 100 + 16:
        CONVERT_AS(int16_t)
        return true;
    case HR_FLOAT * 100 + 32:
        CONVERT_AS(float)
        return true;
    case HR_FLOAT * 100 + 64:
        CONVERT_AS(double)
        return true;
    default:
        return false;
    }
}

void hr_volume_convert(const hr_volume *volume, const uint8_t *from, size_t step, size_t count,
                       float *to) {
    bool scaled = hr_volume_is_scaled(volume);
    if (!volume->swapped && step == volume->dtype.bits / 8U &&
        (scaled ? convert_usual(volume, true, from, count, to)
                : convert_usual(volume, false, from, count, to)))
        return;
    for (size_t index = 0; index < count; index++) {
        double value = any_value(volume, from + index * step);
        to[index] = (float)(scaled ? value * volume->slope + volume->intercept : value);
    }
}

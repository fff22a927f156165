/* Pairs of samples are taken as complex numbers, transformed in place by decimation in frequency,
 * and then untangled. */
#include "workers/ops/fft.h"

#include <math.h>
#include <stdlib.h>

#include "workers/ops/vector.h"

typedef struct pair {
    hr_lanes real, imaginary;
} pair;

static size_t radix_of(size_t span) {
    size_t radix = span % 4 ? 2 : 4;
    while (span % radix)
        radix++;
    return radix;
}

bool hr_fft_suits(int length) {
    if (length < 4 || length > HR_LONGEST_FFT || length % 2)
        return false;
    size_t span = (size_t)length / 2;
    while (span > 1 && radix_of(span) <= HR_LARGEST_RADIX)
        span /= radix_of(span);
    return span == 1;
}

bool hr_fft_init(hr_fft *fft, size_t length) {
    *fft = (hr_fft){length, calloc(length, sizeof *fft->turns), calloc(length, sizeof(uint32_t))};
    if (!fft->turns || !fft->places)
        return false;
    for (size_t index = 0; index < length; index++) {
        double angle = -2 * M_PI * (double)index / (double)length;
        fft->turns[index][0] = (float)cos(angle);
        fft->turns[index][1] = (float)sin(angle);
        for (size_t span = length / 2, digits = index; span > 1;) {
            size_t radix = radix_of(span);
            span /= radix;
            fft->places[index] += (uint32_t)(digits % radix * span);
            digits /= radix;
        }
    }
    return true;
}

void hr_fft_free(hr_fft *fft) {
    free(fft->turns);
    free(fft->places);
    *fft = (hr_fft){0};
}

HR_INLINE void put_turned(pair *to, const pair *value, const float turn[2]) {
    to->real = value->real * turn[0] - value->imaginary * turn[1];
    to->imaginary = value->real * turn[1] + value->imaginary * turn[0];
}

HR_INLINE void sum_and_difference(const pair *first, const pair *second, pair *restrict results) {
    results[0] = (pair){first->real + second->real, first->imaginary + second->imaginary};
    results[1] = (pair){first->real - second->real, first->imaginary - second->imaginary};
}

/* A butterfly's inputs lie `step` apart, and its output number n turns by n * angle. */
HR_INLINE void butterfly_2(const hr_fft *fft, pair *at, size_t step, size_t angle) {
    pair results[2];
    sum_and_difference(at, at + step, results);
    *at = results[0];
    put_turned(at + step, &results[1], fft->turns[angle]);
}

HR_INLINE void butterfly_4(const hr_fft *fft, pair *at, size_t step, size_t angle) {
    pair even[2];
    pair odd[2];
    pair results[4];
    sum_and_difference(at, at + 2 * step, even);
    sum_and_difference(at + step, at + 3 * step, odd);
    sum_and_difference(&even[0], &odd[0], results);
    sum_and_difference(&even[1], &(pair){odd[1].imaginary, -odd[1].real}, results + 2);
    *at = results[0];
    put_turned(at + step, &results[2], fft->turns[angle]);
    put_turned(at + 2 * step, &results[1], fft->turns[2 * angle]);
    put_turned(at + 3 * step, &results[3], fft->turns[3 * angle]);
}

/* Inputs n and radix - n share their cosines and sines, and so do those outputs. */
HR_INLINE void butterfly_odd(const hr_fft *fft, pair *at, size_t step, size_t angle, size_t radix) {
    pair folded[HR_LARGEST_RADIX / 2 + 1][2];
    const pair first = *at;
    for (size_t input = 1; input <= radix / 2; input++) {
        sum_and_difference(at + input * step, at + (radix - input) * step, folded[input]);
        at->real += folded[input][0].real;
        at->imaginary += folded[input][0].imaginary;
    }
    size_t unit = fft->length / radix;
    for (size_t output = 1; output <= radix / 2; output++) {
        pair cosines = first;
        pair sines = {{0}, {0}};
        for (size_t input = 1, index = output; input <= radix / 2; input++) {
            const float *turn = fft->turns[index * unit];
            cosines.real += folded[input][0].real * turn[0];
            cosines.imaginary += folded[input][0].imaginary * turn[0];
            sines.real -= folded[input][1].imaginary * turn[1];
            sines.imaginary += folded[input][1].real * turn[1];
            index += index + output < radix ? output : output - radix;
        }
        pair results[2];
        sum_and_difference(&cosines, &sines, results);
        put_turned(at + output * step, &results[0], fft->turns[output * angle]);
        put_turned(at + (radix - output) * step, &results[1], fft->turns[(radix - output) * angle]);
    }
}

HR_INLINE void run_stage(const hr_fft *fft, pair *values, size_t span, size_t radix) {
    size_t step = span / radix;
    size_t unit = fft->length / span;
    for (pair *block = values; block < values + fft->length / 2; block += span)
        for (size_t index = 0; index < step; index++)
            if (radix == 4)
                butterfly_4(fft, block + index, step, index * unit);
            else if (radix == 2)
                butterfly_2(fft, block + index, step, index * unit);
            else
                butterfly_odd(fft, block + index, step, index * unit, radix);
}

HR_INLINE void transform_body(hr_fft fft, pair *values, hr_lanes *power) {
    size_t half = fft.length / 2;
    for (size_t span = half, radix = 0; span > 1; span /= radix) {
        radix = radix_of(span);
        if (radix == 4)
            run_stage(&fft, values, span, 4);
        else if (radix == 5)
            run_stage(&fft, values, span, 5);
        else
            run_stage(&fft, values, span, radix);
    }
    for (size_t index = 0; index <= half / 2; index++) {
        const pair *mirror = &values[fft.places[half - index]];
        pair parts[2]; /* twice the spectra of the even samples, and of the odd ones times i */
        sum_and_difference(&values[fft.places[index]], &(pair){mirror->real, -mirror->imaginary},
                           parts);
        pair odd;
        put_turned(&odd, &(pair){parts[1].imaginary, -parts[1].real}, fft.turns[index]);
        pair both[2];
        sum_and_difference(&parts[0], &odd, both);
        power[index] = (both[0].real * both[0].real + both[0].imaginary * both[0].imaginary) / 4;
        power[half - index] =
            (both[1].real * both[1].real + both[1].imaginary * both[1].imaginary) / 4;
    }
}

HR_FOR_EACH_CPU(transform, (hr_fft fft, pair *values, hr_lanes *power), (fft, values, power))

void hr_fft_power(const hr_fft *fft, hr_lanes *signals, hr_lanes *power) {
    transform(*fft, (pair *)signals, power);
}

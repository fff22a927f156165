#include "workers/ops/resample.h"

#include <math.h>

#include "workers/ops/vector.h"

#define CROSSINGS 6
#define ROLL_OFF 0.99
#define LANES 8

/* Output i has the weights of phase i % to, from `reach` inputs before input i * from / to. */
typedef struct filter {
    size_t from, to, reach, taps;
    double cutoff; /* as a share of the input's Nyquist frequency */
    float *weights;
} filter;

static filter design(int from, int to) {
    filter shape = {.from = (size_t)from, .to = (size_t)to};
    shape.cutoff = ROLL_OFF * fmin(from, to) / from;
    shape.reach = (size_t)(CROSSINGS / shape.cutoff);
    shape.taps = (2 * shape.reach + 2 + LANES - 1) / LANES * LANES;
    return shape;
}

static void tabulate(const filter *shape) {
    for (size_t phase = 0; phase < shape->to; phase++) {
        double centre =
            (double)shape->reach + (double)(phase * shape->from % shape->to) / (double)shape->to;
        for (size_t tap = 0; tap < shape->taps; tap++) {
            double angle = ((double)tap - centre) * shape->cutoff * M_PI;
            double window = fabs(angle) < CROSSINGS * M_PI ? cos(angle / CROSSINGS / 2) : 0;
            double sinc = angle == 0 ? 1 : sin(angle) / angle;
            shape->weights[phase * shape->taps + tap] =
                (float)(sinc * window * window * shape->cutoff);
        }
    }
}

HR_INLINE void convolve_body(filter shape, const float *padded, size_t count, float *restrict to) {
    typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));
    size_t stride = shape.from / shape.to;
    size_t excess = shape.from % shape.to;
    for (size_t output = 0, phase = 0, carried = 0; output < count; output++) {
        const float *weights = shape.weights + phase * shape.taps;
        lanes sums = {0};
        for (size_t tap = 0; tap < shape.taps; tap += LANES)
            sums += *(const lanes *)(weights + tap) * *(const lanes *)(padded + tap);
        to[output] = ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
                     ((sums[1] + sums[5]) + (sums[3] + sums[7]));
        phase = phase + 1 < shape.to ? phase + 1 : 0;
        carried += excess;
        padded += stride + (carried >= shape.to);
        carried -= carried >= shape.to ? shape.to : 0;
    }
}

HR_FOR_EACH_CPU(convolve, (filter shape, const float *padded, size_t count, float *to),
                (shape, padded, count, to))

static int common_divisor(int first, int second) {
    return second ? common_divisor(second, first % second) : first;
}

hr_status hr_resample(hr_resampler *resampler, hr_sound *sound, int rate, hr_error *error) {
    if (sound->rate == rate)
        return HR_OK;
    int divisor = common_divisor(sound->rate, rate);
    filter shape = design(sound->rate / divisor, rate / divisor);
    if (!shape.from || !shape.to)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "cannot be resampled from or to 0 Hz");
    size_t count = (sound->count * shape.to + shape.from - 1) / shape.from;
    if (count > HR_MAX_AUDIO_SAMPLES)
        return HR_FAIL(error, HR_ERROR_LIMIT, "would have more than the limit of %zu samples",
                       HR_MAX_AUDIO_SAMPLES);
    if (resampler->from != (int)shape.from || resampler->to != (int)shape.to) {
        shape.weights = hr_scratch_reserve(&resampler->table, shape.to * shape.taps, sizeof(float));
        resampler->from = shape.weights ? (int)shape.from : 0;
        resampler->to = (int)shape.to;
        if (shape.weights)
            tabulate(&shape);
    }
    shape.weights = resampler->table.data;
    float *padded = hr_scratch_reserve(&resampler->padded, shape.reach + sound->count + shape.taps,
                                       sizeof(float));
    float *result = hr_scratch_reserve(&resampler->result, count, sizeof(float));
    if (!shape.weights || !padded || !result)
        return hr_short_of_memory(error);
    memset(padded, 0, shape.reach * sizeof(float));
    memcpy(padded + shape.reach, sound->samples, sound->count * sizeof(float));
    memset(padded + shape.reach + sound->count, 0, shape.taps * sizeof(float));
    convolve(shape, padded, count, result);
    *sound = (hr_sound){result, count, rate};
    return HR_OK;
}

void hr_resampler_free(hr_resampler *resampler) {
    hr_scratch_free(&resampler->table);
    hr_scratch_free(&resampler->padded);
    hr_scratch_free(&resampler->result);
    resampler->from = 0;
}

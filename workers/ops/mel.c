#include "workers/ops/mel.h"

#include <math.h>

#include "workers/ops/vector.h"

/* Slaney's scale is linear up to a knee, and logarithmic from there. */
#define KNEE_HERTZ 1000.0
#define KNEE_MEL 15.0
#define MELS_FOR_EACH_FOLD (27 / log(6.4))

static double to_mel(const hr_mel_settings *settings, double hertz) {
    if (!settings->slaney)
        return 2595 * log10(1 + hertz / 700);
    return hertz < KNEE_HERTZ ? hertz / KNEE_HERTZ * KNEE_MEL
                              : KNEE_MEL + log(hertz / KNEE_HERTZ) * MELS_FOR_EACH_FOLD;
}

/* Filter n rises from corner n, peaks at the next, and ends at the one after. */
static double corner(const hr_mel_settings *settings, int index) {
    double low = to_mel(settings, settings->low);
    double mel = low + (to_mel(settings, settings->high) - low) * index / (settings->mels + 1);
    if (!settings->slaney)
        return 700 * (pow(10, mel / 2595) - 1);
    return mel < KNEE_MEL ? mel / KNEE_MEL * KNEE_HERTZ
                          : KNEE_HERTZ * exp((mel - KNEE_MEL) / MELS_FOR_EACH_FOLD);
}

static void make_filters(hr_mel *mel) {
    const hr_mel_settings *settings = &mel->settings;
    float *next = mel->weights;
    int bins = settings->fft / 2;
    for (int filter = 0; filter < settings->mels; filter++) {
        double start = corner(settings, filter);
        double peak = corner(settings, filter + 1);
        double end = corner(settings, filter + 2);
        for (int bin = 0; bin <= bins; bin++) {
            double hertz = (double)(settings->rate >> 1) * bin / bins;
            if (!(hertz > start && hertz < end))
                continue;
            double height = fmin((hertz - start) / (peak - start), (end - hertz) / (end - peak));
            *next++ = (float)(settings->slaney ? height * 2 / (end - start) : height);
            if (!mel->spans[filter][1]++)
                mel->spans[filter][0] = (uint32_t)bin;
        }
    }
}

bool hr_mel_init(hr_mel *mel, const hr_mel_settings *settings) {
    size_t length = (size_t)settings->fft;
    /* A frequency lies under two filters at most. */
    *mel = (hr_mel){.settings = *settings,
                    .window = calloc((size_t)settings->window, sizeof(float)),
                    .weights = calloc(length + 2, sizeof(float)),
                    .spans = calloc((size_t)settings->mels, sizeof *mel->spans)};
    if (!hr_fft_init(&mel->fft, length) || !mel->window || !mel->weights || !mel->spans)
        return false;
    for (int index = 0; index < settings->window; index++)
        mel->window[index] = (float)(0.5 - 0.5 * cos(2 * M_PI * index / settings->window));
    make_filters(mel);
    return true;
}

void hr_mel_free(hr_mel *mel) {
    hr_fft_free(&mel->fft);
    free(mel->window);
    free(mel->weights);
    free(mel->spans);
}

static float reflected(const hr_sound *sound, ptrdiff_t place) {
    ptrdiff_t count = (ptrdiff_t)sound->count;
    ptrdiff_t period = count > 1 ? 2 * count - 2 : 1;
    place = (place % period + period) % period;
    return sound->samples[place < count ? place : period - place];
}

/* The samples under a frame's window; in `spare` if it reaches past an end. */
static const float *frame_of(const hr_mel_settings *settings, const hr_sound *sound, size_t frame,
                             float *spare) {
    ptrdiff_t first = (ptrdiff_t)frame * settings->hop - settings->fft / 2 +
                      (settings->fft - settings->window) / 2;
    if (first >= 0 && first + settings->window <= (ptrdiff_t)sound->count)
        return sound->samples + first;
    for (ptrdiff_t index = 0; index < settings->window; index++)
        spare[index] = reflected(sound, first + index);
    return spare;
}

/* Leaves a vector for each filter at the start of `work`. The window stands at the start of the
 * transform, not in its middle, which changes only phases. */
HR_INLINE void run_frames_body(const hr_mel *mel, const float *const frames[HR_LANES],
                               hr_lanes *work, hr_lanes *power) {
    size_t window = (size_t)mel->settings.window;
    const float *at[HR_LANES];
    memcpy(at, frames, sizeof at);
    for (size_t index = 0; index < window; index++)
        work[index] = (hr_lanes){at[0][index], at[1][index], at[2][index], at[3][index],
                                 at[4][index], at[5][index], at[6][index], at[7][index]} *
                      mel->window[index];
    memset(work + window, 0, (mel->fft.length - window) * sizeof *work);
    hr_fft_power(&mel->fft, work, power);
    const float *weights = mel->weights;
    size_t mels = (size_t)mel->settings.mels;
    for (size_t filter = 0; filter < mels; filter++) {
        hr_lanes sum = {0};
        const hr_lanes *bin = power + mel->spans[filter][0];
        for (uint32_t left = mel->spans[filter][1]; left--;)
            sum += *bin++ * *weights++;
        work[filter] = sum + mel->settings.floor;
    }
    float *values = (float *)work;
#pragma omp simd
    for (size_t index = 0; index < mels * HR_LANES; index++)
        values[index] = hr_log(values[index]);
}

HR_FOR_EACH_CPU(run_frames,
                (const hr_mel *mel, const float *const frames[HR_LANES], hr_lanes *work,
                 hr_lanes *power),
                (mel, frames, work, power))

bool hr_mel_run(const hr_mel *mel, const hr_sound *sound, hr_scratch *work, float *features) {
    size_t length = mel->fft.length;
    size_t mels = (size_t)mel->settings.mels;
    char *memory = hr_scratch_reserve(work, 3 * length + mels + 2, sizeof(hr_lanes));
    if (!memory)
        return false;
    hr_lanes *signals = (hr_lanes *)(memory + (-(uintptr_t)memory & 63));
    hr_lanes *power = signals + length + mels;
    float *spares = (float *)(power + length);
    size_t count = hr_mel_frames(mel, sound);
    for (size_t first = 0; first < count; first += HR_LANES) {
        size_t lanes = count - first < HR_LANES ? count - first : HR_LANES;
        const float *frames[HR_LANES];
        for (size_t lane = 0; lane < HR_LANES; lane++)
            frames[lane] = lane && lane >= lanes ? frames[0]
                                                 : frame_of(&mel->settings, sound, first + lane,
                                                            spares + lane * length);
        run_frames(mel, frames, signals, power);
        for (size_t lane = 0; lane < lanes; lane++)
            for (size_t filter = 0; filter < mels; filter++)
                *features++ = signals[filter][lane];
    }
    return true;
}

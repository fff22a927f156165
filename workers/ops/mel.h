/* The logarithm of torchaudio's MelSpectrogram: centred frames of the reflected signal, a periodic
 * Hann window, power, and triangular filters. */
#ifndef HR_WORKERS_OPS_MEL_H
#define HR_WORKERS_OPS_MEL_H

#include "datasets/audio.h"
#include "workers/ops/fft.h"

#define HR_MAX_MELS 1024

typedef struct hr_mel_settings {
    int rate, mels;
    int fft, window, hop; /* in samples */
    double low, high;     /* in hertz */
    bool slaney;          /* his scale and equal areas, or else HTK's scale and equal heights */
    float floor;          /* added before the logarithm */
} hr_mel_settings;

/* Any thread may use it. */
typedef struct hr_mel {
    hr_mel_settings settings;
    hr_fft fft;
    float *window;
    float *weights;       /* of each filter in turn */
    uint32_t (*spans)[2]; /* each filter's first frequency, and how many it has */
} hr_mel;

/* The settings must be valid. False if memory is short; hr_mel_free is needed either way. */
bool hr_mel_init(hr_mel *mel, const hr_mel_settings *settings);
void hr_mel_free(hr_mel *mel);
/* Writes a row of `mels` for each frame. False if memory is short. */
bool hr_mel_run(const hr_mel *mel, const hr_sound *sound, hr_scratch *work, float *features);

static inline size_t hr_mel_frames(const hr_mel *mel, const hr_sound *sound) {
    return 1 + sound->count / (size_t)mel->settings.hop;
}

#endif

/* Sound files through libsndfile, which tells the format by content. */
#ifndef HR_DATASETS_AUDIO_H
#define HR_DATASETS_AUDIO_H

#include "datasets/file.h"

#define HR_MAX_AUDIO_SAMPLES ((size_t)1 << 28)
#define HR_LOWEST_RATE 1000
#define HR_HIGHEST_RATE 768000

typedef struct hr_sound {
    float *samples; /* the mean of the channels, with full scale at one */
    size_t count;   /* at least one */
    int rate;
} hr_sound;

/* The samples are in `scratch`. */
hr_status hr_decode_audio(hr_bytes file, hr_scratch *scratch, hr_sound *sound, hr_error *error);

#endif

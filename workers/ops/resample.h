/* torchaudio's default resampling: a sinc of six zero crossings under a Hann window, which cuts off
 * at 99% of the lower Nyquist frequency. A resampler starts out zeroed, and keeps its last table.
 */
#ifndef HR_WORKERS_OPS_RESAMPLE_H
#define HR_WORKERS_OPS_RESAMPLE_H

#include "datasets/audio.h"

typedef struct hr_resampler {
    int from, to; /* the table's rates, in lowest terms */
    hr_scratch table, padded, result;
} hr_resampler;

/* The samples are then the resampler's, unless the rate was right already. */
hr_status hr_resample(hr_resampler *resampler, hr_sound *sound, int rate, hr_error *error);
void hr_resampler_free(hr_resampler *resampler);

#endif

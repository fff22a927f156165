/* The power spectra of eight real signals at once, one in each lane of a vector.
 *
 * FFTW is under the GPL, and KISS FFT takes nine times as long for 512 points with AVX2. With a
 * signal in each lane, plain scalar butterflies vectorise perfectly, on any CPU and at any length.
 */
#ifndef HR_WORKERS_OPS_FFT_H
#define HR_WORKERS_OPS_FFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_LANES 8
#define HR_LONGEST_FFT 16384
#define HR_LARGEST_RADIX 31

typedef float hr_lanes
    __attribute__((vector_size(HR_LANES * sizeof(float)), aligned(4), may_alias));

/* Any thread may use it. */
typedef struct hr_fft {
    size_t length;
    float (*turns)[2]; /* exp(-2 pi i index / length) */
    uint32_t *places;  /* where the complex transform leaves each frequency */
} hr_fft;

/* Whether it is even, not too long, and without a prime factor past the largest radix. */
bool hr_fft_suits(int length);
/* False if memory is short. hr_fft_free is needed either way. */
bool hr_fft_init(hr_fft *fft, size_t length);
void hr_fft_free(hr_fft *fft);
/* `signals` has `length` elements, and is overwritten. `power` gets length / 2 + 1. */
void hr_fft_power(const hr_fft *fft, hr_lanes *signals, hr_lanes *power);

#endif

/* Cuts a patch out of a volume, and flips, brightens, adds noise to and casts it on the way. */
#ifndef HR_WORKERS_OPS_PATCH_H
#define HR_WORKERS_OPS_PATCH_H

#include "workers/ops/slabs.h"

typedef struct hr_patch {
    hr_box box; /* what lies outside the volume is zeros, without noise */
    bool flips[3];
    float gain, deviation;
    uint32_t noise_key[2];
} hr_patch;

typedef struct hr_patch_memory {
    hr_scratch reading, staged;
} hr_patch_memory;

/* Writes (channels, sides) elements of `size` bytes: 4 or 2 for floats, and 1 for a mask's classes,
 * which are only flipped. The box must overlap the volume. */
hr_status hr_patch_cut(hr_volume *volume, const hr_patch *patch, size_t size, size_t threads,
                       hr_patch_memory *memory, void *to, hr_error *error);

#endif

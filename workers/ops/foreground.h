/* Picking a voxel of a mask's foreground: first a class, each as likely as another, and then one of
 * its voxels.
 *
 * The mask is scanned once for a sample of each class, which is kept in a store. A voxel is in the
 * sample if the hash of its place is small enough, so that the sample does not depend on the file's
 * layout or on the order of the scan. */
#ifndef HR_WORKERS_OPS_FOREGROUND_H
#define HR_WORKERS_OPS_FOREGROUND_H

#include "workers/ops/random.h"
#include "workers/ops/slabs.h"

/* `voxel[0]` is -1 if the mask is all background. It uses the store's aspect 1. */
hr_status hr_foreground_pick(hr_volume *mask, const hr_store *store, size_t threads,
                             hr_scratch *work, hr_random *random, int voxel[3], hr_error *error);

#endif

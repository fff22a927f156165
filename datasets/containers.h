/* Whether a sound file has all that its container promises. libsndfile gives what is left of one
 * that does not, without a word. */
#ifndef HR_DATASETS_CONTAINERS_H
#define HR_DATASETS_CONTAINERS_H

#include "datasets/file.h"

/* It knows WAV, RF64, W64, AIFF, 8SVX, CAF, AU, SPHERE and Ogg, and passes any other file. */
hr_status hr_container_check(hr_bytes file, hr_error *error);

#endif

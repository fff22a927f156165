/* Decoding through a store of whole decoded images. The pixels are the same with it and without. */
#ifndef HR_DATASETS_CACHE_H
#define HR_DATASETS_CACHE_H

#include "datasets/codec.h"
#include "datasets/store.h"

/* hr_decode, for a file that is read into `file` if need be. `choose` may be called again, and must
 * then answer as before. With `*borrowed` the pixels are the store's, and must not be changed. */
hr_status hr_cache_decode(const hr_store *store, const hr_place *place, hr_scratch *file,
                          hr_decoding *decoding, bool *borrowed, hr_error *error);

#endif

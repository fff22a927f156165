/* The ways of decoding a JPEG that lean on more of libjpeg than a plain decode does. */
#ifndef HR_DATASETS_JPEG_H
#define HR_DATASETS_JPEG_H

#include "datasets/codec.h"

/* Each adds to the one before it. */
typedef enum hr_jpeg_method {
    HR_JPEG_PLAIN = 1,  /* decodes whole rows, from the first on */
    HR_JPEG_CROPPED,    /* has libjpeg leave out rows and columns */
    HR_JPEG_OWN_HUFFMAN /* replaces one of its stages; see huffman.h */
} hr_jpeg_method;

hr_status hr_decode_jpeg_by(hr_jpeg_method method, hr_decoding *decoding, hr_error *error);
/* The fastest that gives a plain decode's pixels with the libjpeg that is loaded, which need not be
 * the one that was built against. The first call tries them, for about a millisecond. */
hr_jpeg_method hr_jpeg_best_method(void);
/* The trial itself. Zero if memory is short. */
hr_jpeg_method hr_jpeg_try_methods(void);

#endif

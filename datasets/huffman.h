/* A faster entropy decoder for the usual JPEG: one baseline scan.
 *
 * Two thirds of a cropped decode go into Huffman codes, since those above and beside the crop must
 * be read too. This takes the place of that one stage in libjpeg, and gives the same coefficients.
 * It removes the stuffed bytes first, so that reading bits needs no branch. It finds two symbols
 * with most look-ups, and does not work out the values that no pixel of the crop depends on.
 * Where restart markers or the index (jpeg_index.h) tell it a nearer place, it begins there. */
#ifndef HR_DATASETS_HUFFMAN_H
#define HR_DATASETS_HUFFMAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include <jpeglib.h>

#include "datasets/file.h"

/* After jpeg_start_decompress, for a file with one scan that is all in memory. Only the output's
 * columns from `left` up to `right` will be right. It takes `client_data`, and reports damage
 * through the error manager. For any other kind of scan it does nothing. */
void hr_huffman_take_over(j_decompress_ptr jpeg, hr_bytes file, size_t left, size_t right);

#endif

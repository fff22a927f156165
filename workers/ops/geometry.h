/* Follows an image's size through any list of moves, and finds for each move the part of its result
 * that the final image depends on. No pixel is touched here, and no random number drawn. */
#ifndef HR_WORKERS_OPS_GEOMETRY_H
#define HR_WORKERS_OPS_GEOMETRY_H

#include "workers/ops/moves.h"
#include "workers/ops/output.h"

#define HR_MAX_MOVES ((size_t)HR_MAX_AUGMENTATIONS * HR_MAX_IMAGE_STEPS)

typedef struct hr_geometry {
    hr_move moves[HR_MAX_MOVES];
    size_t count;
    int width, height; /* after the moves so far */
    uint64_t max_pixels;
    hr_part source; /* to decode */
    hr_finish finish;
    /* For each step of a recipe, how many moves come before it; SIZE_MAX if it was passed over. */
    size_t moves_before[HR_MAX_IMAGE_STEPS];
} hr_geometry;

/* Starts with no moves. A larger image than `max_pixels`, read or made, is refused. */
hr_status hr_geometry_begin(hr_geometry *geometry, const hr_header *header, uint64_t max_pixels,
                            hr_error *error);
/* The size is that of the move's result, and is ignored for a kind that keeps the size. The move's
 * parameters must be as moves.h describes them. */
hr_status hr_geometry_add(hr_geometry *geometry, hr_move move, double width, double height,
                          hr_error *error);
/* Sets each move's regions, and the source. `may_reduce` is as `reduce` in a recipe. */
void hr_geometry_propagate(hr_geometry *geometry, const hr_header *header, bool may_reduce);

#endif

/* Turns a recipe, an image's size and random numbers into definite moves, and finds for each the
 * part of its result that the final image depends on. No pixel is touched here. */
#ifndef HR_WORKERS_OPS_GEOMETRY_H
#define HR_WORKERS_OPS_GEOMETRY_H

#include "workers/ops/moves.h"
#include "workers/ops/random.h"
#include "workers/ops/resize.h"

typedef struct hr_geometry {
    hr_move moves[HR_MAX_AUGMENTATIONS * HR_MAX_IMAGE_STEPS];
    size_t count;
    hr_part source; /* to decode */
    hr_finish finish;
} hr_geometry;

hr_status hr_recipe_check(const hr_image_recipe *recipe, hr_error *error);
hr_status hr_geometry_plan(hr_geometry *geometry, const hr_image_recipe *recipe,
                           const hr_header *header, hr_random *random, hr_error *error);
/* The two axes of a resize. */
void hr_move_axes(const hr_move *move, hr_axis *across, hr_axis *down);

#endif

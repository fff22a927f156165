/* Turns a recipe, an image's size and a seed into definite moves, and finds for each the part of
 * its result that the final image depends on. No pixel is touched here. */
#ifndef HR_WORKERS_OPS_GEOMETRY_H
#define HR_WORKERS_OPS_GEOMETRY_H

#include "workers/ops/resize.h"

typedef enum hr_move_kind {
    HR_MOVE_CROP,
    HR_MOVE_RESIZE,
    HR_MOVE_FLIP
} hr_move_kind;

typedef struct hr_move {
    hr_move_kind kind;
    hr_filter filter;
    bool columns_first;
    int from_width, from_height, width, height;
    int left, top;    /* of a crop, which may reach outside its input */
    hr_region input;  /* the part of its input that it needs */
    hr_region output; /* the part of its output that is needed */
} hr_move;

typedef struct hr_geometry {
    hr_move moves[2 * HR_MAX_IMAGE_STEPS];
    size_t count;
    hr_region source; /* the part of the image to decode */
} hr_geometry;

hr_status hr_recipe_check(const hr_image_recipe *recipe, hr_error *error);
hr_status hr_geometry_plan(hr_geometry *geometry, const hr_image_recipe *recipe, int width,
                           int height, uint64_t seed, hr_error *error);
/* The two axes of a resize. */
void hr_move_axes(const hr_move *move, hr_axis *across, hr_axis *down);

#endif

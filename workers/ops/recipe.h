/* A recipe: steps whose parameters are drawn anew for each image. */
#ifndef HR_WORKERS_OPS_RECIPE_H
#define HR_WORKERS_OPS_RECIPE_H

#include "workers/ops/geometry.h"
#include "workers/ops/random.h"

hr_status hr_recipe_check(const hr_image_recipe *recipe, hr_error *error);
/* Adds the moves of one draw to the geometry, and sets its finish. The recipe must have passed the
 * check. */
hr_status hr_recipe_draw(const hr_image_recipe *recipe, hr_random *random, hr_geometry *geometry,
                         hr_error *error);

#endif

/* What the files that turn steps into moves share. */
#ifndef HR_WORKERS_OPS_PLANNER_H
#define HR_WORKERS_OPS_PLANNER_H

#include "workers/ops/recipe.h"

typedef struct hr_planner {
    hr_geometry *geometry;
    hr_random *random;
    const hr_image_recipe *recipe;
    int width, height; /* the geometry's, after the moves so far */
    hr_error *error;
} hr_planner;

/* draw.c. The size is that of the move's result. */
hr_status hr_planner_add(hr_planner *plan, hr_move move, double width, double height);

/* augment.c: the steps that keep the image's size, flips aside. */
hr_status hr_plan_augmentation(hr_planner *plan, const hr_image_step *step);

static inline bool hr_planner_chance(hr_planner *plan, const hr_image_step *step) {
    return hr_random_chance(plan->random, step->probability);
}

static inline float hr_planner_within(hr_planner *plan, const double range[2]) {
    return hr_random_uniform(plan->random, (float)range[0], (float)range[1]);
}

#endif

/* What the routines that load an image share. */
#ifndef HR_WORKERS_ROUTINES_IMAGE_H
#define HR_WORKERS_ROUTINES_IMAGE_H

#include "workers/ops/pipeline.h"
#include "workers/routines/routine.h"

typedef struct hr_image_work {
    hr_routine routine;
    hr_image_recipe recipe;
    bool masks, stock;
} hr_image_work;

hr_status hr_image_work_create(hr_routine **routine, const hr_routine_kind *kind,
                               const hr_image_recipe *recipe, hr_store_file store, hr_error *error);
/* Adds the image as one field. `pipeline` is an hr_pipeline. */
hr_status hr_image_work_run(const hr_routine *routine, void *pipeline, const hr_input *input,
                            hr_draft *draft, hr_error *error);
/* Only the moves for an image of that size. False if it is not an image routine, or refuses it. */
bool hr_image_routine_draw(const hr_routine *routine, const hr_header *header, hr_random *random,
                           hr_geometry *geometry);

#endif

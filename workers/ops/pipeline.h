/* Runs an image recipe on a file. A pipeline is one thread's working memory, and starts
 * out zeroed. */
#ifndef HR_WORKERS_OPS_PIPELINE_H
#define HR_WORKERS_OPS_PIPELINE_H

#include "datasets/store.h"
#include "workers/ops/geometry.h"

typedef struct hr_pipeline {
    hr_scratch file;
    hr_scratch images[2]; /* each move reads one and writes the other */
    hr_resizer resizer;
    hr_header header; /* these two are the last image's */
    hr_geometry geometry;
} hr_pipeline;

/* The image stays in bytes, a quarter of its final size, until it is put into a batch. */
typedef struct hr_image {
    hr_pixels pixels; /* without gaps between rows; valid until the pipeline is used again */
    hr_finish finish;
} hr_image;

/* The recipe must have passed hr_recipe_check. One cache serves one value of its `upright`. */
hr_status hr_pipeline_run(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                          const hr_store *cache, const hr_place *place, hr_random *random,
                          hr_image *image, hr_error *error);
/* Decodes what the recipe needs and does nothing with it, for the benchmark's ceiling. */
hr_status hr_pipeline_decode(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                             const hr_place *place, hr_random *random, bool stock, hr_error *error);
void hr_pipeline_free(hr_pipeline *pipeline);

#endif

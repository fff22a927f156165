/* Runs an image recipe on a file's bytes. A pipeline is one thread's working memory, and starts
 * out zeroed. */
#ifndef HR_WORKERS_OPS_PIPELINE_H
#define HR_WORKERS_OPS_PIPELINE_H

#include "workers/ops/geometry.h"

typedef struct hr_pipeline {
    hr_scratch images[2]; /* each move reads one and writes the other */
    hr_resizer resizer;
} hr_pipeline;

/* The image stays in bytes, a quarter of its final size, until it is put into a batch. */
typedef struct hr_image {
    hr_pixels pixels; /* without gaps between rows; valid until the pipeline is used again */
    hr_finish finish;
    unsigned draws; /* the numbers taken from the generator */
} hr_image;

/* The recipe must have passed hr_recipe_check. */
hr_status hr_pipeline_run(hr_pipeline *pipeline, const hr_image_recipe *recipe, const uint8_t *file,
                          size_t size, uint64_t seed, hr_image *image, hr_error *error);
void hr_pipeline_free(hr_pipeline *pipeline);

#endif

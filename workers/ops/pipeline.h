/* Runs a list of moves on a file. A pipeline is one thread's working memory, and starts out
 * zeroed. */
#ifndef HR_WORKERS_OPS_PIPELINE_H
#define HR_WORKERS_OPS_PIPELINE_H

#include "datasets/store.h"
#include "workers/ops/recipe.h"

typedef struct hr_pipeline {
    hr_scratch file;
    hr_raster raster;
    hr_header header; /* these two are the last image's */
    hr_geometry geometry;
} hr_pipeline;

/* The image stays in bytes, a quarter of its final size, until it is put into a batch. */
typedef struct hr_image {
    hr_pixels pixels; /* without gaps between rows; valid until the pipeline is used again */
    hr_finish finish;
} hr_image;

typedef struct hr_move_list {
    const hr_move *moves; /* as hr_geometry_add takes them, each with its own width and height */
    size_t count;
    /* Adds the moves that depend on the image's size, after those. It is called once at most, and
     * may be NULL. */
    hr_status (*add_more)(void *context, hr_geometry *geometry, hr_error *error);
    void *context;
    hr_finish finish;
    uint64_t max_pixels; /* these three are as in a recipe */
    bool upright, reduce;
} hr_move_list;

/* One cache serves one value of `upright`. */
hr_status hr_pipeline_run_moves(hr_pipeline *pipeline, const hr_move_list *list,
                                const hr_store *cache, const hr_place *place, hr_image *image,
                                hr_error *error);
/* The same, on pixels that are only read, and that need no slack after them. */
hr_status hr_pipeline_run_on_pixels(hr_pipeline *pipeline, const hr_move_list *list,
                                    const hr_pixels *pixels, hr_image *image, hr_error *error);
/* The same, for the moves that a recipe draws. It must have passed hr_recipe_check. */
hr_status hr_pipeline_run(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                          const hr_store *cache, const hr_place *place, hr_random *random,
                          hr_image *image, hr_error *error);
/* Decodes what the recipe needs and does nothing with it, for the benchmark's ceiling. */
hr_status hr_pipeline_decode(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                             const hr_place *place, hr_random *random, bool stock, hr_error *error);
void hr_pipeline_free(hr_pipeline *pipeline);

#endif

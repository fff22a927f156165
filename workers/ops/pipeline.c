#include "workers/ops/pipeline.h"

#include "datasets/cache.h"
#include "workers/step_times.h"

typedef struct run {
    hr_pipeline *pipeline;
    const hr_move_list *list;
    bool planned;
} run;

static hr_status plan(hr_geometry *geometry, const hr_move_list *list, const hr_header *header,
                      hr_error *error) {
    geometry->finish = list->finish;
    hr_status status = hr_geometry_begin(geometry, header, list->max_pixels, error);
    for (size_t index = 0; !status && index < list->count; index++) {
        const hr_move *move = &list->moves[index];
        status = hr_geometry_add(geometry, *move, move->width, move->height, error);
    }
    if (!status && list->add_more)
        status = list->add_more(list->context, geometry, error);
    if (!status)
        hr_geometry_propagate(geometry, header, list->reduce);
    return status;
}

static hr_status choose(void *context, const hr_header *header, hr_part *part, hr_error *error) {
    run *self = context;
    hr_geometry *geometry = &self->pipeline->geometry;
    hr_status status = self->planned ? HR_OK : plan(geometry, self->list, header, error);
    self->planned = true;
    self->pipeline->header = *header;
    *part = geometry->source;
    return status;
}

/* Leaves in the raster the part of the file that the moves need. */
static hr_status decode(hr_pipeline *pipeline, const hr_move_list *list, const hr_store *cache,
                        const hr_place *place, bool stock, hr_error *error) {
    hr_raster *raster = &pipeline->raster;
    run self = {pipeline, list, false};
    hr_decoding decoding = {.choose = choose,
                            .context = &self,
                            .scratch = &raster->images[0],
                            .spare = list->upright ? &raster->images[1] : NULL,
                            .stock = stock};
    hr_status status =
        hr_cache_decode(cache, place, &pipeline->file, &decoding, &raster->borrowed, error);
    raster->pixels = decoding.pixels;
    raster->current = 0;
    return status;
}

static bool compact(hr_raster *raster) {
    return hr_raster_place(raster, raster->pixels.width, raster->pixels.height, 0, 0, NULL);
}

static bool apply(const hr_move *move, hr_raster *raster) {
    const hr_operation *operation = &hr_operations[move->kind];
    if ((operation->in_place && raster->borrowed && !compact(raster)) ||
        !operation->apply(move, raster))
        return false;
    hr_pixels *made = &raster->pixels;
    const hr_region *wanted = &move->output;
    if (made->width != wanted->width || made->height != wanted->height) /* it has made the whole */
        *made = (hr_pixels){hr_row(made, wanted->top) + 3 * (size_t)wanted->left, made->stride,
                            wanted->width, wanted->height};
    hr_step_ended(operation->name);
    return true;
}

static bool apply_all(hr_geometry *geometry, hr_raster *raster) {
    for (size_t index = 0; index < geometry->count; index++) {
        const hr_move *move = &geometry->moves[index];
        if (move->kind == HR_MOVE_FLIP && index + 1 == geometry->count)
            geometry->finish.flip = !geometry->finish.flip;
        else if (!apply(move, raster))
            return false;
    }
    return raster->pixels.stride == (size_t)raster->pixels.width * 3 || compact(raster);
}

hr_status hr_pipeline_run_moves(hr_pipeline *pipeline, const hr_move_list *list,
                                const hr_store *cache, const hr_place *place, hr_image *image,
                                hr_error *error) {
    hr_status status = decode(pipeline, list, cache, place, false, error);
    if (status)
        return status;
    hr_step_ended("read and decode");
    if (!apply_all(&pipeline->geometry, &pipeline->raster))
        return hr_short_of_memory(error);
    *image = (hr_image){pipeline->raster.pixels, pipeline->geometry.finish};
    return HR_OK;
}

hr_status hr_pipeline_run_on_pixels(hr_pipeline *pipeline, const hr_move_list *list,
                                    const hr_pixels *pixels, hr_image *image, hr_error *error) {
    hr_geometry *geometry = &pipeline->geometry;
    pipeline->header = (hr_header){.width = pixels->width, .height = pixels->height};
    hr_status status = plan(geometry, list, &pipeline->header, error);
    if (status)
        return status;
    hr_region part = geometry->source.region;
    pipeline->raster.pixels = (hr_pixels){hr_row(pixels, part.top) + 3 * (size_t)part.left,
                                          pixels->stride, part.width, part.height};
    if (!compact(&pipeline->raster) || !apply_all(geometry, &pipeline->raster))
        return hr_short_of_memory(error);
    *image = (hr_image){pipeline->raster.pixels, geometry->finish};
    return HR_OK;
}

typedef struct drawing {
    const hr_image_recipe *recipe;
    hr_random *random;
} drawing;

static hr_status draw(void *context, hr_geometry *geometry, hr_error *error) {
    const drawing *self = context;
    return hr_recipe_draw(self->recipe, self->random, geometry, error);
}

static hr_move_list drawn_by(drawing *self) {
    return (hr_move_list){.add_more = draw,
                          .context = self,
                          .max_pixels = self->recipe->max_pixels,
                          .upright = self->recipe->upright,
                          .reduce = self->recipe->reduce};
}

hr_status hr_pipeline_run(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                          const hr_store *cache, const hr_place *place, hr_random *random,
                          hr_image *image, hr_error *error) {
    drawing self = {recipe, random};
    hr_move_list list = drawn_by(&self);
    return hr_pipeline_run_moves(pipeline, &list, cache, place, image, error);
}

hr_status hr_pipeline_decode(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                             const hr_place *place, hr_random *random, bool stock,
                             hr_error *error) {
    drawing self = {recipe, random};
    hr_move_list list = drawn_by(&self);
    list.upright = false;
    return decode(pipeline, &list, &(hr_store){0}, place, stock, error);
}

void hr_pipeline_free(hr_pipeline *pipeline) {
    hr_scratch_free(&pipeline->file);
    hr_raster_free(&pipeline->raster);
}

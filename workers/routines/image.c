#include "workers/routines/image.h"

hr_status hr_image_work_create(hr_routine **routine, const hr_routine_kind *kind,
                               const hr_image_recipe *recipe, hr_store_file store,
                               hr_error *error) {
    *routine = NULL;
    hr_status status = hr_recipe_check(recipe, error);
    if (!status)
        status = hr_routine_create(routine, kind, sizeof(hr_image_work), store, error);
    if (!status)
        ((hr_image_work *)*routine)->recipe = *recipe;
    return status;
}

hr_status hr_image_work_run(const hr_routine *routine, void *pipeline, const hr_input *input,
                            hr_draft *draft, hr_error *error) {
    hr_image image;
    hr_status status =
        hr_pipeline_run(pipeline, &((const hr_image_work *)routine)->recipe, &routine->store,
                        &input->place, input->random, &image, error);
    if (status)
        return status;
    const hr_pixels *pixels = &image.pixels;
    draft->fields++;
    hr_draft_add(
        draft,
        (hr_node){.kind = HR_KIND_IMAGE,
                  .count = (size_t)pixels->height * pixels->stride,
                  .array = {pixels->data, {HR_UNSIGNED, 8}, 3, {pixels->height, pixels->width, 3}},
                  .finish = image.finish});
    return HR_OK;
}

bool hr_image_routine_draw(const hr_routine *routine, const hr_header *header, hr_random *random,
                           hr_geometry *geometry) {
    if (routine->kind->run != hr_image_work_run)
        return false;
    const hr_image_recipe *recipe = &((const hr_image_work *)routine)->recipe;
    return !hr_geometry_begin(geometry, header, recipe->max_pixels, NULL) &&
           !hr_recipe_draw(recipe, random, geometry, NULL);
}

static hr_status only_decode(const hr_routine *routine, void *pipeline, const hr_input *input,
                             hr_draft *draft, hr_error *error) {
    (void)draft;
    const hr_image_work *self = (const hr_image_work *)routine;
    return hr_pipeline_decode(pipeline, &self->recipe, &input->place, input->random, self->stock,
                              error);
}

static void free_space(void *pipeline) {
    hr_pipeline_free(pipeline);
}

hr_status hr_image_routine(hr_routine **routine, const hr_image_recipe *recipe, hr_store_file store,
                           hr_error *error) {
    static const hr_routine_kind kind = {hr_image_work_run, sizeof(hr_pipeline), free_space, NULL};
    return hr_image_work_create(routine, &kind, recipe, store, error);
}

hr_status hr_decoding_routine(hr_routine **routine, const hr_image_recipe *recipe, bool stock,
                              hr_error *error) {
    static const hr_routine_kind kind = {only_decode, sizeof(hr_pipeline), free_space, NULL};
    hr_status status = hr_image_work_create(routine, &kind, recipe, (hr_store_file){0}, error);
    if (!status)
        ((hr_image_work *)*routine)->stock = stock;
    return status;
}

/* The source that runs an image recipe on a list of files. */
#include <fcntl.h>

#include "datasets/files.h"
#include "loader/source.h"
#include "workers/ops/pipeline.h"

typedef struct image_source {
    hr_source source;
    hr_files files;
    hr_image_recipe recipe;
} image_source;

typedef struct workspace {
    hr_scratch file;
    hr_pipeline pipeline;
} workspace;

static hr_status load(void **local, const hr_image_recipe *recipe, int directory, const char *path,
                      uint64_t seed, hr_node *node, unsigned *draws, hr_error *error) {
    if (!*local)
        *local = calloc(1, sizeof(workspace));
    workspace *space = *local;
    if (!space)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for an image pipeline");

    size_t size = 0;
    hr_image image;
    hr_error cause;
    hr_status status = hr_file_read(directory, path, &space->file, &size, &cause);
    if (!status)
        status =
            hr_pipeline_run(&space->pipeline, recipe, space->file.data, size, seed, &image, &cause);
    if (status)
        return HR_FAIL(error, status, "%s %s", path, cause.message);

    const hr_pixels *pixels = &image.pixels;
    *node =
        (hr_node){.kind = HR_KIND_IMAGE,
                  .count = (size_t)pixels->height * pixels->stride,
                  .array = {pixels->data, {HR_UNSIGNED, 8}, 3, {pixels->height, pixels->width, 3}},
                  .finish = image.finish};
    *draws = image.draws;
    return HR_OK;
}

hr_status hr_image_load(void **local, const hr_image_recipe *recipe, const char *path,
                        uint64_t seed, hr_node *node, unsigned *draws, hr_error *error) {
    return load(local, recipe, AT_FDCWD, path, seed, node, draws, error);
}

static hr_status make(const hr_source *source, void **local, int64_t key, uint64_t seed,
                      hr_leaves *leaves, hr_error *error) {
    const image_source *self = (const image_source *)source;
    size_t index = (size_t)key;
    if (index >= self->files.count)
        return HR_FAIL(error, HR_ERROR_DATA, "there are only %zu images", self->files.count);
    unsigned draws = 0;
    hr_status status =
        load(local, &self->recipe, self->files.directory, hr_files_path(&self->files, index), seed,
             &leaves->nodes[0], &draws, error);
    if (status)
        return status;
    leaves->nodes[1] = (hr_node){.kind = HR_KIND_INTEGER, .integer = self->files.labels[index]};
    leaves->count = 2;
    return HR_OK;
}

void hr_image_free_local(void *local) {
    workspace *space = local;
    if (!space)
        return;
    hr_scratch_free(&space->file);
    hr_pipeline_free(&space->pipeline);
    free(space);
}

static void destroy(hr_source *source) {
    hr_files_free(&((image_source *)source)->files);
    free(source);
}

hr_status hr_image_recipe_check(const hr_image_recipe *recipe, hr_error *error) {
    return hr_recipe_check(recipe, error);
}

hr_status hr_source_create_images(hr_source **source, const char *const *paths,
                                  const int64_t *labels, size_t count,
                                  const hr_image_recipe *recipe, hr_error *error) {
    *source = NULL;
    hr_status status = hr_recipe_check(recipe, error);
    if (status)
        return status;
    image_source *self = malloc(sizeof *self);
    if (!self)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a source");
    *self =
        (image_source){.source = {1, count, make, hr_image_free_local, destroy}, .recipe = *recipe};
    status = hr_files_init(&self->files, paths, labels, count, error);
    if (status)
        destroy(&self->source);
    else
        *source = &self->source;
    return status;
}

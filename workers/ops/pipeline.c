#include "workers/ops/pipeline.h"

#include <string.h>

typedef struct run {
    hr_pipeline *pipeline;
    const hr_image_recipe *recipe;
    uint64_t seed;
    hr_geometry geometry;
    hr_pixels pixels;
    size_t current; /* which of the pipeline's images holds them */
} run;

static hr_status choose(void *context, int width, int height, hr_region *region, hr_error *error) {
    run *self = context;
    hr_status status =
        hr_geometry_plan(&self->geometry, self->recipe, width, height, self->seed, error);
    *region = self->geometry.source;
    return status;
}

static hr_scratch *other_image(run *self) {
    self->current ^= 1;
    return &self->pipeline->images[self->current];
}

/* Copies the pixels onto a black image, with their corner at (left, top). */
static bool place(run *self, int width, int height, int left, int top) {
    hr_pixels from = self->pixels;
    size_t stride = (size_t)width * 3;
    uint8_t *data = hr_scratch_reserve(other_image(self), (size_t)height, stride);
    if (!data)
        return false;
    if (left || top || from.width != width || from.height != height)
        memset(data, 0, (size_t)height * stride);
    /* The pixels lie wholly inside, unless the crop shows nothing but padding. */
    if (left >= 0 && top >= 0 && left + from.width <= width && top + from.height <= height)
        for (size_t row = 0; row < (size_t)from.height; row++)
            memcpy(data + (row + (size_t)top) * stride + (size_t)left * 3,
                   from.data + row * from.stride, (size_t)from.width * 3);
    self->pixels = (hr_pixels){data, stride, width, height};
    return true;
}

/* Only what the crop shows was made, so there is nothing to do unless it pads. */
static bool crop(run *self, const hr_move *move) {
    int left = move->input.left - move->left - move->output.left;
    int top = move->input.top - move->top - move->output.top;
    if (!left && !top && move->input.width == move->output.width &&
        move->input.height == move->output.height)
        return true;
    return place(self, move->output.width, move->output.height, left, top);
}

static void flip(const hr_pixels *pixels) {
    for (size_t row = 0; row < (size_t)pixels->height; row++) {
        uint8_t *left = pixels->data + row * pixels->stride;
        for (uint8_t *right = left + 3 * (size_t)(pixels->width - 1); left < right;
             left += 3, right -= 3) {
            uint8_t pixel[3];
            memcpy(pixel, left, 3);
            memcpy(left, right, 3);
            memcpy(right, pixel, 3);
        }
    }
}

static bool resize(run *self, const hr_move *move) {
    hr_axis across;
    hr_axis down;
    hr_move_axes(move, &across, &down);
    hr_pixels from = self->pixels;
    return hr_resize(&self->pipeline->resizer, &from, &across, &down, move->columns_first,
                     other_image(self), &self->pixels);
}

static bool apply_moves(run *self, bool *flip_later) {
    for (size_t index = 0; index < self->geometry.count; index++) {
        const hr_move *move = &self->geometry.moves[index];
        if (move->kind == HR_MOVE_FLIP && index + 1 == self->geometry.count)
            *flip_later = true;
        else if (move->kind == HR_MOVE_FLIP)
            flip(&self->pixels);
        else if (!(move->kind == HR_MOVE_CROP ? crop(self, move) : resize(self, move)))
            return false;
    }
    return self->pixels.stride == (size_t)self->pixels.width * 3 ||
           place(self, self->pixels.width, self->pixels.height, 0, 0);
}

hr_status hr_pipeline_run(hr_pipeline *pipeline, const hr_image_recipe *recipe, const uint8_t *file,
                          size_t size, uint64_t seed, hr_image *image, hr_error *error) {
    run self = {.pipeline = pipeline, .recipe = recipe, .seed = seed};
    hr_decoding decoding = {.file = file,
                            .size = size,
                            .choose = choose,
                            .context = &self,
                            .scratch = &pipeline->images[0]};
    hr_status status = hr_decode(&decoding, error);
    if (status)
        return status;
    self.pixels = decoding.pixels;
    *image = (hr_image){0};
    if (!apply_moves(&self, &image->finish.flip))
        return HR_FAIL(error, HR_ERROR_MEMORY, "needs more memory than there is");
    image->pixels = self.pixels;
    memcpy(image->finish.mean, recipe->mean, sizeof recipe->mean);
    memcpy(image->finish.deviation, recipe->deviation, sizeof recipe->deviation);
    return HR_OK;
}

void hr_pipeline_free(hr_pipeline *pipeline) {
    hr_scratch_free(&pipeline->images[0]);
    hr_scratch_free(&pipeline->images[1]);
    hr_resizer_free(&pipeline->resizer);
}

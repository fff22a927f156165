#include "workers/ops/pipeline.h"

#include <string.h>

#include "datasets/cache.h"
#include "workers/step_times.h"

/* By hr_move_kind. */
static const char *const move_names[HR_MOVE_AFFINE + 1] = {"crop",
                                                           "resize",
                                                           "flip",
                                                           "flip",
                                                           "brightness",
                                                           "saturation",
                                                           "hue",
                                                           "posterize",
                                                           "solarize",
                                                           "contrast",
                                                           "autocontrast",
                                                           "equalize",
                                                           "sharpness",
                                                           "blur",
                                                           "resize",
                                                           "pad",
                                                           "rotate, shear or shift"};

typedef struct run {
    hr_pipeline *pipeline;
    const hr_image_recipe *recipe;
    hr_random *random;
    hr_geometry *geometry;
    bool planned;
    hr_pixels pixels;
    size_t current; /* which of the pipeline's images holds them */
    bool borrowed;  /* they are the cache's instead, and must not be changed */
} run;

static hr_status choose(void *context, const hr_header *header, hr_part *part, hr_error *error) {
    run *self = context;
    hr_status status =
        self->planned ? HR_OK
                      : hr_geometry_plan(self->geometry, self->recipe, header, self->random, error);
    self->planned = true;
    self->pipeline->header = *header;
    *part = self->geometry->source;
    return status;
}

static hr_scratch *other_image(run *self) {
    self->current ^= 1;
    self->borrowed = false;
    return &self->pipeline->images[self->current];
}

/* Copies the pixels onto an image of the colour `fill`, with their corner at (left, top). */
static bool place(run *self, int width, int height, int left, int top, const uint8_t *fill) {
    hr_pixels from = self->pixels;
    size_t stride = (size_t)width * 3;
    uint8_t *data = hr_scratch_reserve(other_image(self), (size_t)height, stride);
    if (!data)
        return false;
    if (fill) {
        for (size_t at = 0; at < stride; at += 3)
            memcpy(data + at, fill, 3);
        for (size_t row = 1; row < (size_t)height; row++)
            memcpy(data + row * stride, data, stride);
    }
    /* The pixels lie wholly inside, unless the crop shows nothing but padding. */
    if (left >= 0 && top >= 0 && left + from.width <= width && top + from.height <= height)
        for (size_t row = 0; row < (size_t)from.height; row++)
            memcpy(data + (row + (size_t)top) * stride + (size_t)left * 3,
                   from.data + row * from.stride, (size_t)from.width * 3);
    self->pixels = (hr_pixels){data, stride, width, height};
    return true;
}

static bool compact(run *self) {
    return place(self, self->pixels.width, self->pixels.height, 0, 0, NULL);
}

/* Only what the crop shows was made, so there is nothing to do unless it pads. */
static bool crop(run *self, const hr_move *move) {
    int left = move->input.left - move->left - move->output.left;
    int top = move->input.top - move->top - move->output.top;
    if (!left && !top && move->input.width == move->output.width &&
        move->input.height == move->output.height)
        return true;
    return place(self, move->output.width, move->output.height, left, top, move->fill);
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

static void flip_vertically(const hr_pixels *pixels) {
    for (int row = 0; row < pixels->height / 2; row++) {
        uint8_t *restrict upper = hr_row(pixels, row);
        uint8_t *restrict lower = hr_row(pixels, pixels->height - 1 - row);
        for (size_t at = 0; at < 3 * (size_t)pixels->width; at++) {
            uint8_t level = upper[at];
            upper[at] = lower[at];
            lower[at] = level;
        }
    }
}

static bool redraw(run *self, const hr_move *move) {
    hr_pixels from = self->pixels;
    hr_pixels *to = &self->pixels;
    *to = (hr_pixels){
        .stride = 3 * (size_t)move->width, .width = move->width, .height = move->height};
    to->data = hr_scratch_reserve(other_image(self), (size_t)to->height, to->stride);
    if (!to->data)
        return false;
    if (move->kind == HR_MOVE_SHARPNESS)
        hr_sharpen(move, &from, to);
    else if (move->kind == HR_MOVE_AFFINE)
        hr_affine(move, &from, to);
    else
        return (move->kind == HR_MOVE_BLUR ? hr_blur : hr_gather)(move, &from, to,
                                                                  &self->pipeline->resizer.between);
    return true;
}

static bool apply(run *self, const hr_move *move) {
    if (move->kind == HR_MOVE_CROP || move->kind == HR_MOVE_RESIZE)
        return move->kind == HR_MOVE_CROP ? crop(self, move) : resize(self, move);
    if (self->borrowed && move->kind < HR_MOVE_SHARPNESS && !compact(self))
        return false;
    if (move->kind == HR_MOVE_FLIP)
        flip(&self->pixels);
    else if (move->kind == HR_MOVE_VERTICAL_FLIP)
        flip_vertically(&self->pixels);
    else if (move->kind < HR_MOVE_SHARPNESS)
        hr_recolour(move, &self->pixels);
    else if (!redraw(self, move))
        return false;
    if (move->kind >= HR_MOVE_CONTRAST) { /* it has made the whole, and only a part is wanted */
        self->pixels.data = hr_row(&self->pixels, move->output.top) + 3 * (size_t)move->output.left;
        self->pixels.width = move->output.width;
        self->pixels.height = move->output.height;
    }
    return true;
}

static bool apply_moves(run *self) {
    for (size_t index = 0; index < self->geometry->count; index++) {
        const hr_move *move = &self->geometry->moves[index];
        if (move->kind == HR_MOVE_FLIP && index + 1 == self->geometry->count)
            self->geometry->finish.flip = true;
        else if (!apply(self, move))
            return false;
        else
            hr_step_ended(move_names[move->kind]);
    }
    return self->pixels.stride == (size_t)self->pixels.width * 3 || compact(self);
}

hr_status hr_pipeline_decode(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                             const hr_place *place, hr_random *random, bool stock,
                             hr_error *error) {
    run self = {pipeline, recipe, random, &pipeline->geometry, false, {0}, 0, false};
    hr_decoding decoding = {
        .choose = choose, .context = &self, .scratch = &pipeline->images[0], .stock = stock};
    return hr_cache_decode(&(hr_store){0}, place, &pipeline->file, &decoding, &self.borrowed,
                           error);
}

hr_status hr_pipeline_run(hr_pipeline *pipeline, const hr_image_recipe *recipe,
                          const hr_store *cache, const hr_place *place, hr_random *random,
                          hr_image *image, hr_error *error) {
    run self = {pipeline, recipe, random, &pipeline->geometry, false, {0}, 0, false};
    hr_decoding decoding = {.choose = choose,
                            .context = &self,
                            .scratch = &pipeline->images[0],
                            .spare = recipe->upright ? &pipeline->images[1] : NULL};
    hr_status status =
        hr_cache_decode(cache, place, &pipeline->file, &decoding, &self.borrowed, error);
    if (status)
        return status;
    hr_step_ended("read and decode");
    self.pixels = decoding.pixels;
    if (!apply_moves(&self))
        return hr_short_of_memory(error);
    *image = (hr_image){self.pixels, pipeline->geometry.finish};
    return HR_OK;
}

void hr_pipeline_free(hr_pipeline *pipeline) {
    hr_scratch_free(&pipeline->file);
    hr_scratch_free(&pipeline->images[0]);
    hr_scratch_free(&pipeline->images[1]);
    hr_resizer_free(&pipeline->resizer);
}

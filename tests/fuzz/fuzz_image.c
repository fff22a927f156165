/* The codecs' wrappers and the image steps. An input is four steps of four bytes, then a file. */
#include "datasets/jpeg_index.h"
#include "tests/fuzz/target.h"
#include "workers/ops/pipeline.h"

#define STEPS ((size_t)4)
#define STEP_BYTES 4

static hr_image_step read_step(const uint8_t *bytes) {
    hr_image_step step = {.kind = bytes[0] % 17,
                          .filter = bytes[0] / 16 % 3,
                          .v2 = bytes[0] / 128,
                          .height = bytes[1] % 80,
                          .width = bytes[2] % 80,
                          .shorter = bytes[1] % 80,
                          .longest = bytes[3] / 4 * 4,
                          .scale = {bytes[3] / 255.0, 1},
                          .ratio = {(bytes[2] + 1) / 128.0, 2},
                          .probability = 0.7,
                          .padding = {bytes[3] % 5, bytes[2] / 8, 0, bytes[1] / 4},
                          .pad_mode = bytes[3] % 4,
                          .pad_if_needed = bytes[2] % 2,
                          .count = bytes[1] % 6,
                          .magnitude = bytes[3],
                          .bins = bytes[2],
                          .choices = {bytes[2], 9, 1, 70, 33}};
    for (size_t index = 0; index < 4; index++) {
        step.jitter[index][0] = index < 3 ? bytes[1 + index] / 64.0 : -0.5;
        step.jitter[index][1] = index < 3 ? 3 : 0.5;
    }
    return step;
}

/* Steps that would make it invalid are left out. */
static hr_image_recipe read_recipe(const uint8_t *data) {
    hr_image_recipe recipe = {.deviation = {1, 1, 1},
                              .max_pixels = 1 << 17,
                              .passes = data[0] % 3,
                              .output = data[1] % 4,
                              .upright = data[2] % 2,
                              .reduce = data[3] % 2};
    for (const uint8_t *step = data; step < data + STEPS * STEP_BYTES; step += STEP_BYTES) {
        recipe.steps[recipe.step_count++] = read_step(step);
        recipe.step_count -= hr_recipe_check(&recipe, NULL) != HR_OK;
    }
    return recipe;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < STEPS * STEP_BYTES)
        return 0;
    hr_jpeg_index_open(-1, 64 << 20, 1);
    hr_image_recipe recipe = read_recipe(data);
    hr_pipeline pipeline = {0};
    hr_image image;
    hr_error error = {0};
    hr_random random;
    hr_random_seed(&random, data[1]);
    hr_place place = {.body = {data + STEPS * STEP_BYTES, size - STEPS * STEP_BYTES}};
    hr_status status =
        hr_pipeline_run(&pipeline, &recipe, &(hr_store){0}, &place, &random, &image, &error);
    insist(!status || error.message[0]);
    if (!status) {
        size_t pixels = (size_t)image.pixels.width * (size_t)image.pixels.height;
        insist(pixels && pixels <= recipe.max_pixels);
        hr_array shape = hr_output_shape(&image.finish, image.pixels.width, image.pixels.height);
        size_t bytes = 0;
        void *finished = hr_array_bytes(&shape, &bytes) ? malloc(bytes) : NULL;
        insist(finished && hr_finish_suits(&image.finish, image.pixels.width, image.pixels.height));
        hr_output_write(&image.pixels, &image.finish, finished);
        free(finished);
    }
    hr_pipeline_free(&pipeline);
    return 0;
}

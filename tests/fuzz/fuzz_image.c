/* The codecs' wrappers and the image steps. An input is four steps of four bytes, then a file. */
#include "tests/fuzz/target.h"
#include "workers/ops/pipeline.h"

#define STEPS ((size_t)4)
#define STEP_BYTES 4

static hr_image_recipe read_recipe(const uint8_t *data) {
    hr_image_recipe recipe = {.deviation = {1, 1, 1}, .max_pixels = 1 << 17, .passes = data[0] % 3};
    for (const uint8_t *step = data; step < data + STEPS * STEP_BYTES; step += STEP_BYTES) {
        if (step[0] % 8 > HR_STEP_CENTER_CROP)
            continue;
        recipe.steps[recipe.step_count++] = (hr_image_step){.kind = step[0] % 8,
                                                            .filter = step[0] / 8 % 2,
                                                            .height = step[1] % 80,
                                                            .width = step[2] % 80,
                                                            .shorter = step[1] % 80,
                                                            .longest = step[3],
                                                            .scale = {step[3] / 255.0, 1},
                                                            .ratio = {(step[2] + 1) / 128.0, 2},
                                                            .probability = 0.5};
    }
    return recipe;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < STEPS * STEP_BYTES)
        return 0;
    hr_image_recipe recipe = read_recipe(data);
    if (hr_recipe_check(&recipe, NULL))
        return 0;
    hr_pipeline pipeline = {0};
    hr_image image;
    hr_error error = {0};
    hr_status status = hr_pipeline_run(&pipeline, &recipe, data + STEPS * STEP_BYTES,
                                       size - STEPS * STEP_BYTES, data[1], &image, &error);
    insist(!status || error.message[0]);
    if (!status) {
        size_t pixels = (size_t)image.pixels.width * (size_t)image.pixels.height;
        insist(pixels && pixels <= recipe.max_pixels);
        float *finished = malloc(3 * pixels * sizeof *finished);
        insist(finished);
        hr_kernels_best()->finish(&image.pixels, &image.finish, finished);
        free(finished);
    }
    hr_pipeline_free(&pipeline);
    return 0;
}

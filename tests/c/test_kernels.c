/* Every vector kernel against its scalar version. Buffers have no more room than the contracts
 * promise, so that AddressSanitizer sees any access beyond them. It does without cmocka, so that a
 * bare cross-compiler can build it for NEON. */
#include <stdio.h>
#include <string.h>

#include "tests/c/random.h"
#include "workers/ops/resize.h"

#define ROUNDS 800
#define SKIPPED 77

static void insist(bool condition, const char *failure) {
    if (!condition) {
        (void)fprintf(stderr, "%s\n", failure);
        abort();
    }
}

static void *zeroed(size_t size) {
    void *memory = calloc(size, 1);
    insist(memory, "there is no memory");
    return memory;
}

static hr_pixels make_pixels(int width, int height, size_t spare, size_t slack) {
    size_t stride = (size_t)width * 3 + spare;
    return (hr_pixels){zeroed((size_t)height * stride + slack), stride, width, height};
}

static void fill(uint64_t *random, const hr_pixels *pixels) {
    size_t size = (size_t)pixels->height * pixels->stride;
    random_fill(random, pixels->data, size);
    /* Pure black and white make a cubic filter overshoot. */
    for (size_t index = random_below(random, 2) * size; index < size; index++)
        pixels->data[index] = pixels->data[index] & 1 ? 255 : 0;
}

static void compare_resize(uint64_t *random, bool across) {
    const hr_kernels *kernels[] = {&hr_kernels_scalar, hr_kernels_best()};
    hr_axis axis = {.from = random_between(random, 1, 300)};
    axis.to = random_between(random, 1, random_below(random, 2) ? 300 : 12);
    axis.first = random_between(random, 0, axis.to - 1);
    axis.count = random_between(random, 1, axis.to - axis.first);
    axis.filter = (hr_filter)random_below(random, 2);
    int first = 0;
    int inputs = 0;
    hr_axis_inputs(&axis, &first, &inputs);
    hr_scratch scratch = {0};
    hr_taps taps;
    insist(hr_axis_taps(&axis, &scratch, &taps), "there is no memory");

    int other = random_between(random, 1, 40);
    hr_pixels from = make_pixels(across ? inputs : other, across ? other : inputs,
                                 random_below(random, 5), HR_SCRATCH_SLACK);
    fill(random, &from);
    hr_pixels to[2];
    for (size_t variant = 0; variant < 2; variant++) {
        to[variant] =
            across ? make_pixels(axis.count, other, 4, 0) : make_pixels(other, axis.count, 0, 0);
        (across ? kernels[variant]->resize_across : kernels[variant]->resize_down)(&from, &taps,
                                                                                   &to[variant]);
    }
    for (size_t row = 0; row < (size_t)to->height; row++)
        insist(!memcmp(to[0].data + row * to->stride, to[1].data + row * to->stride,
                       (size_t)to->width * 3),
               across ? "resize_across differs" : "resize_down differs");
    free(from.data);
    free(to[0].data);
    free(to[1].data);
    hr_scratch_free(&scratch);
}

static void compare_finish(uint64_t *random) {
    int width = random_between(random, 1, 70);
    hr_pixels from = make_pixels(width, random_between(random, 1, 9), 0, 0);
    random_fill(random, from.data, (size_t)from.height * from.stride);
    hr_finish finish = {.flip = (uint8_t)random_below(random, 2),
                        .output = (uint8_t)random_below(random, HR_OUTPUT_HALVES + 1)};
    bool plain = !random_below(random, 3);
    for (size_t channel = 0; channel < 3; channel++) {
        finish.mean[channel] = plain ? 0 : (float)random_between(random, -999, 999) / 1000;
        finish.deviation[channel] = plain ? 1 : (float)random_between(random, 1, 999) / 1000;
    }
    size_t row = (size_t)width + random_below(random, 3);
    size_t plane = row * (size_t)from.height;
    size_t size = 3 * plane * hr_output_size(&finish);
    hr_canvas expected = random_below(random, 2) ? (hr_canvas){zeroed(size), plane, row, 1}
                                                 : (hr_canvas){zeroed(size), 1, 3 * row, 3};
    hr_canvas actual = expected;
    actual.data = zeroed(size);
    hr_kernels_scalar.finish(&from, &finish, &expected);
    hr_kernels_best()->finish(&from, &finish, &actual);
    insist(!memcmp(expected.data, actual.data, size), "finish differs");
    free(from.data);
    free(expected.data);
    free(actual.data);
}

int main(void) {
    if (!hr_kernels_vector())
        return SKIPPED;
    uint64_t random = 3;
    for (int round = 0; round < ROUNDS; round++) {
        compare_resize(&random, round % 2);
        compare_finish(&random);
    }
    return puts("The vector kernels agree with the scalar ones.") < 0;
}

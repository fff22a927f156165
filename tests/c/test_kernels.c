/* Every vector kernel against its scalar version. Buffers have no more room than the contracts
 * promise, so that AddressSanitizer sees any access beyond them. */
#include "tests/c/support.h"
#include "workers/ops/resize.h"

#define ROUNDS 400

static const hr_kernels *vector_kernels(void) {
    const hr_kernels *kernels = hr_kernels_avx2();
    if (!kernels)
        skip();
    return kernels;
}

static hr_pixels make_pixels(int width, int height, size_t spare, size_t slack) {
    size_t stride = (size_t)width * 3 + spare;
    return (hr_pixels){zeroed((size_t)height * stride + slack, 1), stride, width, height};
}

static void fill(uint64_t *random, const hr_pixels *pixels) {
    size_t size = (size_t)pixels->height * pixels->stride;
    random_fill(random, pixels->data, size);
    /* Pure black and white make a cubic filter overshoot. */
    for (size_t index = random_below(random, 2) * size; index < size; index++)
        pixels->data[index] = pixels->data[index] & 1 ? 255 : 0;
}

static void compare_resize(uint64_t *random, bool across) {
    const hr_kernels *kernels[] = {&hr_kernels_scalar, vector_kernels()};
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
    require(hr_axis_taps(&axis, &scratch, &taps));

    int other = random_between(random, 1, 40);
    hr_pixels from = make_pixels(across ? inputs : other, across ? other : inputs,
                                 random_below(random, 5), HR_SCRATCH_SLACK);
    fill(random, &from);
    hr_pixels to[2];
    for (size_t variant = 0; variant < 2; variant++) {
        require(kernels[variant]);
        to[variant] =
            across ? make_pixels(axis.count, other, 4, 0) : make_pixels(other, axis.count, 0, 0);
        (across ? kernels[variant]->resize_across : kernels[variant]->resize_down)(&from, &taps,
                                                                                   &to[variant]);
    }
    for (size_t row = 0; row < (size_t)to->height; row++)
        assert_memory_equal(to[0].data + row * to->stride, to[1].data + row * to->stride,
                            (size_t)to->width * 3);
    free(from.data);
    free(to[0].data);
    free(to[1].data);
    hr_scratch_free(&scratch);
}

static void resizes_agree(void **state) {
    (void)state;
    uint64_t random = 3;
    for (int round = 0; round < 2 * ROUNDS; round++)
        compare_resize(&random, round % 2);
}

static void finishes_agree(void **state) {
    (void)state;
    const hr_kernels *kernels = vector_kernels();
    require(kernels);
    uint64_t random = 4;
    for (int round = 0; round < ROUNDS; round++) {
        int width = random_between(&random, 1, 70);
        hr_pixels from = make_pixels(width, random_between(&random, 1, 9), 0, 0);
        size_t count = (size_t)from.height * from.stride;
        random_fill(&random, from.data, count);
        hr_finish finish = {.flip = round % 2 == 1};
        for (size_t channel = 0; channel < 3; channel++) {
            bool plain = round % 3 == 0;
            finish.mean[channel] = plain ? 0 : (float)random_between(&random, -999, 999) / 1000;
            finish.deviation[channel] = plain ? 1 : (float)random_between(&random, 1, 999) / 1000;
        }
        float *expected = zeroed(count, sizeof(float));
        float *actual = zeroed(count, sizeof(float));
        hr_kernels_scalar.finish(&from, &finish, expected);
        kernels->finish(&from, &finish, actual);
        assert_memory_equal(expected, actual, count * sizeof(float));
        free(from.data);
        free(expected);
        free(actual);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(resizes_agree),
                                       cmocka_unit_test(finishes_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

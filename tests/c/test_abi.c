/* What release 0.1 has fixed, by the rule in docs/library.md. A later release adds lines here and
 * changes none. The numbers are the same on x86-64 and arm64. */
#include "headrace/client.h"
#include "tests/c/support.h"

/* A field that is added, even in padding, leaves the positional initialiser one short. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
#define STRUCT(name, size, ...) assert_int_equal(sizeof((name){__VA_ARGS__}), size)

#define FIELD(name, field, offset, type)                                                           \
    require(offsetof(name, field) == (offset) &&                                                   \
            __builtin_types_compatible_p(__typeof__((name){0}.field), type))

#define COUNTING_FROM(first, ...)                                                                  \
    count_from(first, (int[]){__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__})))

static void count_from(size_t first, const int *values, size_t count) {
    for (size_t index = 0; index < count; index++)
        assert_int_equal(values[index], first + index);
}

static void structs_keep_their_layout(void **state) {
    (void)state;
    STRUCT(hr_dtype, 2, 0, 0);
    FIELD(hr_dtype, number, 0, uint8_t);
    FIELD(hr_dtype, bits, 1, uint8_t);

    STRUCT(hr_array, 80, 0, {0}, 0, {0});
    FIELD(hr_array, data, 0, void *);
    FIELD(hr_array, dtype, 8, hr_dtype);
    FIELD(hr_array, dimensions, 12, int);
    FIELD(hr_array, shape, 16, int64_t[8]);

    STRUCT(hr_collation, 8, 0, 0, 0);
    FIELD(hr_collation, kind, 0, hr_collation_kind);
    FIELD(hr_collation, multiple, 4, uint16_t);
    FIELD(hr_collation, channels_last, 6, bool);

    STRUCT(hr_error, 1028, 0, {0});
    FIELD(hr_error, status, 0, hr_status);
    FIELD(hr_error, message, 4, char[1024]);

    STRUCT(hr_image_step, 280, 0, 0, 0, 0, 0, 0, {0}, {0}, 0, 0, {0}, 0, 0, {0}, 0, 0, 0, {{0}},
           {0}, 0, {0});
    FIELD(hr_image_step, kind, 0, hr_step_kind);
    FIELD(hr_image_step, filter, 4, hr_filter);
    FIELD(hr_image_step, height, 8, int);
    FIELD(hr_image_step, width, 12, int);
    FIELD(hr_image_step, shorter, 16, int);
    FIELD(hr_image_step, longest, 20, int);
    FIELD(hr_image_step, scale, 24, double[2]);
    FIELD(hr_image_step, ratio, 40, double[2]);
    FIELD(hr_image_step, probability, 56, double);
    FIELD(hr_image_step, v2, 64, bool);
    FIELD(hr_image_step, padding, 68, int[4]);
    FIELD(hr_image_step, pad_mode, 84, hr_pad_mode);
    FIELD(hr_image_step, pad_if_needed, 88, bool);
    FIELD(hr_image_step, fill, 89, uint8_t[3]);
    FIELD(hr_image_step, count, 92, int);
    FIELD(hr_image_step, magnitude, 96, int);
    FIELD(hr_image_step, bins, 100, int);
    FIELD(hr_image_step, jitter, 104, double[4][2]);
    FIELD(hr_image_step, value, 168, float[3]);
    FIELD(hr_image_step, rows_first, 180, bool);
    FIELD(hr_image_step, choices, 184, int[24]);

    STRUCT(hr_image_recipe, 4536, {{0}}, 0, {0}, {0}, 0, 0, 0, 0, 0);
    FIELD(hr_image_recipe, steps, 0, hr_image_step[16]);
    FIELD(hr_image_recipe, step_count, 4480, size_t);
    FIELD(hr_image_recipe, mean, 4488, float[3]);
    FIELD(hr_image_recipe, deviation, 4500, float[3]);
    FIELD(hr_image_recipe, max_pixels, 4512, uint64_t);
    FIELD(hr_image_recipe, passes, 4520, hr_passes);
    FIELD(hr_image_recipe, output, 4524, hr_image_output);
    FIELD(hr_image_recipe, upright, 4528, bool);
    FIELD(hr_image_recipe, reduce, 4529, bool);

    STRUCT(hr_sample, 648, {{0}}, 0);
    FIELD(hr_sample, fields, 0, hr_array[8]);
    FIELD(hr_sample, field_count, 640, size_t);

    STRUCT(hr_callbacks, 32, NULL, NULL, NULL, 0);
    FIELD(hr_callbacks, make, 0,
          hr_status(*)(void *, void **, int64_t, uint64_t, hr_sample *, hr_error *));
    FIELD(hr_callbacks, free_local, 8, void (*)(void *));
    FIELD(hr_callbacks, free_context, 16, void (*)(void *));
    FIELD(hr_callbacks, context, 24, void *);

    STRUCT(hr_settings, 72, 0, 0, 0, 0, 0, 0, 0, 0, {0});
    FIELD(hr_settings, order, 0, hr_order);
    FIELD(hr_settings, workers, 8, size_t);
    FIELD(hr_settings, max_delay, 16, uint64_t);
    FIELD(hr_settings, memory_budget, 24, uint64_t);
    FIELD(hr_settings, window, 32, size_t);
    FIELD(hr_settings, deepen, 40, bool);
    FIELD(hr_settings, seed, 48, uint64_t);
    FIELD(hr_settings, rank, 56, uint64_t);
    FIELD(hr_settings, collation, 64, hr_collation);

    STRUCT(hr_slow_sample, 16, 0, 0);
    FIELD(hr_slow_sample, key, 0, int64_t);
    FIELD(hr_slow_sample, seconds, 8, double);

    STRUCT(hr_stats, 344, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {{0}},
           0);
    FIELD(hr_stats, epochs, 0, uint64_t);
    FIELD(hr_stats, batches, 8, uint64_t);
    FIELD(hr_stats, samples, 16, uint64_t);
    FIELD(hr_stats, native_samples, 24, uint64_t);
    FIELD(hr_stats, moved_samples, 32, uint64_t);
    FIELD(hr_stats, longest_delay, 40, uint64_t);
    FIELD(hr_stats, peak_bytes, 48, uint64_t);
    FIELD(hr_stats, replaced_workers, 56, uint64_t);
    FIELD(hr_stats, total_shift, 64, uint64_t);
    FIELD(hr_stats, slow_samples, 72, uint64_t);
    FIELD(hr_stats, slow_delay, 80, int64_t);
    FIELD(hr_stats, elapsed, 88, double);
    FIELD(hr_stats, waited, 96, double);
    FIELD(hr_stats, waited_for_first, 104, double);
    FIELD(hr_stats, sample_seconds, 112, double);
    FIELD(hr_stats, sample_cpu_seconds, 120, double);
    FIELD(hr_stats, collate_seconds, 128, double);
    FIELD(hr_stats, stolen_seconds, 136, double);
    FIELD(hr_stats, mean, 144, double);
    FIELD(hr_stats, median, 152, double);
    FIELD(hr_stats, p90, 160, double);
    FIELD(hr_stats, p99, 168, double);
    FIELD(hr_stats, slowest, 176, hr_slow_sample[10]);
    FIELD(hr_stats, slowest_count, 336, size_t);

    STRUCT(hr_client_settings, 80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    FIELD(hr_client_settings, dataset, 0, const char *);
    FIELD(hr_client_settings, name, 8, const char *);
    FIELD(hr_client_settings, token, 16, const char *);
    FIELD(hr_client_settings, token_file, 24, const char *);
    FIELD(hr_client_settings, ca_file, 32, const char *);
    FIELD(hr_client_settings, batch_size, 40, size_t);
    FIELD(hr_client_settings, drop_last, 48, int);
    FIELD(hr_client_settings, rank, 56, uint64_t);
    FIELD(hr_client_settings, world_size, 64, uint64_t);
    FIELD(hr_client_settings, timeout, 72, double);
}

static void enums_keep_their_values(void **state) {
    (void)state;
    COUNTING_FROM(0, HR_SIGNED, HR_UNSIGNED, HR_FLOAT);
    COUNTING_FROM(4, HR_BFLOAT, HR_COMPLEX, HR_BOOL);
    COUNTING_FROM(0, HR_COLLATE_STACKED, HR_COLLATE_PADDED, HR_COLLATE_LISTED);
    COUNTING_FROM(0, HR_OK, HR_AGAIN, HR_END, HR_ERROR_ARGUMENT, HR_ERROR_MEMORY, HR_ERROR_SYSTEM,
                  HR_ERROR_DATA, HR_ERROR_WORKER, HR_ERROR_LIMIT, HR_ERROR_DEVICE,
                  HR_ERROR_CONNECTION, HR_ERROR_DENIED);
    COUNTING_FROM(0, HR_ORDER_STRICT, HR_ORDER_BATCHES, HR_ORDER_SAMPLES);
    COUNTING_FROM(0, HR_STEP_RANDOM_RESIZED_CROP, HR_STEP_RANDOM_FLIP, HR_STEP_RESIZE,
                  HR_STEP_RESIZE_SHORTER, HR_STEP_CENTER_CROP, HR_STEP_RANDOM_VERTICAL_FLIP,
                  HR_STEP_PAD, HR_STEP_RANDOM_CROP, HR_STEP_COLOR_JITTER, HR_STEP_GRAYSCALE,
                  HR_STEP_RANDOM_GRAYSCALE, HR_STEP_GAUSSIAN_BLUR, HR_STEP_RAND_AUGMENT,
                  HR_STEP_TRIVIAL_AUGMENT_WIDE, HR_STEP_RANDOM_APPLY, HR_STEP_RANDOM_ERASING,
                  HR_STEP_RANDOM_SHORTER);
    COUNTING_FROM(0, HR_FILTER_BILINEAR, HR_FILTER_BICUBIC, HR_FILTER_NEAREST);
    COUNTING_FROM(0, HR_PAD_CONSTANT, HR_PAD_EDGE, HR_PAD_REFLECT, HR_PAD_SYMMETRIC);
    COUNTING_FROM(0, HR_PASSES_PILLOW_13, HR_PASSES_PILLOW_12_2, HR_PASSES_ROWS_FIRST);
    COUNTING_FROM(0, HR_OUTPUT_FLOATS, HR_OUTPUT_BYTES, HR_OUTPUT_PIXELS, HR_OUTPUT_HALVES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(structs_keep_their_layout),
        cmocka_unit_test(enums_keep_their_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The choice of a JPEG method, with a libjpeg that has been made to misbehave. */
#include "datasets/huffman.h"
#include "datasets/jpeg.h"
#include "tests/c/support.h"

static bool skips_wrongly, has_other_blocks;

JDIMENSION __real_jpeg_skip_scanlines(j_decompress_ptr jpeg, JDIMENSION count);
JDIMENSION __wrap_jpeg_skip_scanlines(j_decompress_ptr jpeg, JDIMENSION count);
JDIMENSION __wrap_jpeg_skip_scanlines(j_decompress_ptr jpeg, JDIMENSION count) {
    JDIMENSION lost = skips_wrongly && count > 20;
    return __real_jpeg_skip_scanlines(jpeg, count - lost) + lost;
}

void __real_hr_huffman_take_over(j_decompress_ptr jpeg, hr_bytes file, size_t left, size_t right);
void __wrap_hr_huffman_take_over(j_decompress_ptr jpeg, hr_bytes file, size_t left, size_t right);
void __wrap_hr_huffman_take_over(j_decompress_ptr jpeg, hr_bytes file, size_t left, size_t right) {
    __real_hr_huffman_take_over(jpeg, file, has_other_blocks ? right - 1 : left, right);
}

static void a_sound_library_gets_the_fastest_method(void **state) {
    (void)state;
    assert_int_equal(hr_jpeg_try_methods(), HR_JPEG_OWN_HUFFMAN);
    assert_int_equal(hr_jpeg_best_method(), HR_JPEG_OWN_HUFFMAN);
}

static void a_huffman_stage_that_does_not_fit_is_left_out(void **state) {
    (void)state;
    has_other_blocks = true;
    assert_int_equal(hr_jpeg_try_methods(), HR_JPEG_CROPPED);
}

static void a_library_that_skips_wrongly_decodes_every_row(void **state) {
    (void)state;
    skips_wrongly = true;
    assert_int_equal(hr_jpeg_try_methods(), HR_JPEG_PLAIN);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_library_gets_the_fastest_method),
        cmocka_unit_test(a_huffman_stage_that_does_not_fit_is_left_out),
        cmocka_unit_test(a_library_that_skips_wrongly_decodes_every_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

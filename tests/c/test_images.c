/* The codecs and the image pipeline. Agreement with Pillow is tested from Python; here a part must
 * equal the same part of the whole, and no file may upset the sanitizers. */
#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <png.h>
#include <stdio.h>

#include <jpeglib.h>

#include "datasets/jpeg_index.h"
#include "headrace/headrace.h"
#include "tests/c/support.h"
#include "workers/ops/pipeline.h"

#define WIDTH 83
#define HEIGHT 61
#define FORMS 16

typedef struct file {
    uint8_t *data;
    size_t size;
} file;

static file forms[FORMS];

static file make_png(const uint8_t *pixels) {
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = WIDTH, .height = HEIGHT, .format = PNG_FORMAT_RGB};
    file made = {zeroed(PNG_IMAGE_PNG_SIZE_MAX(image), 1), PNG_IMAGE_PNG_SIZE_MAX(image)};
    require(png_image_write_to_memory(&image, made.data, &made.size, 0, pixels, 0, NULL));
    return made;
}

/* JPEGs in the usual samplings, baseline and progressive, some with restarts; and one PNG. */
static file make_file(int form) {
    static uint8_t pixels[HEIGHT][WIDTH * 3];
    uint64_t random = (uint64_t)form;
    random_fill(&random, (uint8_t *)pixels, sizeof pixels);
    if (form == FORMS - 1)
        return make_png((uint8_t *)pixels);
    const int samplings[][2] = {{1, 1}, {2, 1}, {2, 2}, {1, 2}, {4, 1}, {4, 2}, {1, 1}};
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    uint8_t *data = NULL;
    unsigned long size = 0;
    jpeg_mem_dest(&jpeg, &data, &size);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100 - 6 * form, TRUE);
    jpeg.comp_info[0].h_samp_factor = samplings[form % 7][0];
    jpeg.comp_info[0].v_samp_factor = samplings[form % 7][1];
    if (form % 7 == 6)
        jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE);
    if (form / 7 == 1)
        jpeg_simple_progression(&jpeg);
    jpeg.restart_interval = form % 4 == 2 ? 3 : form == 3 ? 1 : form == 5 ? 500 : 0;
    jpeg.optimize_coding = form % 2;
    jpeg_start_compress(&jpeg, TRUE);
    for (size_t row = 0; row < HEIGHT; row++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){pixels[row]}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (file){data, size};
}

/* An empty region stands for the whole image. */
static hr_status choose(void *context, const hr_header *header, hr_part *part, hr_error *error) {
    *part = (hr_part){.region = *(hr_region *)context};
    if (!part->region.width)
        part->region = (hr_region){0, 0, header->width, header->height};
    return (int64_t)header->width * header->height <= 1 << 24
               ? HR_OK
               : HR_FAIL(error, HR_ERROR_DATA, "too large");
}

/* The whole is libjpeg's own work, and so the reference for datasets/huffman.c too. */
static hr_status decode(file from, hr_region region, hr_scratch *scratch, hr_pixels *pixels) {
    hr_decoding decoding = {.file = {from.data, from.size},
                            .choose = choose,
                            .context = &region,
                            .scratch = scratch,
                            .stock = !region.width};
    hr_status status = hr_decode(&decoding, NULL);
    *pixels = decoding.pixels;
    return status;
}

static void compare_crops(file from, const hr_pixels *whole, int crops, uint64_t *random) {
    hr_scratch scratch = {0};
    for (; crops; crops--) {
        hr_region region = {.left = random_between(random, 0, whole->width - 1),
                            .top = random_between(random, 0, whole->height - 1)};
        int room = whole->width - region.left;
        region.width = random_between(random, 1, crops % 3 || room < 3 ? room : 3);
        region.height = random_between(random, 1, whole->height - region.top);
        hr_pixels part;
        require(decode(from, region, &scratch, &part) == HR_OK);
        const uint8_t *corner =
            whole->data + (size_t)region.top * whole->stride + (size_t)region.left * 3;
        for (size_t row = 0; row < (size_t)region.height; row++)
            require(!memcmp(part.data + row * part.stride, corner + row * whole->stride,
                            (size_t)region.width * 3));
    }
    hr_scratch_free(&scratch);
}

static void a_crop_equals_that_part_of_the_whole(void **state) {
    (void)state;
    uint64_t random = 7;
    hr_scratch scratch = {0};
    for (int form = 0; form < FORMS; form++) {
        file made = make_file(form);
        hr_pixels whole;
        require(decode(made, (hr_region){0}, &scratch, &whole) == HR_OK);
        compare_crops(made, &whole, 300, &random);
        free(made.data);
    }
    hr_scratch_free(&scratch);
}

static void *crop_each_form(void *seed) {
    hr_scratch scratch = {0};
    for (int form = 0; form < FORMS; form++) {
        hr_pixels whole;
        require(decode(forms[form], (hr_region){0}, &scratch, &whole) == HR_OK);
        compare_crops(forms[form], &whole, 100, seed);
    }
    hr_scratch_free(&scratch);
    return NULL;
}

/* From here on, every test has an index. */
static void so_it_does_while_threads_fill_the_index(void **state) {
    (void)state;
    for (int form = 0; form < FORMS; form++)
        forms[form] = make_file(form);
    hr_jpeg_index_open(-1, 8 << 20, 1);
    pthread_t threads[3];
    uint64_t seeds[] = {1, 2, 3};
    for (size_t index = 0; index < COUNT_OF(threads); index++)
        require(!pthread_create(&threads[index], NULL, crop_each_form, &seeds[index]));
    for (size_t index = 0; index < COUNT_OF(threads); index++)
        require(!pthread_join(threads[index], NULL));
    hr_marks *marks = hr_jpeg_index_marks((hr_bytes){forms[0].data, forms[0].size}, SIZE_MAX);
    require(marks && marks->count > 10);
    assert_int_not_equal(marks->at[marks->count / 2], 0);

    /* A crop below a mark does begin there: with another level, it comes out otherwise. */
    hr_scratch scratch[2] = {0};
    hr_pixels pixels[2];
    for (size_t turn = 0; turn < 2; turn++) {
        require(!decode(forms[0], (hr_region){0, 50, 8, 1}, &scratch[turn], &pixels[turn]));
        for (size_t index = 0; index < marks->count; index++)
            marks->at[index] ^= marks->at[index] ? 64 : 0;
    }
    assert_memory_not_equal(pixels[0].data, pixels[1].data, 24);
    hr_scratch_free(&scratch[0]);
    hr_scratch_free(&scratch[1]);
    for (int form = 0; form < FORMS; form++)
        free(forms[form].data);
}

/* It must come last. */
static void the_index_suits_fourteen_million_files_and_may_fill_up(void **state) {
    (void)state;
    hr_jpeg_index_open(-1, 0, 14000000);
    static uint64_t content[1024];
    const hr_marks *marks = hr_jpeg_index_marks((hr_bytes){(uint8_t *)content, 8192}, 3000);
    require(marks);
    size_t bytes = HR_STORE_OVERHEAD + sizeof *marks + marks->count * sizeof marks->at[0];
    assert_true(marks->count >= 3 && bytes * 14000000 < HR_LARGEST_JPEG_INDEX * 99 / 100);
    while (hr_jpeg_index_marks((hr_bytes){(uint8_t *)content, 4096}, 3000))
        content[0]++;
    a_crop_equals_that_part_of_the_whole(NULL);
}

static void so_does_a_crop_of_a_real_file(void **state) {
    (void)state;
    const char *root = getenv("HEADRACE_DATA");
    char pattern[1024];
    glob_t found;
    if (!root ||
        snprintf(pattern, sizeof pattern, "%s/[jp][pn][eg][gs]*/*.[jpm][pn][go]", root) < 0 ||
        glob(pattern, 0, NULL, &found)) {
        print_message("HEADRACE_DATA does not name a folder with jpeg-forms and pngsuite\n");
        skip();
        return;
    }
    hr_scratch scratch[2] = {0};
    uint64_t random = 8;
    size_t decoded = 0;
    for (size_t index = 0; index < found.gl_pathc; index++) {
        hr_place place = {found.gl_pathv[index], AT_FDCWD, .size = HR_WHOLE_FILE};
        hr_bytes bytes;
        require(hr_place_read(&place, &scratch[0], &bytes, NULL) == HR_OK);
        file real = {scratch[0].data, bytes.size};
        hr_pixels whole;
        if (decode(real, (hr_region){0}, &scratch[1], &whole) == HR_OK) {
            compare_crops(real, &whole, 4, &random);
            decoded++;
        }
    }
    assert_true(decoded > found.gl_pathc * 8 / 10);
    hr_scratch_free(&scratch[0]);
    hr_scratch_free(&scratch[1]);
    globfree(&found);
}

static void a_truncated_file_fails_wherever_the_crop_falls(void **state) {
    (void)state;
    hr_scratch scratch = {0};
    for (int form = 0; form < FORMS; form++) {
        file made = make_file(form);
        for (size_t size = 0; size < made.size; size += size + 40 < made.size ? 37 : 1) {
            file cut = {zeroed(size, 1), size};
            memcpy(cut.data, made.data, size);
            hr_pixels pixels;
            hr_status status = decode(cut, (hr_region){0, 0, 2, 2}, &scratch, &pixels);
            assert_true(status == HR_ERROR_DATA || status == HR_ERROR_DAMAGED);
            free(cut.data);
        }
        free(made.data);
    }
    hr_scratch_free(&scratch);
}

static void damage_that_is_accepted_gives_libjpegs_pixels(void **state) {
    (void)state;
    uint64_t random = 10;
    hr_scratch scratch[2] = {0};
    size_t accepted = 0;
    for (int round = 0; round < 700; round++) {
        file made = make_file(round % 7);
        size_t place = round % 3 ? 600 + random_below(&random, made.size - 600)
                                 : 190 + random_below(&random, 400);
        random_fill(&random, made.data + place, 1);
        hr_pixels ours;
        hr_pixels theirs;
        if (!decode(made, (hr_region){0, 0, WIDTH, HEIGHT}, &scratch[0], &ours) &&
            !decode(made, (hr_region){0}, &scratch[1], &theirs)) {
            assert_memory_equal(ours.data, theirs.data, (size_t)3 * WIDTH * HEIGHT);
            accepted++;
        }
        free(made.data);
    }
    assert_true(accepted > 140);
    hr_scratch_free(&scratch[0]);
    hr_scratch_free(&scratch[1]);
}

static hr_image_recipe random_recipe(uint64_t *random) {
    hr_image_recipe recipe = {
        .step_count = random_below(random, 5), .deviation = {1, 1, 1}, .max_pixels = 1 << 20};
    recipe.reduce = random_below(random, 2);
    recipe.passes = (hr_passes)random_below(random, 3);
    for (size_t index = 0; index < recipe.step_count; index++) {
        hr_image_step *step = &recipe.steps[index];
        *step = (hr_image_step){.scale = {0.001, 1}, .ratio = {0.2, 5}, .probability = 0.5};
        step->kind = (hr_step_kind)random_below(random, 5);
        step->filter = (hr_filter)random_below(random, 2);
        step->height = random_between(random, 1, 120);
        step->width = step->shorter = random_between(random, 1, 120);
    }
    return recipe;
}

static void any_recipe_on_any_damage_gives_an_image_or_an_error(void **state) {
    (void)state;
    uint64_t random = 9;
    hr_pipeline pipeline = {0};
    size_t outcomes[2] = {0};
    for (int round = 0; round < 1000; round++) {
        file made = make_file(round % FORMS);
        for (uint64_t flips = random_below(&random, 3); flips; flips--)
            random_fill(&random, made.data + random_below(&random, round % 3 ? made.size : 400), 1);
        hr_image_recipe recipe = random_recipe(&random);
        assert_int_equal(hr_recipe_check(&recipe, NULL), HR_OK);
        hr_image image;
        hr_random draws;
        hr_random_seed(&draws, random);
        hr_status status =
            hr_pipeline_run(&pipeline, &recipe, &(hr_store){0},
                            &(hr_place){.body = {made.data, made.size}}, &draws, &image, NULL);
        assert_true(status == HR_ERROR_DATA || status == HR_ERROR_DAMAGED ||
                    (status == HR_OK && image.pixels.stride == (size_t)image.pixels.width * 3));
        outcomes[status == HR_OK]++;
        free(made.data);
        if (round % 5 == 0)
            hr_pipeline_free(&pipeline);
    }
    assert_true(outcomes[0] > 50 && outcomes[1] > 300);
    hr_pipeline_free(&pipeline);
}

static hr_status run_moves(hr_pipeline *pipeline, file from, const hr_move *moves, size_t count,
                           hr_image *image) {
    hr_move_list list = {
        .moves = moves, .count = count, .finish.output = HR_OUTPUT_PIXELS, .max_pixels = 1 << 20};
    return hr_pipeline_run_moves(pipeline, &list, &(hr_store){0},
                                 &(hr_place){.body = {from.data, from.size}}, image, NULL);
}

static void moves_without_a_recipe_give_the_recipes_pixels(void **state) {
    (void)state;
    const hr_move moves[] = {
        {HR_MOVE_CROP, .left = 12, .top = 10, .width = 59, .height = 41},
        {.kind = HR_MOVE_VERTICAL_FLIP},
        {HR_MOVE_RESIZE, HR_FILTER_BICUBIC, .width = 40, .height = 30},
        {HR_MOVE_SATURATION, .amount = 0.5},
        {HR_MOVE_PAD, .pad_mode = HR_PAD_REFLECT, .left = -1, .top = -2, .width = 44, .height = 36},
        {HR_MOVE_BLUR, .left = 1, .top = 2, .amount = 1.5},
        {HR_MOVE_CROP, .left = 2, .top = 3, .width = 40, .height = 30},
        {.kind = HR_MOVE_FLIP}};
    const hr_image_recipe recipe = {
        {{HR_STEP_CENTER_CROP, .width = 59, .height = 41},
         {HR_STEP_RANDOM_VERTICAL_FLIP, .probability = 1},
         {HR_STEP_RESIZE, HR_FILTER_BICUBIC, .width = 40, .height = 30},
         {HR_STEP_COLOR_JITTER, .jitter = {{1, 0}, {1, 0}, {0.5, 0.5}, {1, 0}}},
         {HR_STEP_PAD, .pad_mode = HR_PAD_REFLECT, .padding = {1, 2, 3, 4}},
         {HR_STEP_GAUSSIAN_BLUR, .width = 3, .height = 5, .scale = {1.5, 1.5}},
         {HR_STEP_CENTER_CROP, .width = 40, .height = 30},
         {HR_STEP_RANDOM_FLIP, .probability = 1}},
        .step_count = COUNT_OF(moves),
        .max_pixels = 1 << 20,
        .passes = HR_PASSES_ROWS_FIRST,
        .output = HR_OUTPUT_PIXELS};
    require(!hr_recipe_check(&recipe, NULL));
    hr_pipeline pipeline = {0};
    for (int form = 0; form < FORMS; form++) {
        file made = make_file(form);
        uint8_t listed[30][40][3];
        uint8_t drawn[30][40][3];
        hr_image image;
        require(!run_moves(&pipeline, made, moves, COUNT_OF(moves), &image));
        require(image.pixels.width == 40 && image.pixels.height == 30);
        hr_output_write(&image.pixels, &image.finish, listed);
        assert_memory_equal(&pipeline.geometry.source.region, &((hr_region){12, 10, 59, 41}),
                            sizeof(hr_region));
        hr_random draws;
        hr_random_seed(&draws, (uint64_t)form);
        require(!hr_pipeline_run(&pipeline, &recipe, &(hr_store){0},
                                 &(hr_place){.body = {made.data, made.size}}, &draws, &image,
                                 NULL));
        hr_output_write(&image.pixels, &image.finish, drawn);
        assert_memory_equal(listed, drawn, sizeof drawn);
        free(made.data);
    }
    hr_pipeline_free(&pipeline);
}

static void moves_that_do_not_suit_the_file_are_refused(void **state) {
    (void)state;
    const hr_move unsuitable[] = {{HR_MOVE_BLUR, .top = HEIGHT, .amount = 1},
                                  {HR_MOVE_CROP, .width = 0, .height = 5},
                                  {HR_MOVE_RESIZE, .width = 2000, .height = 2000}};
    hr_move flips[HR_MAX_MOVES + 1];
    for (size_t index = 0; index < COUNT_OF(flips); index++)
        flips[index] = (hr_move){.kind = HR_MOVE_FLIP};
    hr_pipeline pipeline = {0};
    hr_image image;
    file made = make_file(0);
    for (size_t index = 0; index < COUNT_OF(unsuitable); index++)
        assert_int_equal(run_moves(&pipeline, made, &unsuitable[index], 1, &image), HR_ERROR_DATA);
    assert_int_equal(run_moves(&pipeline, made, flips, COUNT_OF(flips), &image), HR_ERROR_ARGUMENT);
    assert_int_equal(run_moves(&pipeline, made, flips, HR_MAX_MOVES, &image), HR_OK);
    free(made.data);
    hr_pipeline_free(&pipeline);
}

/* Small sides, so that the sanitizers see every edge. */
static void moves_give_the_same_on_pixels_as_on_their_file(void **state) {
    (void)state;
    static const hr_move_kind kinds[] = {HR_MOVE_BOX_BLUR,  HR_MOVE_AFFINE,   HR_MOVE_HUE,
                                         HR_MOVE_SHARPNESS, HR_MOVE_CONTRAST, HR_MOVE_RESIZE};
    hr_pipeline *pipelines = zeroed(3, sizeof *pipelines);
    file made = make_file(0);
    hr_image whole;
    uint64_t random = 5;
    assert_int_equal(run_moves(&pipelines[0], made, NULL, 0, &whole), HR_OK);
    for (int round = 0; round < 200; round++) {
        hr_move moves[] = {{HR_MOVE_CROP, .left = 3, .top = 2,
                            .width = 1 + (int)random_below(&random, 40),
                            .height = 1 + (int)random_below(&random, 9)},
                           {kinds[random_below(&random, COUNT_OF(kinds))],
                            round % 2 ? HR_FILTER_BICUBIC : HR_FILTER_BILINEAR, .width = 9,
                            .height = 11, .matrix = {1, 0.3, -1, 0.1, 1, -0.4}}};
        moves[1].amount = moves[1].kind == HR_MOVE_BOX_BLUR ? 0.1 + round % HR_MAX_BOX_SIGMA : 0.3;
        moves[1].filter = moves[1].kind == HR_MOVE_RESIZE ? HR_FILTER_LANCZOS : moves[1].filter;
        hr_move_list list = {.moves = moves, .count = 2, .max_pixels = UINT32_MAX};
        hr_image first;
        hr_image second;
        assert_int_equal(run_moves(&pipelines[1], made, moves, 2, &first), HR_OK);
        assert_int_equal(
            hr_pipeline_run_on_pixels(&pipelines[2], &list, &whole.pixels, &second, NULL), HR_OK);
        assert_memory_equal(first.pixels.data, second.pixels.data,
                            first.pixels.stride * (size_t)first.pixels.height);
    }
    for (size_t index = 0; index < 3; index++)
        hr_pipeline_free(&pipelines[index]);
    free(pipelines);
    free(made.data);
}

static hr_move example_of(hr_move_kind kind) {
    return (hr_move){kind,
                     .pad_mode = HR_PAD_EDGE,
                     .width = HEIGHT,
                     .height = WIDTH,
                     .left = 2,
                     .top = 3,
                     .amount = 0.4,
                     .matrix = {1, 0.3, 0, 0, 1, 0}};
}

static void every_kind_of_move_has_a_whole_row(void **state) {
    (void)state;
    for (hr_move_kind kind = 0; kind != HR_MOVE_COUNT; kind++) {
        const hr_operation *row = &hr_operations[kind];
        require(row->name && *row->name && row->input && row->apply && row->exact && row->size);
        hr_move move = example_of(kind);
        assert_int_equal(hr_move_is_exact(&move), kind != HR_MOVE_BLUR);
    }
}

/* A wrong `in_place` would let a move write to the cache. */
static void a_row_tells_whether_its_move_overwrites_its_input(void **state) {
    (void)state;
    static uint8_t original[HEIGHT][WIDTH * 3];
    uint64_t random = 11;
    random_fill(&random, (uint8_t *)original, sizeof original);
    for (size_t at = 0; at < sizeof original; at++)
        ((uint8_t *)original)[at] /= 2;
    hr_raster raster = {0};
    hr_geometry *geometry = zeroed(1, sizeof *geometry);
    const hr_header header = {.width = WIDTH, .height = HEIGHT};
    for (hr_move_kind kind = 0; kind != HR_MOVE_COUNT; kind++) {
        require(!hr_geometry_begin(geometry, &header, 1 << 20, NULL) &&
                !hr_geometry_add(geometry, example_of(kind), HEIGHT, WIDTH, NULL) &&
                hr_raster_renew(&raster, WIDTH, HEIGHT));
        hr_geometry_propagate(geometry, &header, false);
        uint8_t *input = memcpy(raster.pixels.data, original, sizeof original);
        raster.pixels.width = geometry->source.region.width;
        raster.pixels.height = geometry->source.region.height;
        require(hr_operations[kind].apply(geometry->moves, &raster));
        assert_int_equal(memcmp(input, original, sizeof original) != 0,
                         hr_operations[kind].in_place);
    }
    free(geometry);
    hr_raster_free(&raster);
}

static void a_part_of_any_moves_result_equals_that_part_of_the_whole(void **state) {
    (void)state;
    hr_pipeline pipelines[2] = {0};
    file made = make_file(FORMS - 1);
    for (hr_move_kind kind = 0; kind != HR_MOVE_COUNT; kind++) {
        const hr_move crop = {HR_MOVE_CROP, .left = 7, .top = 9, .width = 20, .height = 11};
        hr_image whole;
        hr_image part;
        hr_move moves[] = {example_of(kind), {HR_MOVE_BRIGHTNESS, .amount = 1}, crop};
        require(!run_moves(&pipelines[0], made, moves, 2, &whole) &&
                !run_moves(&pipelines[1], made, moves, 3, &part));
        for (int row = 0; row < crop.height; row++)
            assert_memory_equal(hr_row(&part.pixels, row),
                                hr_row(&whole.pixels, crop.top + row) + 3 * (size_t)crop.left,
                                3 * (size_t)crop.width);
    }
    free(made.data);
    hr_pipeline_free(&pipelines[0]);
    hr_pipeline_free(&pipelines[1]);
}

static void without_python_a_bad_file_is_an_error_with_its_path(void **state) {
    (void)state;
    const char *paths[] = {"/nowhere/photo.jpg", "/dev/null", "/proc/self/exe"};
    const char *causes[] = {"sample 0: /nowhere/photo.jpg cannot be opened: No such file",
                            "sample 1: /dev/null is not a regular file",
                            "sample 2: /proc/self/exe is neither JPEG nor PNG",
                            "sample 3: there are only 3 samples"};
    hr_image_recipe recipe = {.deviation = {1, 1, 1}, .max_pixels = 100};
    hr_settings settings = hr_settings_default();
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    require(!hr_source_create_images(&source, paths, (int64_t[3]){0}, 3, &recipe, NULL));
    require(!hr_loader_create(&loader, source, &settings, NULL));
    hr_loader_begin_epoch(loader);
    for (int64_t key = 0; key < 4; key++) {
        hr_batch *batch = NULL;
        hr_error error;
        assert_int_equal(hr_loader_submit(loader, &key, 1, NULL), HR_OK);
        assert_int_equal(hr_loader_next(loader, INFINITY, &batch, &error), HR_ERROR_DATA);
        assert_non_null(strstr(error.message, causes[key]));
    }
    hr_loader_destroy(loader);
    hr_source_release(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crop_equals_that_part_of_the_whole),
        cmocka_unit_test(so_it_does_while_threads_fill_the_index),
        cmocka_unit_test(so_does_a_crop_of_a_real_file),
        cmocka_unit_test(a_truncated_file_fails_wherever_the_crop_falls),
        cmocka_unit_test(damage_that_is_accepted_gives_libjpegs_pixels),
        cmocka_unit_test(any_recipe_on_any_damage_gives_an_image_or_an_error),
        cmocka_unit_test(moves_without_a_recipe_give_the_recipes_pixels),
        cmocka_unit_test(moves_that_do_not_suit_the_file_are_refused),
        cmocka_unit_test(moves_give_the_same_on_pixels_as_on_their_file),
        cmocka_unit_test(every_kind_of_move_has_a_whole_row),
        cmocka_unit_test(a_row_tells_whether_its_move_overwrites_its_input),
        cmocka_unit_test(a_part_of_any_moves_result_equals_that_part_of_the_whole),
        cmocka_unit_test(without_python_a_bad_file_is_an_error_with_its_path),
        cmocka_unit_test(the_index_suits_fourteen_million_files_and_may_fill_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

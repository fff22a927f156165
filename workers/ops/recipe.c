/* Which recipes are valid. The steps rely on this, and check their arguments no further. */
#include <math.h>

#include "workers/ops/recipe.h"

#define LARGEST_FACTOR 1e4
#define MOST_BINS (1 << 16)

static bool is_side(int side) {
    return side >= 1 && side <= HR_MAX_IMAGE_SIDE;
}

static bool is_range(const double range[2], double least, double most) {
    return range[0] >= least && range[0] <= range[1] && range[1] <= most;
}

static bool has_shape_ranges(const hr_image_step *step) {
    return is_range(step->scale, 0, 1e9) && is_range(step->ratio, 1e-9, 1e9);
}

static bool has_padding(const hr_image_step *step) {
    bool valid = step->pad_mode <= HR_PAD_SYMMETRIC;
    for (size_t side = 0; side < 4; side++)
        valid &= !step->padding[side] || is_side(step->padding[side]);
    return valid;
}

static bool has_jitter(const hr_image_step *step) {
    bool valid = true;
    for (size_t index = 0; index < 4; index++) {
        const double *range = step->jitter[index];
        valid &= range[0] > range[1] ||
                 (index < 3 ? is_range(range, 0, LARGEST_FACTOR) : is_range(range, -0.5, 0.5));
    }
    return valid;
}

static bool is_kernel(int side) {
    return side % 2 == 1 && side <= HR_MAX_BLUR;
}

static bool has_bins(const hr_image_step *step) {
    return step->bins >= 2 && step->bins <= MOST_BINS &&
           (step->filter == HR_FILTER_BILINEAR || step->filter == HR_FILTER_NEAREST);
}

static bool has_choices(const hr_image_step *step) {
    bool valid = step->count >= 1 && step->count <= HR_MAX_CHOICES && step->longest >= 0;
    for (int index = 0; valid && index < step->count; index++)
        valid = is_side(step->choices[index]);
    return valid;
}

static bool has_reals(const hr_image_recipe *recipe) {
    return recipe->output == HR_OUTPUT_FLOATS || recipe->output == HR_OUTPUT_HALVES;
}

static bool is_valid(const hr_image_recipe *recipe, const hr_image_step *step, size_t following) {
    bool sized = is_side(step->width) && is_side(step->height);
    if (step->filter > HR_FILTER_LANCZOS || !(fabs(step->probability) <= 1e9))
        return false;
    switch (step->kind) {
    case HR_STEP_RANDOM_RESIZED_CROP:
        return sized && has_shape_ranges(step);
    case HR_STEP_RANDOM_FLIP:
    case HR_STEP_RANDOM_VERTICAL_FLIP:
    case HR_STEP_RANDOM_GRAYSCALE:
        return true;
    case HR_STEP_RESIZE_SHORTER:
        return is_side(step->shorter) && (!step->longest || step->longest > step->shorter);
    case HR_STEP_RESIZE:
    case HR_STEP_CENTER_CROP:
        return sized;
    case HR_STEP_PAD:
        return has_padding(step);
    case HR_STEP_RANDOM_CROP:
        return sized && has_padding(step);
    case HR_STEP_COLOR_JITTER:
        return has_jitter(step);
    case HR_STEP_GRAYSCALE:
        return step->count == 1 || step->count == 3;
    case HR_STEP_GAUSSIAN_BLUR:
        return is_kernel(step->width) && is_kernel(step->height) &&
               is_range(step->scale, 1e-9, 1e9);
    case HR_STEP_RAND_AUGMENT:
        return has_bins(step) && step->count >= 0 && step->count <= HR_MAX_AUGMENTATIONS &&
               step->magnitude >= 0 && step->magnitude < step->bins;
    case HR_STEP_TRIVIAL_AUGMENT_WIDE:
        return has_bins(step);
    case HR_STEP_RANDOM_APPLY:
        return step->count >= 0 && (size_t)step->count <= following;
    case HR_STEP_RANDOM_ERASING:
        return !following && has_reals(recipe) && has_shape_ranges(step);
    case HR_STEP_RANDOM_SHORTER:
        return has_choices(step);
    case HR_STEP_SANITIZE_BOXES:
        return fabs(step->scale[0]) <= 1e30 && fabs(step->scale[1]) <= 1e30;
    }
    return false;
}

hr_status hr_recipe_check(const hr_image_recipe *recipe, hr_error *error) {
    if (recipe->step_count > HR_MAX_IMAGE_STEPS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a recipe has at most %d steps",
                       HR_MAX_IMAGE_STEPS);
    if (recipe->output > HR_OUTPUT_HALVES)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "there is no output %d", (int)recipe->output);
    for (size_t index = 0; index < recipe->step_count; index++)
        if (!is_valid(recipe, &recipe->steps[index], recipe->step_count - index - 1))
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "step %zu has a size or range out of bounds",
                           index + 1);
    for (size_t channel = 0; has_reals(recipe) && channel < 3; channel++)
        if (recipe->deviation[channel] == 0)
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "a standard deviation is zero");
    return HR_OK;
}

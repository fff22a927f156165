/* Sizes and positions follow torchvision, whose round() sends halves to the even neighbour. */
#include "workers/ops/geometry.h"

#include <math.h>

#include "workers/ops/random.h"

#define CROP_ATTEMPTS 10

typedef struct planner {
    hr_geometry *geometry;
    hr_random random;
    const hr_image_recipe *recipe;
    int width, height;
    hr_error *error;
} planner;

static bool is_side(int side) {
    return side >= 1 && side <= HR_MAX_IMAGE_SIDE;
}

static bool is_range(const double range[2]) {
    return range[0] >= 0 && range[0] <= range[1] && range[1] <= 1e9;
}

static bool is_valid(const hr_image_step *step) {
    bool sized = is_side(step->width) && is_side(step->height);
    if (step->filter != HR_FILTER_BILINEAR && step->filter != HR_FILTER_BICUBIC)
        return false;
    switch (step->kind) {
    case HR_STEP_RANDOM_RESIZED_CROP:
        return sized && is_range(step->scale) && is_range(step->ratio) && step->ratio[0] >= 1e-9;
    case HR_STEP_RANDOM_FLIP:
        return fabs(step->probability) <= 1e9;
    case HR_STEP_RESIZE_SHORTER:
        return is_side(step->shorter) && (!step->longest || step->longest > step->shorter);
    case HR_STEP_RESIZE:
    case HR_STEP_CENTER_CROP:
        return sized;
    }
    return false;
}

hr_status hr_recipe_check(const hr_image_recipe *recipe, hr_error *error) {
    if (recipe->step_count > HR_MAX_IMAGE_STEPS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a recipe has at most %d steps",
                       HR_MAX_IMAGE_STEPS);
    for (size_t index = 0; index < recipe->step_count; index++)
        if (!is_valid(&recipe->steps[index]))
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "step %zu has a size or range out of bounds",
                           index + 1);
    for (size_t channel = 0; channel < 3; channel++)
        if (recipe->deviation[channel] == 0)
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "a standard deviation is zero");
    return HR_OK;
}

static hr_status set_size(planner *plan, double width, double height) {
    if (width < 1 || height < 1 || width > HR_MAX_IMAGE_SIDE || height > HR_MAX_IMAGE_SIDE ||
        (uint64_t)(width * height) > plan->recipe->max_pixels)
        return HR_FAIL(plan->error, HR_ERROR_DATA,
                       "has or would get %.0f x %.0f pixels, which is none or too many", width,
                       height);
    plan->width = (int)width;
    plan->height = (int)height;
    return HR_OK;
}

static hr_status add(planner *plan, hr_move move, double width, double height) {
    move.from_width = plan->width;
    move.from_height = plan->height;
    hr_status status = set_size(plan, width, height);
    move.width = plan->width;
    move.height = plan->height;
    plan->geometry->moves[plan->geometry->count++] = move;
    return status;
}

static hr_status add_crop(planner *plan, int left, int top, double width, double height) {
    return add(plan, (hr_move){.kind = HR_MOVE_CROP, .left = left, .top = top}, width, height);
}

static hr_status add_resize(planner *plan, hr_filter filter, double width, double height) {
    if (width == plan->width && height == plan->height)
        return HR_OK;
    hr_move move = {.kind = HR_MOVE_RESIZE, .filter = filter};
    if (height < plan->height && plan->recipe->passes == HR_PASSES_PILLOW_13)
        move.columns_first = plan->height - height > 2 * (plan->width - width);
    if (height < plan->height && plan->recipe->passes == HR_PASSES_PILLOW_12_2)
        move.columns_first = plan->height > 100 * plan->width;
    return add(plan, move, width, height);
}

static hr_status add_random_crop(planner *plan, const hr_image_step *step) {
    double area = (double)plan->width * plan->height;
    float log_low = logf((float)step->ratio[0]);
    float log_high = logf((float)step->ratio[1]);
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double target =
            area * hr_random_uniform(&plan->random, (float)step->scale[0], (float)step->scale[1]);
        double ratio = expf(hr_random_uniform(&plan->random, log_low, log_high));
        double width = nearbyint(sqrt(target * ratio));
        double height = nearbyint(sqrt(target / ratio));
        if (width > 0 && width <= plan->width && height > 0 && height <= plan->height) {
            int top = hr_random_below(&plan->random, plan->height - (int)height + 1);
            int left = hr_random_below(&plan->random, plan->width - (int)width + 1);
            return add_crop(plan, left, top, width, height);
        }
    }
    /* The largest central crop whose ratio is in range. */
    double width = plan->width;
    double height = plan->height;
    if (width / height < step->ratio[0])
        height = nearbyint(width / step->ratio[0]);
    else if (width / height > step->ratio[1])
        width = nearbyint(height * step->ratio[1]);
    return add_crop(plan, (plan->width - (int)width) / 2, (plan->height - (int)height) / 2, width,
                    height);
}

static hr_status add_resize_shorter(planner *plan, const hr_image_step *step) {
    bool upright = plan->width <= plan->height;
    double shorter = step->shorter;
    double longer =
        trunc(shorter * fmax(plan->width, plan->height) / fmin(plan->width, plan->height));
    if (step->longest && longer > step->longest) {
        shorter = trunc(step->longest * shorter / longer);
        longer = step->longest;
    }
    return add_resize(plan, step->filter, upright ? shorter : longer, upright ? longer : shorter);
}

/* Padding puts its odd pixel at the far side. */
static int centred(int side, int wanted) {
    return wanted > side ? -((wanted - side) / 2) : (int)nearbyint((side - wanted) / 2.0);
}

static hr_status add_step(planner *plan, const hr_image_step *step) {
    hr_status status = HR_OK;
    switch (step->kind) {
    case HR_STEP_RANDOM_RESIZED_CROP:
        status = add_random_crop(plan, step);
        return status ? status : add_resize(plan, step->filter, step->width, step->height);
    case HR_STEP_RANDOM_FLIP:
        if (hr_random_uniform(&plan->random, 0, 1) < (float)step->probability)
            return add(plan, (hr_move){.kind = HR_MOVE_FLIP}, plan->width, plan->height);
        break;
    case HR_STEP_RESIZE:
        return add_resize(plan, step->filter, step->width, step->height);
    case HR_STEP_RESIZE_SHORTER:
        return add_resize_shorter(plan, step);
    case HR_STEP_CENTER_CROP:
        return add_crop(plan, centred(plan->width, step->width),
                        centred(plan->height, step->height), step->width, step->height);
    }
    return status;
}

void hr_move_axes(const hr_move *move, hr_axis *across, hr_axis *down) {
    *across = (hr_axis){move->from_width, move->width, move->output.left, move->output.width,
                        move->filter};
    *down = (hr_axis){move->from_height, move->height, move->output.top, move->output.height,
                      move->filter};
}

/* Cuts a span down to an axis of `side` pixels, keeping at least one pixel. */
static void clip(int *first, int *count, int side) {
    int end = *first + *count < side ? *first + *count : side;
    *first = *first < 0 ? 0 : *first < side ? *first : side - 1;
    *count = end > *first ? end - *first : 1;
}

static hr_region needed_input(const hr_move *move) {
    hr_region input = move->output;
    if (move->kind == HR_MOVE_FLIP) {
        input.left = move->width - input.left - input.width;
    } else if (move->kind == HR_MOVE_CROP) {
        input.left += move->left;
        input.top += move->top;
        clip(&input.left, &input.width, move->from_width);
        clip(&input.top, &input.height, move->from_height);
    } else {
        hr_axis across;
        hr_axis down;
        hr_move_axes(move, &across, &down);
        hr_axis_inputs(&across, &input.left, &input.width);
        hr_axis_inputs(&down, &input.top, &input.height);
    }
    return input;
}

hr_status hr_geometry_plan(hr_geometry *geometry, const hr_image_recipe *recipe, int width,
                           int height, uint64_t seed, hr_error *error) {
    planner plan = {.geometry = geometry, .recipe = recipe, .error = error};
    hr_random_seed(&plan.random, seed);
    geometry->count = 0;
    hr_status status = set_size(&plan, width, height);
    for (size_t index = 0; !status && index < recipe->step_count; index++)
        status = add_step(&plan, &recipe->steps[index]);
    if (status)
        return status;
    geometry->source = (hr_region){0, 0, plan.width, plan.height};
    for (size_t index = geometry->count; index--;) {
        hr_move *move = &geometry->moves[index];
        move->output = geometry->source;
        geometry->source = move->input = needed_input(move);
    }
    return HR_OK;
}

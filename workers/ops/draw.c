/* Turns a recipe, an image's size and random numbers into moves. Sizes and positions follow
 * torchvision, whose round() sends halves to the even neighbour. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "workers/ops/planner.h"

#define CROP_ATTEMPTS 10

hr_status hr_planner_add(hr_planner *plan, hr_move move, double width, double height) {
    hr_status status = hr_geometry_add(plan->geometry, move, width, height, plan->error);
    plan->width = plan->geometry->width;
    plan->height = plan->geometry->height;
    return status;
}

static hr_status add_crop(hr_planner *plan, int left, int top, double width, double height) {
    return hr_planner_add(plan, (hr_move){.kind = HR_MOVE_CROP, .left = left, .top = top}, width,
                          height);
}

static hr_status add_resize(hr_planner *plan, const hr_image_step *step, double width,
                            double height) {
    if (width == plan->width && height == plan->height)
        return HR_OK;
    hr_passes passes = step->rows_first ? HR_PASSES_ROWS_FIRST : plan->recipe->passes;
    hr_move move = {.kind = step->filter == HR_FILTER_NEAREST ? HR_MOVE_NEAREST : HR_MOVE_RESIZE,
                    .filter = step->filter};
    if (height < plan->height && passes == HR_PASSES_PILLOW_13)
        move.columns_first = plan->height - height > 2 * (plan->width - width);
    if (height < plan->height && passes == HR_PASSES_PILLOW_12_2)
        move.columns_first = plan->height > 100 * plan->width;
    return hr_planner_add(plan, move, width, height);
}

/* Rounds a side that is sure only to within that share of itself. */
static double round_side(hr_planner *plan, double side, double doubt) {
    double rounded = nearbyint(side);
    plan->random->is_close |= 0.5 - fabs(side - rounded) <= side * doubt;
    return rounded;
}

static hr_status add_random_area(hr_planner *plan, const hr_image_step *step) {
    double area = (double)plan->width * plan->height;
    float log_low = logf((float)step->ratio[0]);
    float log_high = logf((float)step->ratio[1]);
    /* torch's exp and log are not the C library's, and it may or may not fuse a draw's product. */
    double doubt = 4 * FLT_EPSILON * (1 + fabsf(log_low) + fabsf(log_high));
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double target =
            area * hr_random_uniform(plan->random, (float)step->scale[0], (float)step->scale[1]);
        double ratio = expf(hr_random_uniform(plan->random, log_low, log_high));
        double width = round_side(plan, sqrt(target * ratio), doubt);
        double height = round_side(plan, sqrt(target / ratio), doubt);
        if (width > 0 && width <= plan->width && height > 0 && height <= plan->height) {
            int top = hr_random_below(plan->random, plan->height - (int)height + 1);
            int left = hr_random_below(plan->random, plan->width - (int)width + 1);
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

static hr_status add_resize_shorter(hr_planner *plan, const hr_image_step *step) {
    bool upright = plan->width <= plan->height;
    double shorter = step->shorter;
    double longer =
        trunc(shorter * fmax(plan->width, plan->height) / fmin(plan->width, plan->height));
    if (step->longest && longer > step->longest) {
        shorter = trunc(step->longest * shorter / longer);
        longer = step->longest;
    }
    return add_resize(plan, step, upright ? shorter : longer, upright ? longer : shorter);
}

static hr_status add_random_shorter(hr_planner *plan, const hr_image_step *step) {
    double factor =
        step->choices[hr_random_below(plan->random, step->count)] / fmin(plan->width, plan->height);
    if (step->longest)
        factor = fmin(factor, step->longest / fmax(plan->width, plan->height));
    return add_resize(plan, step, trunc(plan->width * factor), trunc(plan->height * factor));
}

/* Padding puts its odd pixel at the far side. */
static int centred(int side, int wanted) {
    return wanted > side ? -((wanted - side) / 2) : (int)nearbyint((side - wanted) / 2.0);
}

static hr_status add_padding(hr_planner *plan, const hr_image_step *step, const int sides[4]) {
    if (!(sides[0] | sides[1] | sides[2] | sides[3]))
        return HR_OK;
    hr_move move = {.kind = step->pad_mode == HR_PAD_CONSTANT ? HR_MOVE_CROP : HR_MOVE_PAD,
                    .pad_mode = step->pad_mode,
                    .left = -sides[0],
                    .top = -sides[1]};
    memcpy(move.fill, step->fill, sizeof move.fill);
    return hr_planner_add(plan, move, plan->width + sides[0] + sides[2],
                          plan->height + sides[1] + sides[3]);
}

static int shortfall(const hr_image_step *step, int side, int wanted) {
    return step->pad_if_needed && side < wanted ? wanted - side : 0;
}

/* v2 pads once and v1 up to three times, which differs where padding is reflected. */
static hr_status add_crop_padding(hr_planner *plan, const hr_image_step *step) {
    const int *given = step->padding;
    int across = shortfall(step, plan->width + given[0] + given[2], step->width);
    int down = shortfall(step, plan->height + given[1] + given[3], step->height);
    if (step->v2)
        return add_padding(
            plan, step,
            (int[]){given[0] + across, given[1] + down, given[2] + across, given[3] + down});
    hr_status status = add_padding(plan, step, given);
    return status ? status : add_padding(plan, step, (int[]){across, down, across, down});
}

static hr_status add_random_crop(hr_planner *plan, const hr_image_step *step) {
    hr_status status = add_crop_padding(plan, step);
    int across = plan->width - step->width;
    int down = plan->height - step->height;
    if (status)
        return status;
    if (across < 0 || down < 0)
        return HR_FAIL(plan->error, HR_ERROR_DATA, "is smaller than the crop");
    bool both = !step->v2 && (across || down);
    int top = down || both ? hr_random_below(plan->random, down + 1) : 0;
    int left = across || both ? hr_random_below(plan->random, across + 1) : 0;
    return add_crop(plan, left, top, step->width, step->height);
}

static hr_status add_step(hr_planner *plan, const hr_image_step *step) {
    hr_status status = HR_OK;
    switch (step->kind) {
    case HR_STEP_RANDOM_RESIZED_CROP:
        status = add_random_area(plan, step);
        return status ? status : add_resize(plan, step, step->width, step->height);
    case HR_STEP_RANDOM_FLIP:
    case HR_STEP_RANDOM_VERTICAL_FLIP:
        if (!hr_planner_chance(plan, step))
            return HR_OK;
        return hr_planner_add(plan,
                              (hr_move){.kind = step->kind == HR_STEP_RANDOM_FLIP
                                                    ? HR_MOVE_FLIP
                                                    : HR_MOVE_VERTICAL_FLIP},
                              plan->width, plan->height);
    case HR_STEP_PAD:
        return add_padding(plan, step, step->padding);
    case HR_STEP_RANDOM_CROP:
        return add_random_crop(plan, step);
    case HR_STEP_RESIZE:
        return add_resize(plan, step, step->width, step->height);
    case HR_STEP_RESIZE_SHORTER:
        return add_resize_shorter(plan, step);
    case HR_STEP_RANDOM_SHORTER:
        return add_random_shorter(plan, step);
    case HR_STEP_CENTER_CROP:
        return add_crop(plan, centred(plan->width, step->width),
                        centred(plan->height, step->height), step->width, step->height);
    case HR_STEP_SANITIZE_BOXES:
        return HR_OK;
    default:
        return hr_plan_augmentation(plan, step);
    }
}

hr_status hr_recipe_draw(const hr_image_recipe *recipe, hr_random *random, hr_geometry *geometry,
                         hr_error *error) {
    hr_planner plan = {geometry, random, recipe, geometry->width, geometry->height, error};
    geometry->finish = (hr_finish){.output = (uint8_t)recipe->output};
    memcpy(geometry->finish.mean, recipe->mean, sizeof recipe->mean);
    memcpy(geometry->finish.deviation, recipe->deviation, sizeof recipe->deviation);
    memset(geometry->moves_before, 0xff, sizeof geometry->moves_before);
    hr_status status = HR_OK;
    for (size_t index = 0; !status && index < recipe->step_count; index++) {
        const hr_image_step *step = &recipe->steps[index];
        geometry->moves_before[index] = geometry->count;
        if (step->kind != HR_STEP_RANDOM_APPLY)
            status = add_step(&plan, step);
        else if (!hr_planner_chance(&plan, step))
            index += (size_t)step->count;
    }
    return status;
}

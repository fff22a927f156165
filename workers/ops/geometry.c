/* Sizes and positions follow torchvision, whose round() sends halves to the even neighbour. */
#include <math.h>
#include <string.h>

#include "workers/ops/planner.h"

#define CROP_ATTEMPTS 10

static hr_status set_size(hr_planner *plan, double width, double height) {
    if (width < 1 || height < 1 || width > HR_MAX_IMAGE_SIDE || height > HR_MAX_IMAGE_SIDE ||
        (uint64_t)(width * height) > plan->recipe->max_pixels)
        return HR_FAIL(plan->error, HR_ERROR_DATA,
                       "has or would get %.0f x %.0f pixels, which is none or too many", width,
                       height);
    plan->width = (int)width;
    plan->height = (int)height;
    return HR_OK;
}

hr_status hr_planner_add(hr_planner *plan, hr_move move, double width, double height) {
    move.from_width = plan->width;
    move.from_height = plan->height;
    hr_status status = set_size(plan, width, height);
    move.width = plan->width;
    move.height = plan->height;
    plan->geometry->moves[plan->geometry->count++] = move;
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

static hr_status add_random_area(hr_planner *plan, const hr_image_step *step) {
    double area = (double)plan->width * plan->height;
    float log_low = logf((float)step->ratio[0]);
    float log_high = logf((float)step->ratio[1]);
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double target =
            area * hr_random_uniform(plan->random, (float)step->scale[0], (float)step->scale[1]);
        double ratio = expf(hr_random_uniform(plan->random, log_low, log_high));
        double width = nearbyint(sqrt(target * ratio));
        double height = nearbyint(sqrt(target / ratio));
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
    default:
        return hr_plan_augmentation(plan, step);
    }
}

void hr_move_axes(const hr_move *move, hr_axis *across, hr_axis *down) {
    *across =
        (hr_axis){move->from_width,   move->width,  move->output.left,
                  move->output.width, move->filter, {move->margins[0][0], move->margins[0][1]}};
    *down =
        (hr_axis){move->from_height,   move->height, move->output.top,
                  move->output.height, move->filter, {move->margins[1][0], move->margins[1][1]}};
}

/* Cuts a span down to an axis of `side` pixels, keeping at least one pixel. */
static void clip(int *first, int *count, int side) {
    int end = *first + *count < side ? *first + *count : side;
    *first = *first < 0 ? 0 : *first < side ? *first : side - 1;
    *count = end > *first ? end - *first : 1;
}

static hr_region needed_input(const hr_move *move) {
    hr_region input = move->output;
    if (move->kind >= HR_MOVE_CONTRAST) {
        input = (hr_region){0, 0, move->from_width, move->from_height};
    } else if (move->kind == HR_MOVE_VERTICAL_FLIP) {
        input.top = move->height - input.top - input.height;
    } else if (move->kind == HR_MOVE_FLIP) {
        input.left = move->width - input.left - input.width;
    } else if (move->kind == HR_MOVE_CROP) {
        input.left += move->left;
        input.top += move->top;
        clip(&input.left, &input.width, move->from_width);
        clip(&input.top, &input.height, move->from_height);
    } else if (move->kind == HR_MOVE_RESIZE) {
        hr_axis across;
        hr_axis down;
        hr_move_axes(move, &across, &down);
        hr_axis_inputs(&across, &input.left, &input.width);
        hr_axis_inputs(&down, &input.top, &input.height);
    }
    return input;
}

/* Restates a span of an axis of `*side` pixels for the halved image, as whole pixels less margins.
 * The stored image's last pixel stands for fewer than the others, and a mirror puts it first. */
static void halve_span(int halvings, bool mirrored, int *side, int *first, int *count,
                       double margins[2]) {
    int halved = hr_halved(*side, halvings);
    double start = ldexp(*first + (mirrored ? (halved << halvings) - *side : 0), -halvings);
    double end = start + ldexp(*count, -halvings);
    *side = halved;
    *first = (int)start;
    *count = (int)ceil(end) - *first;
    margins[0] = start - *first;
    margins[1] = ceil(end) - end;
}

/* How often the image can be halved before its first resize, so that it still does not grow. */
static int reduce(hr_geometry *geometry, const hr_header *header) {
    hr_move whole = {.from_width = header->width,
                     .from_height = header->height,
                     .width = header->width,
                     .height = header->height};
    bool cropped = geometry->count && geometry->moves[0].kind == HR_MOVE_CROP;
    hr_move *crop = cropped ? &geometry->moves[0] : &whole;
    hr_move *resize = &geometry->moves[cropped];
    if (geometry->count <= cropped || resize->kind != HR_MOVE_RESIZE || crop->left < 0 ||
        crop->top < 0 || crop->left + crop->width > header->width ||
        crop->top + crop->height > header->height)
        return 0;
    int halvings = HR_MAX_HALVINGS;
    while (halvings &&
           (crop->width >> halvings < resize->width || crop->height >> halvings < resize->height))
        halvings--;
    const bool *mirrored = header->orientation.mirrored;
    halve_span(halvings, mirrored[0], &crop->from_width, &crop->left, &crop->width,
               resize->margins[0]);
    halve_span(halvings, mirrored[1], &crop->from_height, &crop->top, &crop->height,
               resize->margins[1]);
    resize->from_width = crop->width;
    resize->from_height = crop->height;
    return halvings;
}

hr_status hr_geometry_plan(hr_geometry *geometry, const hr_image_recipe *recipe,
                           const hr_header *header, hr_random *random, hr_error *error) {
    hr_planner plan = {.geometry = geometry, .random = random, .recipe = recipe, .error = error};
    geometry->count = 0;
    geometry->finish = (hr_finish){.output = (uint8_t)recipe->output};
    memcpy(geometry->finish.mean, recipe->mean, sizeof recipe->mean);
    memcpy(geometry->finish.deviation, recipe->deviation, sizeof recipe->deviation);
    hr_status status = set_size(&plan, header->width, header->height);
    for (size_t index = 0; !status && index < recipe->step_count; index++) {
        const hr_image_step *step = &recipe->steps[index];
        if (step->kind != HR_STEP_RANDOM_APPLY)
            status = add_step(&plan, step);
        else if (!hr_planner_chance(&plan, step))
            index += (size_t)step->count;
    }
    if (status)
        return status;
    hr_part *source = &geometry->source;
    source->halvings = recipe->reduce && header->reducible ? reduce(geometry, header) : 0;
    source->region = (hr_region){0, 0, plan.width, plan.height};
    for (size_t index = geometry->count; index--;) {
        hr_move *move = &geometry->moves[index];
        move->output = source->region;
        source->region = move->input = needed_input(move);
    }
    return HR_OK;
}

/* Draws the parameters of the steps that change colour, or pick an operation at random. */
#include <math.h>
#include <string.h>

#include "workers/ops/planner.h"

#define ERASE_ATTEMPTS 10

/* In torchvision's order, since a random number picks one. */
typedef enum operation {
    IDENTITY,
    SHEAR_X,
    SHEAR_Y,
    TRANSLATE_X,
    TRANSLATE_Y,
    ROTATE,
    BRIGHTNESS,
    SATURATION,
    CONTRAST,
    SHARPNESS,
    POSTERIZE,
    SOLARIZE,
    AUTOCONTRAST,
    EQUALIZE,
    OPERATIONS
} operation;

static hr_status add(hr_planner *plan, hr_move_kind kind, double amount) {
    return hr_planner_add(plan, (hr_move){.kind = kind, .amount = amount}, plan->width,
                          plan->height);
}

static hr_status add_jitter(hr_planner *plan, const hr_image_step *step) {
    size_t order[] = {0, 1, 2, 3};
    for (size_t place = 0; place < 3; place++) {
        size_t other = place + (size_t)hr_random_below(plan->random, 4 - (int)place);
        size_t moved = order[other];
        order[other] = order[place];
        order[place] = moved;
    }
    double amounts[4];
    for (size_t index = 0; index < 4; index++)
        amounts[index] = step->jitter[index][0] <= step->jitter[index][1]
                             ? hr_planner_within(plan, step->jitter[index])
                             : NAN;
    const hr_move_kind kinds[] = {HR_MOVE_BRIGHTNESS, HR_MOVE_CONTRAST, HR_MOVE_SATURATION,
                                  HR_MOVE_HUE};
    hr_status status = HR_OK;
    for (size_t place = 0; !status && place < 4; place++)
        if (!isnan(amounts[order[place]]))
            status = add(plan, kinds[order[place]], amounts[order[place]]);
    return status;
}

static hr_status add_blur(hr_planner *plan, const hr_image_step *step) {
    hr_move move = {.kind = HR_MOVE_BLUR, .left = step->width / 2, .top = step->height / 2};
    move.amount = hr_planner_within(plan, step->scale);
    return hr_planner_add(plan, move, plan->width, plan->height);
}

/* torch.linspace(first, last, bins)[bin], which counts from the nearer end. */
static double graded(double first, double last, int bins, int bin) {
    float step = ((float)last - (float)first) / (float)(bins - 1);
    return bin < bins / 2 ? fmaf(step, (float)bin, (float)first)
                          : fmaf(-step, (float)(bins - 1 - bin), (float)last);
}

static double magnitude_of(const hr_planner *plan, const hr_image_step *step, operation chosen,
                           int bin) {
    bool wide = step->kind == HR_STEP_TRIVIAL_AUGMENT_WIDE;
    if (chosen == POSTERIZE) {
        float lost = (float)bin / (float)((step->bins - 1) / (wide ? 6.0 : 4.0));
        return step->v2 ? nearbyintf(8 - lost) : 8 - nearbyintf(lost);
    }
    if (chosen == SOLARIZE)
        return step->v2 ? 255 * graded(1, 0, step->bins, bin) : graded(255, 0, step->bins, bin);
    double most = wide ? 0.99 : chosen == SHEAR_X || chosen == SHEAR_Y ? 0.3 : 0.9;
    if (chosen == TRANSLATE_X || chosen == TRANSLATE_Y)
        most = wide ? 32 : 150.0 / 331.0 * (chosen == TRANSLATE_X ? plan->width : plan->height);
    if (chosen == ROTATE)
        most = wide ? 135 : 30;
    return graded(0, most, step->bins, bin);
}

/* To 15 places, so that right angles are exact. */
static double tidied(double value) {
    return nearbyint(value * 1e15) / 1e15;
}

static hr_status add_warp(hr_planner *plan, const hr_image_step *step, operation chosen,
                          double magnitude) {
    hr_move move = {.kind = HR_MOVE_AFFINE, .filter = step->filter, .matrix = {1, 0, 0, 0, 1, 0}};
    memcpy(move.fill, step->fill, sizeof move.fill);
    double *matrix = move.matrix;
    if (chosen == SHEAR_X || chosen == SHEAR_Y) {
        matrix[chosen == SHEAR_X ? 1 : 3] = tan(atan(magnitude) * (180 / M_PI) * (M_PI / 180));
    } else if (chosen != ROTATE) {
        matrix[chosen == TRANSLATE_X ? 2 : 5] = -trunc(magnitude);
    } else {
        double angle = -(magnitude < 0 ? magnitude + 360 : magnitude) * (M_PI / 180);
        double middle[] = {plan->width / 2.0, plan->height / 2.0};
        matrix[0] = matrix[4] = tidied(cos(angle));
        matrix[1] = tidied(sin(angle));
        matrix[3] = -matrix[1];
        matrix[2] = matrix[0] * -middle[0] + matrix[1] * -middle[1] + middle[0];
        matrix[5] = matrix[3] * -middle[0] + matrix[4] * -middle[1] + middle[1];
    }
    return hr_planner_add(plan, move, plan->width, plan->height);
}

static hr_status add_any_operation(hr_planner *plan, const hr_image_step *step) {
    static const struct {
        hr_move_kind kind;
        bool has_magnitude, has_sign;
    } moves[OPERATIONS] = {
        [SHEAR_X] = {HR_MOVE_AFFINE, true, true},
        [SHEAR_Y] = {HR_MOVE_AFFINE, true, true},
        [TRANSLATE_X] = {HR_MOVE_AFFINE, true, true},
        [TRANSLATE_Y] = {HR_MOVE_AFFINE, true, true},
        [ROTATE] = {HR_MOVE_AFFINE, true, true},
        [BRIGHTNESS] = {HR_MOVE_BRIGHTNESS, true, true},
        [SATURATION] = {HR_MOVE_SATURATION, true, true},
        [CONTRAST] = {HR_MOVE_CONTRAST, true, true},
        [SHARPNESS] = {HR_MOVE_SHARPNESS, true, true},
        [POSTERIZE] = {HR_MOVE_POSTERIZE, true, false},
        [SOLARIZE] = {HR_MOVE_SOLARIZE, true, false},
        [AUTOCONTRAST] = {HR_MOVE_AUTOCONTRAST, false, false},
        [EQUALIZE] = {HR_MOVE_EQUALIZE, false, false},
    };
    operation chosen = (operation)hr_random_below(plan->random, OPERATIONS);
    if (chosen == IDENTITY)
        return HR_OK;
    hr_move_kind kind = moves[chosen].kind;
    if (!moves[chosen].has_magnitude)
        return add(plan, kind, 0);
    int bin = step->kind == HR_STEP_RAND_AUGMENT ? step->magnitude
                                                 : hr_random_below(plan->random, step->bins);
    double magnitude = magnitude_of(plan, step, chosen, bin);
    if (!moves[chosen].has_sign)
        return add(plan, kind, magnitude);
    if (step->v2 ? hr_random_uniform(plan->random, 0, 1) <= 0.5F
                 : hr_random_below(plan->random, 2) == 1)
        magnitude = -magnitude;
    return kind == HR_MOVE_AFFINE ? add_warp(plan, step, chosen, magnitude)
                                  : add(plan, kind, 1 + magnitude);
}

static void choose_erasure(hr_planner *plan, const hr_image_step *step) {
    hr_finish *finish = &plan->geometry->finish;
    const double log_ratio[] = {logf((float)step->ratio[0]), logf((float)step->ratio[1])};
    memcpy(finish->value, step->value, sizeof finish->value);
    for (int attempt = 0; attempt < ERASE_ATTEMPTS; attempt++) {
        double area = (double)plan->width * plan->height * hr_planner_within(plan, step->scale);
        double ratio = expf(hr_planner_within(plan, log_ratio));
        double height = nearbyint(sqrt(area * ratio));
        double width = nearbyint(sqrt(area / ratio));
        if (height < plan->height && width < plan->width) {
            int top = hr_random_below(plan->random, plan->height - (int)height + 1);
            int left = hr_random_below(plan->random, plan->width - (int)width + 1);
            finish->erased = (hr_region){left, top, (int)width, (int)height};
            return;
        }
    }
}

hr_status hr_plan_augmentation(hr_planner *plan, const hr_image_step *step) {
    hr_status status = HR_OK;
    switch (step->kind) {
    case HR_STEP_COLOR_JITTER:
        return add_jitter(plan, step);
    case HR_STEP_GRAYSCALE:
        plan->geometry->finish.grey = step->count == 1;
        return add(plan, HR_MOVE_SATURATION, 0);
    case HR_STEP_RANDOM_GRAYSCALE:
        return hr_planner_chance(plan, step) ? add(plan, HR_MOVE_SATURATION, 0) : HR_OK;
    case HR_STEP_GAUSSIAN_BLUR:
        return add_blur(plan, step);
    case HR_STEP_RAND_AUGMENT:
        for (int left = step->count; left && !status; left--)
            status = add_any_operation(plan, step);
        return status;
    case HR_STEP_TRIVIAL_AUGMENT_WIDE:
        return add_any_operation(plan, step);
    default:
        if (hr_planner_chance(plan, step))
            choose_erasure(plan, step);
        return HR_OK;
    }
}

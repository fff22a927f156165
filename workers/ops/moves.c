#include "workers/ops/moves.h"

static hr_region same_part(const hr_move *move) {
    return move->output;
}

static hr_region whole(const hr_move *move) {
    return (hr_region){0, 0, move->from_width, move->from_height};
}

const hr_operation hr_operations[HR_MOVE_COUNT] = {
    [HR_MOVE_CROP] = {"crop", hr_crop_input, hr_crop, HR_EXACT_ALWAYS, .size = HR_SIZE_REFRAMED},
    /* Given the installed Pillow's order of passes. torch resizes a tensor differently. */
    [HR_MOVE_RESIZE] = {"resize", hr_scale_input, hr_scale, HR_EXACT_ALWAYS, .size = HR_SIZE_SCALED,
                        .refusal = hr_scale_refusal},
    [HR_MOVE_FLIP] = {"flip", hr_flip_input, hr_flip, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT,
                      .in_place = true},
    [HR_MOVE_VERTICAL_FLIP] = {"flip", hr_vertical_flip_input, hr_vertical_flip, HR_EXACT_ALWAYS,
                               .size = HR_SIZE_KEPT, .in_place = true},
    /* No step makes it, so boxes need not follow it. */
    [HR_MOVE_TRANSPOSE] = {"transpose", hr_transpose_input, hr_transpose, HR_EXACT_ALWAYS,
                           .size = HR_SIZE_REFRAMED, .refusal = hr_transpose_refusal},
    [HR_MOVE_BRIGHTNESS] = {"brightness", same_part, hr_brighten, HR_EXACT_ALWAYS,
                            .size = HR_SIZE_KEPT, .in_place = true},
    [HR_MOVE_SATURATION] = {"saturation", same_part, hr_saturate, HR_EXACT_ALWAYS,
                            .size = HR_SIZE_KEPT, .in_place = true},
    [HR_MOVE_HUE] = {"hue", same_part, hr_turn_hue, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT,
                     .in_place = true},
    [HR_MOVE_POSTERIZE] = {"posterize", same_part, hr_posterize, HR_EXACT_ALWAYS,
                           .size = HR_SIZE_KEPT, .in_place = true},
    [HR_MOVE_SOLARIZE] = {"solarize", same_part, hr_solarize, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT,
                          .in_place = true},
    [HR_MOVE_CONTRAST] = {"contrast", whole, hr_contrast, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT,
                          .in_place = true},
    [HR_MOVE_AUTOCONTRAST] = {"autocontrast", whole, hr_autocontrast, HR_EXACT_ALWAYS,
                              .size = HR_SIZE_KEPT, .in_place = true},
    [HR_MOVE_EQUALIZE] = {"equalize", whole, hr_equalize, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT,
                          .in_place = true},
    [HR_MOVE_SHARPNESS] = {"sharpness", whole, hr_sharpen, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT},
    /* It is torchvision's blur, within a level, and not Pillow's. */
    [HR_MOVE_BLUR] = {"blur", whole, hr_blur, HR_EXACT_NEVER, .size = HR_SIZE_KEPT,
                      .refusal = hr_blur_refusal},
    [HR_MOVE_BOX_BLUR] = {"blur", whole, hr_box_blur, HR_EXACT_ALWAYS, .size = HR_SIZE_KEPT,
                          .in_place = true},
    [HR_MOVE_NEAREST] = {"resize", whole, hr_gather, HR_EXACT_ALWAYS, .size = HR_SIZE_SCALED},
    [HR_MOVE_PAD] = {"pad", whole, hr_gather, HR_EXACT_ALWAYS, .size = HR_SIZE_REFRAMED},
    /* With the nearest pixel, only for a rotation, a shear or a shift by whole pixels. */
    [HR_MOVE_AFFINE] = {"rotate, shear or shift", whole, hr_affine, HR_EXACT_ALWAYS,
                        .size = HR_SIZE_KEPT, .refusal = hr_affine_refusal},
};

bool hr_move_is_exact(const hr_move *move) {
    return hr_operations[move->kind].exact == HR_EXACT_ALWAYS;
}

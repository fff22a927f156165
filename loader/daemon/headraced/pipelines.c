#include "loader/daemon/headraced/pipelines.h"

#include <math.h>

#include "workers/ops/recipe.h"

#define PILLOWS_PIXEL_LIMIT 178956970
#define FILTERS "bilinear, bicubic, nearest"
#define PAD_MODES "constant, edge, reflect, symmetric"

/* What is read in another form than a step holds it. */
typedef struct extras {
    yaml_node_t *size;
    int sides[2];
    double jitter[4];
} extras;

typedef struct step_form {
    const char *name;
    hr_image_step defaults;
    hr_field fields[6]; /* a lone value is for the first */
} step_form;

/* Fills in the step's defaults and its fields, which point into it. False for an unknown name. */
static bool find_step(const char *name, hr_image_step *step, extras *more, step_form *found) {
    const hr_field size = {"size", HR_FIELD_INT, more->sides, 2, NULL};
    const hr_field chance = {"p", HR_FIELD_DOUBLE, &step->probability, 1, NULL};
    const hr_field scale = {"scale", HR_FIELD_DOUBLE, step->scale, 2, NULL};
    const hr_field ratio = {"ratio", HR_FIELD_DOUBLE, step->ratio, 2, NULL};
    const hr_field filter = {"interpolation", HR_FIELD_CHOICE, &step->filter, 1, FILTERS};
    const hr_field padding = {"padding", HR_FIELD_INT, step->padding, 4, NULL};
    const hr_field mode = {"padding_mode", HR_FIELD_CHOICE, &step->pad_mode, 1, PAD_MODES};
    const hr_field fill = {"fill", HR_FIELD_BYTE, step->fill, 3, NULL};
    const hr_field bins = {"num_magnitude_bins", HR_FIELD_INT, &step->bins, 1, NULL};
    const step_form forms[] = {
        {"RandomResizedCrop",
         {HR_STEP_RANDOM_RESIZED_CROP, .scale = {0.08, 1}, .ratio = {3.0 / 4, 4.0 / 3}},
         {size, scale, ratio, filter}},
        {"RandomHorizontalFlip", {HR_STEP_RANDOM_FLIP, .probability = 0.5}, {chance}},
        {"RandomVerticalFlip", {HR_STEP_RANDOM_VERTICAL_FLIP, .probability = 0.5}, {chance}},
        {"Resize",
         {.kind = HR_STEP_RESIZE},
         {{"size", HR_FIELD_NODE, &more->size, 1, NULL},
          {"max_size", HR_FIELD_INT, &step->longest, 1, NULL},
          filter}},
        {"CenterCrop", {.kind = HR_STEP_CENTER_CROP}, {size}},
        {"Pad", {.kind = HR_STEP_PAD}, {padding, fill, mode}},
        {"RandomCrop",
         {.kind = HR_STEP_RANDOM_CROP},
         {size,
          padding,
          {"pad_if_needed", HR_FIELD_FLAG, &step->pad_if_needed, 1, NULL},
          fill,
          mode}},
        {"ColorJitter",
         {.kind = HR_STEP_COLOR_JITTER},
         {{"brightness", HR_FIELD_DOUBLE, more->jitter, 1, NULL},
          {"contrast", HR_FIELD_DOUBLE, more->jitter + 1, 1, NULL},
          {"saturation", HR_FIELD_DOUBLE, more->jitter + 2, 1, NULL},
          {"hue", HR_FIELD_DOUBLE, more->jitter + 3, 1, NULL}}},
        {"Grayscale",
         {HR_STEP_GRAYSCALE, .count = 1},
         {{"num_output_channels", HR_FIELD_INT, &step->count, 1, NULL}}},
        {"RandomGrayscale", {HR_STEP_RANDOM_GRAYSCALE, .probability = 0.1}, {chance}},
        {"GaussianBlur",
         {HR_STEP_GAUSSIAN_BLUR, .scale = {0.1, 2}},
         {{"kernel_size", HR_FIELD_INT, more->sides, 2, NULL},
          {"sigma", HR_FIELD_DOUBLE, step->scale, 2, NULL}}},
        {"RandAugment",
         {HR_STEP_RAND_AUGMENT, HR_FILTER_NEAREST, .count = 2, .magnitude = 9, .bins = 31},
         {{"num_ops", HR_FIELD_INT, &step->count, 1, NULL},
          {"magnitude", HR_FIELD_INT, &step->magnitude, 1, NULL},
          bins,
          filter,
          fill}},
        {"TrivialAugmentWide",
         {HR_STEP_TRIVIAL_AUGMENT_WIDE, HR_FILTER_NEAREST, .bins = 31},
         {bins, filter, fill}},
        {"RandomErasing",
         {HR_STEP_RANDOM_ERASING, .probability = 0.5, .scale = {0.02, 0.33}, .ratio = {0.3, 3.3}},
         {chance, scale, ratio, {"value", HR_FIELD_FLOAT, step->value, 3, NULL}}}};
    for (size_t index = 0; index < sizeof forms / sizeof *forms; index++)
        if (!strcmp(forms[index].name, name)) {
            *found = forms[index];
            *step = found->defaults;
            return true;
        }
    return false;
}

static hr_status finish_step(hr_document *document, hr_image_step *step, extras *more) {
    hr_status status = HR_OK;
    if (more->size)
        status = hr_read_field(document, more->size,
                               &(hr_field){"size", HR_FIELD_INT, more->sides, 2, NULL});
    bool width_first = step->kind == HR_STEP_GAUSSIAN_BLUR;
    step->height = more->sides[width_first];
    step->width = more->sides[!width_first];
    if (more->size && hr_list_length(more->size) == 1) {
        step->kind = HR_STEP_RESIZE_SHORTER;
        step->shorter = step->height;
    } else if (more->size && step->longest) {
        return hr_document_fail(document, more->size, "max_size goes only with a single size");
    }
    for (size_t index = 0; index < 4; index++) {
        double reach = more->jitter[index];
        if (reach < 0)
            step->probability = NAN; /* no recipe is valid with that */
        step->jitter[index][0] = reach == 0 ? 1 : index < 3 ? fmax(1 - reach, 0) : -reach;
        step->jitter[index][1] = reach == 0 ? 0 : index < 3 ? 1 + reach : reach;
    }
    return status;
}

static hr_status read_step(hr_document *document, const char *name, yaml_node_t *place,
                           yaml_node_t *arguments, hr_image_recipe *recipe) {
    if (recipe->step_count == HR_MAX_IMAGE_STEPS)
        return hr_document_fail(document, place, "a recipe has at most %d steps",
                                HR_MAX_IMAGE_STEPS);
    hr_image_step *step = &recipe->steps[recipe->step_count++];
    extras more = {0};
    step_form form;
    if (!find_step(name, step, &more, &form))
        return hr_document_fail(document, place, "%s is no native step; %s", name,
                                strchr(name, ':') ? "put a space after the colon"
                                                  : "`headrace serve` runs any transform");
    if ((recipe->output == HR_OUTPUT_FLOATS) != (step->kind == HR_STEP_RANDOM_ERASING))
        return hr_document_fail(document, place, "%s goes %s ToTensor", name,
                                step->kind == HR_STEP_RANDOM_ERASING ? "after" : "before");
    hr_status status = HR_OK;
    if (arguments && arguments->type == YAML_MAPPING_NODE)
        status = hr_read_fields(document, arguments, form.fields);
    else if (arguments && hr_list_length(arguments))
        status = hr_read_field(document, arguments, form.fields);
    if (!status)
        status = finish_step(document, step, &more);
    if (!status && hr_recipe_check(recipe, NULL))
        return hr_document_fail(document, place,
                                "%s lacks a size, has a value out of range, or "
                                "follows RandomErasing",
                                name);
    return status;
}

static hr_status read_normalisation(hr_document *document, yaml_node_t *place,
                                    yaml_node_t *arguments, hr_image_recipe *recipe) {
    const hr_field fields[] = {{"mean", HR_FIELD_FLOAT, recipe->mean, 3, NULL},
                               {"std", HR_FIELD_FLOAT, recipe->deviation, 3, NULL},
                               {0}};
    if (!arguments)
        return hr_document_fail(document, place, "Normalize needs mean and std");
    hr_status status = hr_read_fields(document, arguments, fields);
    if (!status && hr_recipe_check(recipe, NULL))
        return hr_document_fail(document, place, "Normalize cannot have a std of 0");
    return status;
}

hr_status hr_read_images(hr_document *document, yaml_node_t *node, hr_image_recipe *recipe) {
    *recipe = (hr_image_recipe){
        .deviation = {1, 1, 1}, .max_pixels = PILLOWS_PIXEL_LIMIT, .output = HR_OUTPUT_BYTES};
    hr_status status = HR_OK;
    const char *last = "";
    for (size_t index = 0; !status && index < hr_list_length(node); index++) {
        yaml_node_t *item = hr_list_item(document, node, index);
        yaml_node_t *arguments = NULL;
        if (item->type == YAML_MAPPING_NODE &&
            item->data.mapping.pairs.top - item->data.mapping.pairs.start == 1) {
            const yaml_node_pair_t *pair = item->data.mapping.pairs.start;
            arguments = yaml_document_get_node(&document->tree, pair->value);
            item = yaml_document_get_node(&document->tree, pair->key);
        }
        const char *name = hr_node_text(item);
        if (!name)
            return hr_document_fail(document, item, "a step is `- Name` or `- Name: arguments`");
        if (!strcmp(name, "ToTensor")) {
            recipe->output = HR_OUTPUT_FLOATS;
            status = arguments ? hr_read_fields(document, arguments, &(hr_field){0}) : HR_OK;
        } else if (strcmp(name, "Normalize") != 0) {
            status = read_step(document, name, item, arguments, recipe);
        } else if (strcmp(last, "ToTensor") != 0) {
            status = hr_document_fail(document, item, "Normalize goes right after ToTensor");
        } else {
            status = read_normalisation(document, item, arguments, recipe);
        }
        last = name;
    }
    return status;
}

hr_status hr_read_speech(hr_document *document, yaml_node_t *node, hr_speech_recipe *recipe) {
    *recipe = (hr_speech_recipe){.mel = {16000, 80, 512, 400, 160, 0, NAN, false, 1e-6F},
                                 .frequency_width = 27,
                                 .time_width = 100,
                                 .time_share = 1,
                                 .splice = 1};
    hr_mel_settings *mel = &recipe->mel;
    int scale = 0;
    const hr_field fields[] = {{"sample_rate", HR_FIELD_INT, &mel->rate, 1, NULL},
                               {"n_mels", HR_FIELD_INT, &mel->mels, 1, NULL},
                               {"n_fft", HR_FIELD_INT, &mel->fft, 1, NULL},
                               {"win_length", HR_FIELD_INT, &mel->window, 1, NULL},
                               {"hop_length", HR_FIELD_INT, &mel->hop, 1, NULL},
                               {"f_min", HR_FIELD_DOUBLE, &mel->low, 1, NULL},
                               {"f_max", HR_FIELD_DOUBLE, &mel->high, 1, NULL},
                               {"mel_scale", HR_FIELD_CHOICE, &scale, 1, "htk, slaney"},
                               {"log_offset", HR_FIELD_FLOAT, &mel->floor, 1, NULL},
                               {"normalize", HR_FIELD_FLAG, &recipe->normalise, 1, NULL},
                               {"freq_masks", HR_FIELD_INT, &recipe->frequency_masks, 1, NULL},
                               {"freq_mask_width", HR_FIELD_INT, &recipe->frequency_width, 1, NULL},
                               {"time_masks", HR_FIELD_INT, &recipe->time_masks, 1, NULL},
                               {"time_mask_width", HR_FIELD_INT, &recipe->time_width, 1, NULL},
                               {"time_mask_share", HR_FIELD_DOUBLE, &recipe->time_share, 1, NULL},
                               {"splice", HR_FIELD_INT, &recipe->splice, 1, NULL},
                               {0}};
    hr_status status = hr_read_fields(document, node, fields);
    mel->slaney = scale;
    mel->high = isnan(mel->high) ? floor(mel->rate / 2.0) : mel->high;
    return status;
}

hr_status hr_read_volumes(hr_document *document, yaml_node_t *node, hr_volume_recipe *recipe,
                          const char **masks) {
    *recipe = (hr_volume_recipe){.gain = {0.7, 1.3}, .noise = 0.1};
    int dtype = 0;
    const hr_field fields[] = {{"masks", HR_FIELD_PATH, masks, 1, NULL},
                               {"crop", HR_FIELD_INT, recipe->sides, 3, NULL},
                               {"foreground", HR_FIELD_DOUBLE, &recipe->foreground, 1, NULL},
                               {"flip", HR_FIELD_DOUBLE, &recipe->flip, 1, NULL},
                               {"brightness", HR_FIELD_DOUBLE, &recipe->brighten, 1, NULL},
                               {"brightness_range", HR_FIELD_DOUBLE, recipe->gain, 2, NULL},
                               {"noise", HR_FIELD_DOUBLE, &recipe->add_noise, 1, NULL},
                               {"noise_std", HR_FIELD_DOUBLE, &recipe->noise, 1, NULL},
                               {"dtype", HR_FIELD_CHOICE, &dtype, 1, "float32, float16"},
                               {0}};
    hr_status status = hr_read_fields(document, node, fields);
    recipe->halves = dtype;
    if (!status && !*masks)
        return hr_document_fail(document, node, "volumes need masks, a folder");
    return status;
}

/* Recipes, copied out of Python's tuples into routines. */
#include "bindings/extension/extension.h"

static bool parse_step(PyObject *description, hr_image_step *step) {
    int kind = 0;
    int filter = 0;
    int v2 = 0;
    int rows_first = 0;
    int mode = 0;
    int if_needed = 0;
    PyObject *choices = NULL;
    int *pad = step->padding;
    double(*jitter)[2] = step->jitter;
    if (!PyArg_Parse(description, "(iiiiii(dd)(dd)dp(iiii)ip(bbb)iii((dd)(dd)(dd)(dd))(fff)pO!)",
                     &kind, &filter, &step->height, &step->width, &step->shorter, &step->longest,
                     &step->scale[0], &step->scale[1], &step->ratio[0], &step->ratio[1],
                     &step->probability, &v2, &pad[0], &pad[1], &pad[2], &pad[3], &mode, &if_needed,
                     &step->fill[0], &step->fill[1], &step->fill[2], &step->count, &step->magnitude,
                     &step->bins, &jitter[0][0], &jitter[0][1], &jitter[1][0], &jitter[1][1],
                     &jitter[2][0], &jitter[2][1], &jitter[3][0], &jitter[3][1], &step->value[0],
                     &step->value[1], &step->value[2], &rows_first, &PyTuple_Type, &choices))
        return false;
    for (Py_ssize_t index = 0; index < PyTuple_Size(choices) && index < HR_MAX_CHOICES; index++)
        if (!PyArg_Parse(PyTuple_GetItem(choices, index), "i", &step->choices[index]))
            return false;
    step->v2 = v2;
    step->rows_first = rows_first;
    step->pad_mode = (hr_pad_mode)mode;
    step->pad_if_needed = if_needed;
    step->kind = (hr_step_kind)kind;
    step->filter = (hr_filter)filter;
    return true;
}

static int parse_image_recipe(PyObject *description, void *result) {
    hr_image_recipe *recipe = result;
    PyObject *steps = NULL;
    unsigned long long max_pixels = 0;
    int passes = 0;
    int output = 0;
    int upright = 0;
    int reduce = 0;
    *recipe = (hr_image_recipe){0};
    float *mean = recipe->mean;
    float *deviation = recipe->deviation;
    if (!PyArg_Parse(description, "(O!(fff)(fff)Kiipp)", &PyTuple_Type, &steps, &mean[0], &mean[1],
                     &mean[2], &deviation[0], &deviation[1], &deviation[2], &max_pixels, &passes,
                     &output, &upright, &reduce))
        return 0;
    recipe->max_pixels = max_pixels;
    recipe->output = (hr_image_output)output;
    recipe->passes = (hr_passes)passes;
    recipe->upright = upright;
    recipe->reduce = reduce;
    recipe->step_count = (size_t)PyTuple_Size(steps);
    for (size_t index = 0; index < recipe->step_count && index < HR_MAX_IMAGE_STEPS; index++)
        if (!parse_step(PyTuple_GetItem(steps, (Py_ssize_t)index), &recipe->steps[index]))
            return 0;
    return 1;
}

static int parse_store(PyObject *description, void *result) {
    hr_store_file *store = result;
    Py_ssize_t size = 0;
    int parsed = PyArg_Parse(description, "(in)", &store->descriptor, &size);
    store->size = (size_t)size;
    return parsed;
}

PyObject *image_routine(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_image_recipe recipe;
    hr_store_file store = {0};
    PyObject *masks = Py_None;
    if (!PyArg_ParseTuple(arguments, "O&|O&O", parse_image_recipe, &recipe, parse_store, &store,
                          &masks))
        return NULL;
    hr_routine *routine = NULL;
    hr_error error;
    if (masks == Py_None)
        (void)hr_image_routine(&routine, &recipe, store, &error);
    else
        (void)hr_detection_routine(&routine, &recipe, masks == Py_True, store, &error);
    return wrap_routine(routine, &error);
}

PyObject *decoding_routine(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_image_recipe recipe;
    int stock = 0;
    if (!PyArg_ParseTuple(arguments, "O&p", parse_image_recipe, &recipe, &stock))
        return NULL;
    hr_routine *routine = NULL;
    hr_error error;
    (void)hr_decoding_routine(&routine, &recipe, stock, &error);
    return wrap_routine(routine, &error);
}

PyObject *speech_routine(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_speech_recipe recipe = {0};
    hr_mel_settings *mel = &recipe.mel;
    int slaney = 0;
    int normalise = 0;
    if (!PyArg_ParseTuple(arguments, "iiiiiddpfpiiiidi", &mel->rate, &mel->mels, &mel->fft,
                          &mel->window, &mel->hop, &mel->low, &mel->high, &slaney, &mel->floor,
                          &normalise, &recipe.frequency_masks, &recipe.frequency_width,
                          &recipe.time_masks, &recipe.time_width, &recipe.time_share,
                          &recipe.splice))
        return NULL;
    mel->slaney = slaney;
    recipe.normalise = normalise;
    hr_routine *routine = NULL;
    hr_error error;
    (void)hr_speech_routine(&routine, &recipe, &error);
    return wrap_routine(routine, &error);
}

PyObject *volume_routine(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_volume_recipe recipe = {0};
    hr_store_file store = {0};
    int halves = 0;
    if (!PyArg_ParseTuple(arguments, "(iii)dddd(dd)dpO&", &recipe.sides[0], &recipe.sides[1],
                          &recipe.sides[2], &recipe.foreground, &recipe.flip, &recipe.brighten,
                          &recipe.add_noise, &recipe.gain[0], &recipe.gain[1], &recipe.noise,
                          &halves, parse_store, &store))
        return NULL;
    recipe.halves = halves;
    hr_routine *routine = NULL;
    hr_error error;
    (void)hr_volume_routine(&routine, &recipe, store, &error);
    return wrap_routine(routine, &error);
}

PyObject *volume_check_routine(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    hr_routine *routine = NULL;
    hr_error error;
    (void)hr_volume_check_routine(&routine, &error);
    return wrap_routine(routine, &error);
}

PyObject *finish_image(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_node node = {.kind = HR_KIND_IMAGE, .array = {NULL, {HR_UNSIGNED, 8}, 3, {0, 0, 3}}};
    float *mean = node.finish.mean;
    float *deviation = node.finish.deviation;
    Py_ssize_t size = 0;
    int width = 0;
    int height = 0;
    if (!PyArg_ParseTuple(arguments, "y#(ii)(fff)(fff)", &node.array.data, &size, &width, &height,
                          &mean[0], &mean[1], &mean[2], &deviation[0], &deviation[1],
                          &deviation[2]))
        return NULL;
    node.array.shape[0] = height;
    node.array.shape[1] = width;
    if (!size || !hr_array_bytes(&node.array, &node.count) || node.count != (size_t)size)
        return PyErr_Format(PyExc_ValueError,
                            "these are not the bytes of an RGB image of that size");
    return copy_to_tensor(&node);
}

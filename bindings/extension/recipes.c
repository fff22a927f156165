/* Recipes, copied out of Python's tuples into routines. */
#include "bindings/extension/extension.h"

#include "workers/routines/routine.h"

static int parse_image_recipe(PyObject *described, void *result) {
    hr_image_recipe *recipe = result;
    if (!read_tuple(TUPLE_IMAGE_RECIPE, described, recipe))
        return 0;
    PyObject *steps = PyObject_GetAttrString(described, "steps");
    Py_ssize_t count = steps ? PyTuple_Size(steps) : -1;
    bool parsed = count >= 0;
    recipe->step_count = (size_t)count;
    for (Py_ssize_t index = 0; parsed && index < count && index < HR_MAX_IMAGE_STEPS; index++)
        parsed = read_tuple(TUPLE_STEP, PyTuple_GetItem(steps, index), &recipe->steps[index]);
    Py_XDECREF(steps);
    return parsed;
}

static int parse_store(PyObject *described, void *store) {
    return read_tuple(TUPLE_STORE_FILE, described, store);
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

PyObject *speech_routine(PyObject *module, PyObject *described) {
    (void)module;
    hr_speech_recipe recipe;
    if (!read_tuple(TUPLE_SPEECH_RECIPE, described, &recipe))
        return NULL;
    hr_routine *routine = NULL;
    hr_error error;
    (void)hr_speech_routine(&routine, &recipe, &error);
    return wrap_routine(routine, &error);
}

PyObject *volume_routine(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_volume_recipe recipe;
    hr_store_file store;
    PyObject *described = NULL;
    if (!PyArg_ParseTuple(arguments, "OO&", &described, parse_store, &store) ||
        !read_tuple(TUPLE_VOLUME_RECIPE, described, &recipe))
        return NULL;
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

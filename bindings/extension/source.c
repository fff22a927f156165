/* _core.ImageSource: a recipe and its files, copied out of Python. */
#include "bindings/extension/extension.h"

static bool parse_step(PyObject *description, hr_image_step *step) {
    int kind = 0;
    int filter = 0;
    if (!PyArg_Parse(description, "(iiiiii(dd)(dd)d)", &kind, &filter, &step->height, &step->width,
                     &step->shorter, &step->longest, &step->scale[0], &step->scale[1],
                     &step->ratio[0], &step->ratio[1], &step->probability))
        return false;
    step->kind = (hr_step_kind)kind;
    step->filter = (hr_filter)filter;
    return true;
}

static bool parse_recipe(PyObject *description, hr_image_recipe *recipe) {
    PyObject *steps = NULL;
    unsigned long long max_pixels = 0;
    int passes = 0;
    *recipe = (hr_image_recipe){0};
    float *mean = recipe->mean;
    float *deviation = recipe->deviation;
    if (!PyArg_Parse(description, "(O!(fff)(fff)Ki)", &PyTuple_Type, &steps, &mean[0], &mean[1],
                     &mean[2], &deviation[0], &deviation[1], &deviation[2], &max_pixels, &passes))
        return false;
    recipe->max_pixels = max_pixels;
    recipe->passes = (hr_passes)passes;
    recipe->step_count = (size_t)PyTuple_Size(steps);
    for (size_t index = 0; index < recipe->step_count && index < HR_MAX_IMAGE_STEPS; index++)
        if (!parse_step(PyTuple_GetItem(steps, (Py_ssize_t)index), &recipe->steps[index]))
            return false;
    hr_error error;
    if (!hr_image_recipe_check(recipe, &error))
        return true;
    raise_error(&error);
    return false;
}

PyObject *check_recipe(PyObject *module, PyObject *description) {
    (void)module;
    hr_image_recipe recipe;
    return parse_recipe(description, &recipe) ? Py_NewRef(Py_None) : NULL;
}

/* `encoded` keeps the bytes that `paths` points into. */
static bool parse_samples(PyObject *samples, PyObject *encoded, const char **paths,
                          int64_t *labels) {
    for (Py_ssize_t index = 0; index < PyList_Size(encoded); index++) {
        PyObject *sample = PyList_GetItem(samples, index);
        PyObject *path = NULL;
        PyObject *label = NULL;
        PyObject *bytes = NULL;
        if (!sample || !PyArg_Parse(sample, "(OO)", &path, &label))
            return false;
        if (!PyLong_CheckExact(label)) {
            PyErr_Format(PyExc_TypeError, "the label of sample %zd is not an int", index);
            return false;
        }
        labels[index] = PyLong_AsLongLong(label);
        if (PyErr_Occurred() || !PyUnicode_FSConverter(path, &bytes) ||
            PyList_SetItem(encoded, index, bytes))
            return false;
        paths[index] = PyBytes_AsString(bytes);
    }
    return true;
}

static PyObject *source_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *samples = NULL;
    PyObject *description = NULL;
    hr_image_recipe recipe;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &samples, &description) ||
        !parse_recipe(description, &recipe))
        return NULL;
    size_t count = (size_t)PyList_Size(samples);
    PyObject *encoded = PyList_New((Py_ssize_t)count);
    const char **paths = calloc(count + 1, sizeof *paths);
    int64_t *labels = calloc(count + 1, sizeof *labels);
    source_object *self = NULL;
    hr_error error;
    if (!encoded || !paths || !labels)
        PyErr_NoMemory();
    else if (parse_samples(samples, encoded, paths, labels))
        self = new_instance(type);
    if (self && hr_source_create_images(&self->source, paths, labels, count, &recipe, &error)) {
        Py_CLEAR(self);
        raise_error(&error);
    }
    Py_XDECREF(encoded);
    free(paths);
    free(labels);
    return (PyObject *)self;
}

static void source_dealloc(PyObject *self) {
    hr_source_release(((source_object *)self)->source);
    free_instance(self);
}

static PyType_Slot slots[] = {{Py_tp_new, source_new}, {Py_tp_dealloc, source_dealloc}, {0, NULL}};

PyType_Spec source_spec = {"headrace._core.ImageSource", sizeof(source_object), 0,
                           Py_TPFLAGS_DEFAULT, slots};

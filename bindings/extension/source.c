/* _core.ImageSource and _core.ImagePipeline: a recipe copied out of Python, with its files for the
 * threads, or alone for a worker process. */
#include "bindings/extension/extension.h"

static bool parse_step(PyObject *description, hr_image_step *step) {
    int kind = 0;
    int filter = 0;
    int v2 = 0;
    int rows_first = 0;
    int mode = 0;
    int if_needed = 0;
    int *pad = step->padding;
    double(*jitter)[2] = step->jitter;
    if (!PyArg_Parse(description, "(iiiiii(dd)(dd)dp(iiii)ip(bbb)iii((dd)(dd)(dd)(dd))(fff)p)",
                     &kind, &filter, &step->height, &step->width, &step->shorter, &step->longest,
                     &step->scale[0], &step->scale[1], &step->ratio[0], &step->ratio[1],
                     &step->probability, &v2, &pad[0], &pad[1], &pad[2], &pad[3], &mode, &if_needed,
                     &step->fill[0], &step->fill[1], &step->fill[2], &step->count, &step->magnitude,
                     &step->bins, &jitter[0][0], &jitter[0][1], &jitter[1][0], &jitter[1][1],
                     &jitter[2][0], &jitter[2][1], &jitter[3][0], &jitter[3][1], &step->value[0],
                     &step->value[1], &step->value[2], &rows_first))
        return false;
    step->v2 = v2;
    step->rows_first = rows_first;
    step->pad_mode = (hr_pad_mode)mode;
    step->pad_if_needed = if_needed;
    step->kind = (hr_step_kind)kind;
    step->filter = (hr_filter)filter;
    return true;
}

static bool parse_recipe(PyObject *description, hr_image_recipe *recipe) {
    PyObject *steps = NULL;
    unsigned long long max_pixels = 0;
    int passes = 0;
    int output = 0;
    *recipe = (hr_image_recipe){0};
    float *mean = recipe->mean;
    float *deviation = recipe->deviation;
    if (!PyArg_Parse(description, "(O!(fff)(fff)Kii)", &PyTuple_Type, &steps, &mean[0], &mean[1],
                     &mean[2], &deviation[0], &deviation[1], &deviation[2], &max_pixels, &passes,
                     &output))
        return false;
    recipe->max_pixels = max_pixels;
    recipe->output = (hr_image_output)output;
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

typedef struct pipeline_object {
    PyObject_HEAD
    hr_image_recipe recipe;
    void *local;
} pipeline_object;

static PyObject *pipeline_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *description = NULL;
    pipeline_object *self =
        PyArg_ParseTuple(arguments, "O", &description) ? new_instance(type) : NULL;
    if (self && !parse_recipe(description, &self->recipe))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* It keeps the GIL, which guards its working memory; a worker process has no other work. */
static PyObject *pipeline_run(PyObject *object, PyObject *arguments) {
    pipeline_object *self = (pipeline_object *)object;
    const char *path = NULL;
    unsigned long long seed = 0;
    if (!PyArg_ParseTuple(arguments, "yK", &path, &seed))
        return NULL;
    hr_node node;
    unsigned draws = 0;
    hr_error error;
    hr_status status =
        hr_image_load(&self->local, &self->recipe, path, seed, &node, &draws, &error);
    if (status)
        return status == HR_ERROR_LIMIT ? raise_error(&error) : Py_NewRef(Py_None);
    return Py_BuildValue("NI", copy_to_tensor(&node), draws);
}

static PyObject *pipeline_finish(PyObject *object, PyObject *arguments) {
    const hr_image_recipe *recipe = &((pipeline_object *)object)->recipe;
    char *pixels = NULL;
    Py_ssize_t size = 0;
    int width = 0;
    int height = 0;
    if (!PyArg_ParseTuple(arguments, "y#(ii)", &pixels, &size, &width, &height))
        return NULL;
    hr_node node = {.kind = HR_KIND_IMAGE,
                    .array = {pixels, {HR_UNSIGNED, 8}, 3, {height, width, 3}}};
    if (!size || !hr_array_bytes(&node.array, &node.count) || node.count != (size_t)size)
        return PyErr_Format(PyExc_ValueError,
                            "these are not the bytes of an RGB image of that size");
    memcpy(node.finish.mean, recipe->mean, sizeof recipe->mean);
    memcpy(node.finish.deviation, recipe->deviation, sizeof recipe->deviation);
    return copy_to_tensor(&node);
}

static void pipeline_dealloc(PyObject *self) {
    hr_image_free_local(((pipeline_object *)self)->local);
    free_instance(self);
}

static PyMethodDef pipeline_methods[] = {{"run", pipeline_run, METH_VARARGS, NULL},
                                         {"finish", pipeline_finish, METH_VARARGS, NULL},
                                         {NULL, NULL, 0, NULL}};

static PyType_Slot pipeline_slots[] = {{Py_tp_new, pipeline_new},
                                       {Py_tp_dealloc, pipeline_dealloc},
                                       {Py_tp_methods, pipeline_methods},
                                       {0, NULL}};

PyType_Spec pipeline_spec = {"headrace._core.ImagePipeline", sizeof(pipeline_object), 0,
                             Py_TPFLAGS_DEFAULT, pipeline_slots};

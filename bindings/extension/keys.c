/* The sampler's keys, on their way into a Runtime and back out. */
#include "bindings/extension/extension.h"

typedef struct converted {
    PyObject *objects; /* a tuple */
    PyObject *names;   /* keeps the bytes that `keys` point into */
    hr_key *keys;
    size_t count;
} converted;

static bool convert_key(PyObject *object, PyObject *names, hr_key *key) {
    int overflow = !PyLong_CheckExact(object);
    if (!overflow)
        key->number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow)
        return true;
    PyObject *described = PyObject_CallFunctionObjArgs(hooks.describe_key, object, NULL);
    long long number = 0;
    const char *name = NULL;
    Py_ssize_t size = 0;
    bool done = described && PyArg_ParseTuple(described, "Ly#", &number, &name, &size) &&
                !PyList_Append(names, described);
    *key = (hr_key){.number = number, .name = name, .name_size = (size_t)size};
    Py_XDECREF(described);
    return done;
}

/* Runs Python code, which may close the runtime. `release` is needed even if this fails. */
static bool convert(PyObject *iterable, converted *batch) {
    *batch = (converted){.objects = PySequence_Tuple(iterable)};
    batch->names = batch->objects ? PyList_New(0) : NULL;
    if (!batch->names)
        return false;
    batch->count = (size_t)PyTuple_Size(batch->objects);
    batch->keys = calloc(batch->count + 1, sizeof *batch->keys);
    if (!batch->keys) {
        PyErr_NoMemory();
        return false;
    }
    for (size_t index = 0; index < batch->count; index++)
        if (!convert_key(PyTuple_GetItem(batch->objects, (Py_ssize_t)index), batch->names,
                         &batch->keys[index]))
            return false;
    return true;
}

static void release(converted *batch) {
    Py_XDECREF(batch->objects);
    Py_XDECREF(batch->names);
    free(batch->keys);
}

PyObject *runtime_draw(PyObject *self, PyObject *keys) {
    converted batch;
    hr_loader *loader = convert(keys, &batch) ? loader_of(self) : NULL;
    if (loader)
        hr_loader_draw(loader, batch.keys, batch.count);
    PyObject *list = loader ? PyList_New((Py_ssize_t)batch.count) : NULL;
    for (size_t index = 0; list && index < batch.count; index++)
        set_item(&list, index,
                 build_tuple(TUPLE_DRAWN, "KKK", (unsigned long long)batch.keys[index].position,
                             (unsigned long long)batch.keys[index].seeds.usual,
                             (unsigned long long)batch.keys[index].seeds.fixed));
    release(&batch);
    return list;
}

static bool read_drawn(PyObject *drawn, const converted *batch) {
    for (size_t index = 0; index < batch->count; index++) {
        PyObject *one = PyList_GetItem(drawn, (Py_ssize_t)index);
        hr_key *key = &batch->keys[index];
        if (!one ||
            !PyArg_Parse(one, "(kkk)", &key->position, &key->seeds.usual, &key->seeds.fixed))
            return false;
    }
    return true;
}

static bool remember_odd_keys(runtime_object *self, const converted *batch) {
    bool remembered = true;
    for (size_t index = 0; remembered && index < batch->count; index++) {
        if (!batch->keys[index].name_size)
            continue;
        PyObject *place = PyLong_FromUnsignedLongLong(batch->keys[index].position);
        remembered = place && !PyDict_SetItem(self->odd_keys, place,
                                              PyTuple_GetItem(batch->objects, (Py_ssize_t)index));
        Py_XDECREF(place);
    }
    return remembered;
}

PyObject *runtime_submit(PyObject *self, PyObject *arguments) {
    PyObject *keys = NULL;
    PyObject *drawn = NULL;
    unsigned long long number = 0;
    int firm = 0;
    const char *lateness = NULL;
    Py_ssize_t lateness_size = 0;
    size_t slot = 0;
    if (!PyArg_ParseTuple(arguments, "OKpOy#|k", &keys, &number, &firm, &drawn, &lateness,
                          &lateness_size, &slot))
        return NULL;
    converted batch;
    bool usable = convert(keys, &batch) && (drawn == Py_None || read_drawn(drawn, &batch));
    hr_loader *loader = usable ? loader_of(self) : NULL;
    if (loader && drawn == Py_None)
        hr_loader_draw(loader, batch.keys, batch.count);
    hr_submission submission = {batch.keys, batch.count, number, firm, NULL, slot};
    if ((size_t)lateness_size == batch.count * sizeof(int32_t))
        submission.lateness = (const int32_t *)(const void *)lateness;
    PyObject *result = NULL;
    hr_error error;
    if (loader && remember_odd_keys((runtime_object *)self, &batch))
        result = hr_loader_submit_keys(loader, &submission, &error) ? raise_error(&error)
                                                                    : Py_NewRef(Py_None);
    release(&batch);
    return result;
}

PyObject *runtime_guess(PyObject *self, PyObject *arguments) {
    PyObject *keys = NULL;
    unsigned long long number = 0;
    int loose = 0;
    if (!PyArg_ParseTuple(arguments, "OKp", &keys, &number, &loose))
        return NULL;
    converted batch;
    hr_loader *loader = convert(keys, &batch) ? loader_of(self) : NULL;
    hr_error error;
    hr_status status =
        loader ? hr_loader_guess(loader, batch.keys, batch.count, number, loose, &error) : HR_OK;
    release(&batch);
    return status ? raise_error(&error) : loader ? Py_NewRef(Py_None) : NULL;
}

PyObject *runtime_next_failure(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_loader *loader = loader_of(self);
    if (!loader)
        return NULL;
    hr_key key;
    hr_value value;
    hr_status status = hr_loader_next_failure(loader, &key, &value);
    if (status)
        return status == HR_END ? Py_NewRef(Py_None) : PyErr_NoMemory();
    bool failed = true;
    PyObject *problem = decode_value(&value, &failed);
    hr_value_free(&value);
    if (!problem)
        return NULL;
    return build_tuple(TUPLE_FAILED_SAMPLE, "KKNN", (unsigned long long)key.position,
                       (unsigned long long)key.seeds.usual,
                       original_key((runtime_object *)self, key.number, key.position, false),
                       problem);
}

PyObject *runtime_resolve_failure(PyObject *self, PyObject *replacement) {
    converted batch;
    hr_loader *loader = convert(replacement, &batch) ? loader_of(self) : NULL;
    hr_status status =
        loader ? hr_loader_resolve_failure(loader, batch.count ? batch.keys : NULL) : HR_OK;
    release(&batch);
    if (status == HR_ERROR_MEMORY)
        return PyErr_NoMemory();
    return loader ? Py_NewRef(Py_None) : NULL;
}

PyObject *original_key(runtime_object *self, int64_t number, uint64_t position, bool forget) {
    if (!PyDict_Size(self->odd_keys))
        return PyLong_FromLongLong(number);
    PyObject *place = PyLong_FromUnsignedLongLong(position);
    PyObject *key = place ? Py_XNewRef(PyDict_GetItemWithError(self->odd_keys, place)) : NULL;
    if (key && forget && PyDict_DelItem(self->odd_keys, place))
        Py_CLEAR(key);
    Py_XDECREF(place);
    return key || PyErr_Occurred() ? key : PyLong_FromLongLong(number);
}

PyObject *batch_keys(runtime_object *self, const hr_batch *batch) {
    size_t count = hr_batch_size(batch);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; list && index < count; index++)
        set_item(
            &list, index,
            original_key(self, hr_batch_key(batch, index), hr_batch_position(batch, index), true));
    return list;
}

PyObject *batch_positions(const hr_batch *batch) {
    size_t count = hr_batch_size(batch);
    unsigned long long first = count ? hr_batch_position(batch, 0) : 0;
    size_t run = 0;
    while (run < count && hr_batch_position(batch, run) == first + run)
        run++;
    if (run == count)
        return PyObject_CallFunction((PyObject *)&PyRange_Type, "KK", first, first + count);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; list && index < count; index++)
        set_item(&list, index, PyLong_FromUnsignedLongLong(hr_batch_position(batch, index)));
    return list;
}

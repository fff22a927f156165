/* _core.Source: a routine with a catalog of its own, for the loader's threads. */
#include "bindings/extension/extension.h"

#include "loader/catalog_source.h"

static PyObject *source_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    routine_object *routine = NULL;
    PyObject *common = NULL;
    hr_entries entries = {0};
    Py_ssize_t size = 0;
    PyObject *heap = NULL;
    unsigned char kind = 0;
    if (!PyArg_ParseTuple(arguments, "O!OIy#Sb", routine_type, &routine, &common, &entries.own,
                          &entries.values.data, &size, &heap, &kind) ||
        !read_tuple(TUPLE_ENTRY, common, &entries.common))
        return NULL;
    entries.values.size = (size_t)size;
    source_object *self = new_instance(type);
    hr_error error;
    if (self && hr_source_create_catalog(&self->source, routine->routine, &entries, bytes_of(heap),
                                         (hr_label_kind)kind, &error)) {
        Py_CLEAR(self);
        raise_error(&error);
    }
    return (PyObject *)self;
}

static PyObject *source_check(PyObject *self, PyObject *arguments) {
    long long first = 0;
    Py_ssize_t count = 0;
    Py_ssize_t threads = 0;
    PyObject *statuses = PyArg_ParseTuple(arguments, "Lnn", &first, &count, &threads)
                             ? PyBytes_FromStringAndSize(NULL, count)
                             : NULL;
    if (!statuses)
        return NULL;
    uint8_t *into = (uint8_t *)PyBytes_AsString(statuses);
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_source_check(((source_object *)self)->source, first, (size_t)count,
                                       (size_t)threads, into, &error);
    PyEval_RestoreThread(thread);
    if (!status)
        return statuses;
    Py_DECREF(statuses);
    return raise_error(&error);
}

static void source_dealloc(PyObject *self) {
    hr_source_release(((source_object *)self)->source);
    free_instance(self);
}

static PyMethodDef methods[] = {{"check", source_check, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, source_new}, {Py_tp_dealloc, source_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec source_spec = {"headrace._core.Source", sizeof(source_object), 0, Py_TPFLAGS_DEFAULT,
                           slots};

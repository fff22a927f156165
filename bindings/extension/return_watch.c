/* _core.ReturnWatch: calls a hook when a function has returned, with no tracer on while it runs.
 *
 * It is made a frame's f_trace, and so is released with the frame. That is in C because the
 * exception of a signal handler that ran in a __del__ would be lost; here it goes into a list. */
#include "bindings/extension/extension.h"

typedef struct watch_object {
    PyObject_HEAD
    PyObject *raised, *hook;
} watch_object;

static PyObject *watch_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *raised = NULL;
    PyObject *hook = NULL;
    watch_object *self = PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &raised, &hook)
                             ? new_instance(type)
                             : NULL;
    if (self) {
        self->raised = Py_NewRef(raised);
        self->hook = Py_NewRef(hook);
    }
    return (PyObject *)self;
}

/* Only if the function installs a tracer of its own. */
static PyObject *watch_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    (void)self;
    (void)arguments;
    (void)keywords;
    Py_RETURN_NONE;
}

static void call_hook(const watch_object *self) {
    PyObject *result = PyObject_CallNoArgs(self->hook);
    if (!result) {
        PyObject *error[3];
        PyErr_Fetch(&error[0], &error[1], &error[2]);
        PyErr_NormalizeException(&error[0], &error[1], &error[2]);
        if (PyList_Append(self->raised, error[1]))
            PyErr_WriteUnraisable(self->hook);
        for (size_t i = 0; i < 3; i++)
            Py_XDECREF(error[i]);
    }
    Py_XDECREF(result);
}

static void watch_dealloc(PyObject *object) {
    watch_object *self = (watch_object *)object;
    PyObject *passing[3];
    PyErr_Fetch(&passing[0], &passing[1], &passing[2]);
    call_hook(self);
    PyErr_Restore(passing[0], passing[1], passing[2]);
    Py_DECREF(self->raised);
    Py_DECREF(self->hook);
    free_instance(object);
}

static PyType_Slot slots[] = {
    {Py_tp_new, watch_new}, {Py_tp_call, watch_call}, {Py_tp_dealloc, watch_dealloc}, {0, NULL}};

PyType_Spec return_watch_spec = {"headrace._core.ReturnWatch", sizeof(watch_object), 0,
                                 Py_TPFLAGS_DEFAULT, slots};

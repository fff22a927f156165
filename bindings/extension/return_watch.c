/* _core.ReturnWatch: tells when a function has returned, with no hook installed while it runs.
 *
 * It is made a frame's f_trace, and so is released with the frame. That is in C because the
 * exception of a signal handler that ran in a __del__ would be lost. */
#include "bindings/extension/extension.h"

#include "workers/thread.h"

typedef struct watch_object {
    PyObject_HEAD
    PyObject *ended, *hook;
    unsigned long thread;
} watch_object;

static PyObject *watch_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *ended = NULL;
    PyObject *hook = NULL;
    watch_object *self =
        PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &ended, &hook) ? new_instance(type) : NULL;
    if (self) {
        self->ended = Py_NewRef(ended);
        self->hook = Py_NewRef(hook);
        self->thread = PyThread_get_thread_ident();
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

static void note_return(const watch_object *self) {
    PyObject *now = PyFloat_FromDouble(hr_now());
    PyObject *get = now && !PyList_Append(self->ended, now) ? PySys_GetObject("gettrace") : NULL;
    PyObject *tracer = get ? PyObject_CallNoArgs(get) : NULL;
    PyObject *set = tracer == Py_None ? PySys_GetObject("settrace") : NULL;
    if (set)
        Py_XDECREF(PyObject_CallFunctionObjArgs(set, self->hook, NULL));
    Py_XDECREF(tracer);
    Py_XDECREF(now);
}

static void watch_dealloc(PyObject *object) {
    watch_object *self = (watch_object *)object;
    PyObject *raised[3];
    PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
    if (!PyList_Size(self->ended) && self->thread == PyThread_get_thread_ident())
        note_return(self);
    PyErr_Restore(raised[0], raised[1], raised[2]);
    Py_DECREF(self->ended);
    Py_DECREF(self->hook);
    free_instance(object);
}

static PyType_Slot slots[] = {
    {Py_tp_new, watch_new}, {Py_tp_call, watch_call}, {Py_tp_dealloc, watch_dealloc}, {0, NULL}};

PyType_Spec return_watch_spec = {"headrace._core.ReturnWatch", sizeof(watch_object), 0,
                                 Py_TPFLAGS_DEFAULT, slots};

/* _core.Daemon: one hr_daemon, for one thread. headrace/_core.pyi describes the methods. */
#include "bindings/extension/extension.h"

#include "loader/daemon/daemon.h"

typedef struct daemon_object {
    PyObject_HEAD
    hr_daemon *daemon;
    PyObject *runtimes; /* a list that keeps them alive */
} daemon_object;

static hr_daemon *daemon_of(PyObject *object) {
    if (!((daemon_object *)object)->daemon)
        PyErr_SetString(PyExc_RuntimeError, "the daemon has been closed");
    return ((daemon_object *)object)->daemon;
}

/* A KeyList, whose bytes are empty where the list has NULL. */
static int parse_keys(PyObject *given, void *result) {
    hr_key_list *keys = result;
    PyObject *parts[3] = {0};
    if (!PyArg_Parse(given, "(kSSS)", &keys->count, parts, parts + 1, parts + 2))
        return 0;
    hr_bytes numbers = bytes_of(parts[0]);
    hr_bytes ends = bytes_of(parts[1]);
    keys->numbers = numbers.size ? (const void *)numbers.data : NULL;
    keys->ends = ends.size ? (const void *)ends.data : NULL;
    keys->names = bytes_of(parts[2]).data;
    if ((!numbers.size || numbers.size / 8 == keys->count) &&
        (!ends.size || (keys->count && ends.size / 8 == keys->count &&
                        keys->ends[keys->count - 1] == bytes_of(parts[2]).size)))
        return 1;
    PyErr_SetString(PyExc_ValueError, "the parts of a list of keys do not agree");
    return 0;
}

static PyObject *daemon_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"urls",     "token_file", "certificate_file", "key_file", "without_tls",
                            "wait_for", "max_jobs",   "memory_budget",    "seed",     NULL};
    hr_daemon_settings settings = {0};
    PyObject *urls = NULL;
    int without_tls = 0;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!O&O&O&pkkkk", names, &PyTuple_Type, &urls, parse_optional_bytes,
            &settings.token_file, parse_optional_bytes, &settings.certificate_file,
            parse_optional_bytes, &settings.key_file, &without_tls, &settings.wait_for,
            &settings.max_jobs, &settings.memory_budget, &settings.seed))
        return NULL;
    settings.without_tls = without_tls;
    if (PyTuple_Size(urls) > HR_MAX_LISTENERS)
        return PyErr_Format(PyExc_ValueError, "a daemon listens on at most %d URLs",
                            HR_MAX_LISTENERS);
    for (Py_ssize_t index = 0; index < PyTuple_Size(urls); index++)
        if (!PyArg_Parse(PyTuple_GetItem(urls, index), "y", &settings.urls[index]))
            return NULL;
    daemon_object *self = new_instance(type);
    hr_error error;
    if (self && !(self->runtimes = PyList_New(0))) {
        Py_CLEAR(self);
    } else if (self && hr_daemon_create(&self->daemon, &settings, &error)) {
        Py_CLEAR(self);
        raise_error(&error);
    }
    return (PyObject *)self;
}

static PyObject *daemon_add(PyObject *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name",       "runtime",    "keys",        "drawn",       "shuffled",
                            "free_order", "whole",      "collate",     "drop_last",   "batch_size",
                            "on_error",   "max_errors", "max_delay",   "fingerprint", "weight",
                            "keep",       "alias",      "description", NULL};
    hr_served_dataset served = {0};
    PyObject *runtime = NULL;
    int flags[7] = {0};
    int on_error = 0;
    if (!daemon_of(self) ||
        !PyArg_ParseTupleAndKeywords(
            arguments, keywords, "sO!O&ppppppkikkkdpss", names, &served.name, runtime_type,
            &runtime, parse_keys, &served.keys, flags, flags + 1, flags + 2, flags + 3, flags + 4,
            flags + 5, &served.batch_size, &on_error, &served.max_errors, &served.max_delay,
            &served.fingerprint, &served.weight, flags + 6, &served.alias, &served.description) ||
        !(served.loader = loader_of(runtime)) ||
        PyList_Append(((daemon_object *)self)->runtimes, runtime))
        return NULL;
    bool *targets[] = {&served.drawn,   &served.shuffled,  &served.free_order, &served.whole,
                       &served.collate, &served.drop_last, &served.keep};
    for (size_t index = 0; index < sizeof flags / sizeof *flags; index++)
        *targets[index] = flags[index];
    served.on_error = (hr_on_error)on_error;
    hr_error error;
    return hr_daemon_add(daemon_of(self), &served, &error) ? raise_error(&error)
                                                           : Py_NewRef(Py_None);
}

static PyObject *daemon_start(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_error error;
    if (!daemon_of(self))
        return NULL;
    return hr_daemon_start(daemon_of(self), &error) ? raise_error(&error) : Py_NewRef(Py_None);
}

static PyObject *daemon_wait(PyObject *self, PyObject *argument) {
    double timeout = 0;
    hr_daemon *daemon = PyArg_Parse(argument, "d", &timeout) ? daemon_of(self) : NULL;
    if (!daemon)
        return NULL;
    hr_draw_request request;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_daemon_wait(daemon, timeout, &request, &error);
    PyEval_RestoreThread(thread);
    if (status)
        return status == HR_AGAIN ? Py_NewRef(Py_None) : raise_error(&error);
    return tuple_of(TUPLE_KEY_REQUEST, &request);
}

static PyObject *daemon_give(PyObject *self, PyObject *arguments) {
    hr_draw_request request;
    hr_key_list keys;
    const char *problem = NULL;
    if (!daemon_of(self) || !PyArg_ParseTuple(arguments, "(kk)O&z", &request.dataset,
                                              &request.epoch, parse_keys, &keys, &problem))
        return NULL;
    hr_daemon_give(daemon_of(self), request, keys, problem);
    Py_RETURN_NONE;
}

static PyObject *daemon_close(PyObject *object, PyObject *unused) {
    (void)unused;
    daemon_object *self = (daemon_object *)object;
    hr_daemon_destroy(self->daemon);
    self->daemon = NULL;
    Py_RETURN_NONE;
}

static void daemon_dealloc(PyObject *object) {
    daemon_object *self = (daemon_object *)object;
    hr_daemon_destroy(self->daemon);
    Py_XDECREF(self->runtimes);
    free_instance(object);
}

static PyMethodDef methods[] = {
    {"add", (PyCFunction)(void (*)(void))daemon_add, METH_VARARGS | METH_KEYWORDS, NULL},
    {"start", daemon_start, METH_NOARGS, NULL},
    {"wait", daemon_wait, METH_O, NULL},
    {"give", daemon_give, METH_VARARGS, NULL},
    {"close", daemon_close, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, daemon_new}, {Py_tp_dealloc, daemon_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec daemon_spec = {"headrace._core.Daemon", sizeof(daemon_object), 0, Py_TPFLAGS_DEFAULT,
                           slots};

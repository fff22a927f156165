/* _core.Client: one hr_client. headrace/_core.pyi describes the methods. The caller lets one thread
 * at a time use it, but `close` may come from any thread at any time. */
#include "bindings/extension/extension.h"

#include "loader/daemon/client/client.h"

typedef struct client_object {
    PyObject_HEAD
    hr_client *client;
    bool closed, in_use;
} client_object;

static hr_client *client_of(PyObject *object) {
    client_object *self = (client_object *)object;
    if (!self->closed && !self->in_use)
        return self->client;
    PyErr_SetString(PyExc_RuntimeError,
                    self->closed ? "the connection has been closed" : "the connection is in use");
    return NULL;
}

static PyObject *client_close(PyObject *object, PyObject *unused) {
    (void)unused;
    client_object *self = (client_object *)object;
    hr_client *client = self->client;
    self->closed = true;
    if (!self->in_use) {
        self->client = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        hr_client_close(client);
        PyEval_RestoreThread(thread);
    }
    Py_RETURN_NONE;
}

/* Ends a use during which another thread could run. Passes `result` on. */
static PyObject *end_use(PyObject *object, PyObject *result) {
    client_object *self = (client_object *)object;
    self->in_use = false;
    if (self->closed)
        Py_DECREF(client_close(object, NULL));
    return result;
}

static void client_dealloc(PyObject *self) {
    hr_client_close(((client_object *)self)->client);
    free_instance(self);
}

static PyObject *client_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"url",     "dataset",    "name",      "token", "token_file",
                            "ca_file", "batch_size", "drop_last", "rank",  "world_size",
                            "timeout", "supplier",   NULL};
    const char *url = NULL;
    hr_client_settings settings = {0};
    hr_supplier *supplier = NULL;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "yzzzO&O&kikkdO&", names, &url, &settings.dataset, &settings.name,
            &settings.token, parse_optional_bytes, &settings.token_file, parse_optional_bytes,
            &settings.ca_file, &settings.batch_size, &settings.drop_last, &settings.rank,
            &settings.world_size, &settings.timeout, parse_supplier, &supplier))
        return NULL;
    client_object *self = new_instance(type);
    hr_error error;
    if (self && hr_client_start(&self->client, url, &settings, supplier, &error)) {
        Py_CLEAR(self);
        raise_error(&error);
    }
    return (PyObject *)self;
}

static PyObject *describe(hr_batch *batch) {
    bool failed = false;
    const hr_value *value = hr_batch_value(batch, &failed);
    PyObject *keys = PyList_New((Py_ssize_t)hr_batch_size(batch));
    for (size_t index = 0; keys && index < hr_batch_size(batch); index++)
        set_item(&keys, index, PyLong_FromLongLong(hr_batch_key(batch, index)));
    PyObject *data = keys ? decode_value(value, &failed) : NULL;
    return build_tuple(TUPLE_DELIVERY, "iNNN()iy#", HR_OK, data, PyBool_FromLong(failed), keys, 0,
                       value->unfinished,
                       (Py_ssize_t)(value->unfinished_count * sizeof *value->unfinished));
}

/* Waits for the daemon's welcome, or for a batch. */
static PyObject *wait_for(PyObject *self, PyObject *argument, bool for_batch) {
    double timeout = 0;
    hr_client *client = PyArg_Parse(argument, "d", &timeout) ? client_of(self) : NULL;
    if (!client)
        return NULL;
    hr_batch *batch = NULL;
    hr_error error;
    ((client_object *)self)->in_use = true;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = for_batch ? hr_client_peek(client, timeout, &batch, &error)
                                 : hr_client_await(client, timeout, &error);
    PyEval_RestoreThread(thread);
    if (status == HR_AGAIN)
        return end_use(self, no_delivery(status, PyUnicode_FromFormat("%s", error.message)));
    if (status && status != HR_END)
        return end_use(self, raise_error(&error));
    return end_use(self, batch ? describe(batch) : no_delivery(status, Py_NewRef(Py_None)));
}

static PyObject *client_terms(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_client *client = client_of(self);
    return client ? build_tuple(TUPLE_TERMS, "kk", hr_client_length(client),
                                hr_client_batch_size(client))
                  : NULL;
}

static PyObject *client_join(PyObject *self, PyObject *argument) {
    return wait_for(self, argument, false);
}

static PyObject *client_peek(PyObject *self, PyObject *argument) {
    return wait_for(self, argument, true);
}

static PyObject *client_accept(PyObject *self, PyObject *unused) {
    (void)unused;
    if (!client_of(self))
        return NULL;
    hr_batch_release(hr_client_accept(client_of(self)));
    Py_RETURN_NONE;
}

static PyObject *client_begin_epoch(PyObject *self, PyObject *arguments) {
    uint64_t epoch = 0;
    if (!PyArg_ParseTuple(arguments, "|k", &epoch) || !client_of(self))
        return NULL;
    hr_client_begin_epoch_at(client_of(self), epoch);
    Py_RETURN_NONE;
}

static PyObject *client_save(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_client *client = client_of(self);
    size_t size = client ? hr_client_save(client, NULL, 0) : 0;
    PyObject *state = client ? PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size) : NULL;
    if (state)
        hr_client_save(client, PyByteArray_AsString(state), size);
    return state;
}

static PyObject *client_restore(PyObject *self, PyObject *argument) {
    PyObject *state = NULL;
    hr_client *client = PyArg_Parse(argument, "S", &state) ? client_of(self) : NULL;
    if (!client)
        return NULL;
    hr_error error;
    return hr_client_restore(client, bytes_of(state).data, bytes_of(state).size, &error)
               ? raise_error(&error)
               : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"join", client_join, METH_O, NULL},
                                {"terms", client_terms, METH_NOARGS, NULL},
                                {"begin_epoch", client_begin_epoch, METH_VARARGS, NULL},
                                {"peek", client_peek, METH_O, NULL},
                                {"accept", client_accept, METH_NOARGS, NULL},
                                {"save", client_save, METH_NOARGS, NULL},
                                {"restore", client_restore, METH_O, NULL},
                                {"close", client_close, METH_NOARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, client_new}, {Py_tp_dealloc, client_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec client_spec = {"headrace._core.Client", sizeof(client_object), 0, Py_TPFLAGS_DEFAULT,
                           slots};

PyObject *ask_status(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *url = NULL;
    hr_client_settings settings = hr_client_settings_default();
    if (!PyArg_ParseTuple(arguments, "yO&O&|z", &url, parse_optional_bytes, &settings.token_file,
                          parse_optional_bytes, &settings.ca_file, &settings.token))
        return NULL;
    hr_value value;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_ask_status(url, &settings, &value, &error);
    PyEval_RestoreThread(thread);
    if (status)
        return raise_error(&error);
    PyObject *report = decode_record((hr_reader){.data = value.record, .size = value.size}, &value);
    hr_value_free(&value);
    return report;
}

/* _core.Port: a worker process's end of the protocol. headrace/_core.pyi describes the methods.
 * Once the loader is gone, they raise SystemExit, so that the worker leaves from wherever it is.
 * If the port itself fails, the SystemExit's code is that error. */
#include "bindings/extension/extension.h"

#include "workers/relay.h"

typedef struct port_object {
    PyObject_HEAD
    hr_port port;
    purpose samples;
} port_object;

static PyObject *leave(hr_status status, const hr_error *error) {
    PyObject *type = status == HR_ERROR_MEMORY ? PyExc_MemoryError : PyExc_OSError;
    PyObject *cause = status == HR_END ? NULL : PyObject_CallFunction(type, "s", error->message);
    if (!cause)
        PyErr_SetNone(PyExc_SystemExit);
    else
        PyErr_SetObject(PyExc_SystemExit, cause);
    Py_XDECREF(cause);
    return NULL;
}

static hr_status without_gil(hr_status (*wait)(hr_port *, hr_error *), hr_port *port,
                             hr_error *error) {
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = wait(port, error);
    PyEval_RestoreThread(thread);
    return status;
}

static PyObject *port_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    int socket = -1;
    int stacked = 0;
    port_object *self =
        PyArg_ParseTuple(arguments, "ip", &socket, &stacked) ? new_instance(type) : NULL;
    if (!self)
        return NULL;
    self->samples = stacked ? FOR_STACKING : FOR_COLLATE_FN;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_port_open(&self->port, socket, &error);
    PyEval_RestoreThread(thread);
    if (!status)
        return (PyObject *)self;
    Py_DECREF(self);
    return leave(status, &error);
}

static void port_dealloc(PyObject *self) {
    hr_port_close(&((port_object *)self)->port);
    free_instance(self);
}

/* The port, if it has an assignment, and with `task` a claimed task. */
static hr_port *port_of(PyObject *self, bool task) {
    hr_port *port = &((port_object *)self)->port;
    if (port->sheet && (port->task || !task))
        return port;
    PyErr_SetString(PyExc_SystemError, "the worker has no assignment or no task");
    return NULL;
}

static PyObject *port_next_assignment(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = &((port_object *)self)->port;
    hr_error error;
    hr_status status = without_gil(hr_port_next_assignment, port, &error);
    if (status)
        return leave(status, &error);
    const hr_message *given = &port->assignment;
    return build_tuple(TUPLE_ASSIGNMENT, "OKKO",
                       given->type == HR_MESSAGE_COLLATE ? Py_True : Py_False,
                       (unsigned long long)given->seed, (unsigned long long)given->fixed_seed,
                       given->probe ? Py_True : Py_False);
}

static PyObject *describe_task(hr_port *port, const hr_task *task) {
    hr_reader name = {0};
    hr_error error;
    hr_status status = task->name.size ? hr_port_read(port, task->name, &name, &error) : HR_OK;
    hr_reader fetched = {0};
    if (!status && task->fetched.size)
        status = hr_port_read(port, task->fetched, &fetched, &error);
    if (status)
        return leave(status, &error);
    return build_tuple(TUPLE_TASK, "Ly#KKOy#", (long long)task->key, name.data,
                       (Py_ssize_t)name.size, (unsigned long long)task->seed,
                       (unsigned long long)task->fixed_seed, task->record.size ? Py_True : Py_False,
                       fetched.data, (Py_ssize_t)fetched.size);
}

static PyObject *port_claim(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = port_of(self, false);
    const hr_task *task = port ? hr_port_claim(port) : NULL;
    if (!task)
        return port ? Py_NewRef(Py_None) : NULL;
    return describe_task(port, task);
}

static PyObject *port_load(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = port_of(self, true);
    if (!port)
        return NULL;
    hr_reader reader;
    hr_error error;
    hr_status status = hr_port_read(port, port->task->record, &reader, &error);
    return status ? leave(status, &error) : decode_record(reader, NULL);
}

/* A pickle may differ in size from one attempt to the next, hence the loop. */
static bool write_result(port_object *self, PyObject *object, purpose use) {
    hr_port *port = &self->port;
    for (;;) {
        hr_writer *writer = hr_port_writer(port);
        if (!encode_object(writer, object, use))
            return false;
        if (hr_writer_fits(writer))
            return true;
        hr_error error;
        hr_status status = without_gil(hr_port_grow, port, &error);
        if (status)
            return leave(status, &error) != NULL;
    }
}

static PyObject *port_put(PyObject *self, PyObject *arguments) {
    PyObject *object = NULL;
    int failed = 0;
    hr_port *port =
        PyArg_ParseTuple(arguments, "Op", &object, &failed) ? port_of(self, true) : NULL;
    if (!port || !write_result((port_object *)self, object, ((port_object *)self)->samples))
        return NULL;
    hr_port_finish_task(port, failed ? HR_RESULT_ERROR : HR_RESULT_VALUE);
    Py_RETURN_NONE;
}

static PyObject *port_keep(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = port_of(self, true);
    if (!port)
        return NULL;
    hr_port_finish_task(port, HR_RESULT_IMMOBILE);
    Py_RETURN_NONE;
}

static PyObject *port_finish(PyObject *self, PyObject *arguments) {
    PyObject *object = NULL;
    int failed = 0;
    uint64_t *samples = &((port_object *)self)->port.samples;
    hr_port *port = PyArg_ParseTuple(arguments, "Op|k", &object, &failed, samples)
                        ? port_of(self, false)
                        : NULL;
    if (!port || (port->assignment.type == HR_MESSAGE_COLLATE &&
                  !write_result((port_object *)self, object, FOR_TRAINER)))
        return NULL;
    hr_error error;
    hr_status status =
        hr_port_finish_assignment(port, failed ? HR_RESULT_ERROR : HR_RESULT_VALUE, &error);
    return status ? leave(status, &error) : Py_NewRef(Py_None);
}

static PyObject *port_disown(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = &((port_object *)self)->port;
    port->mapping = (hr_mapping){.file = port->mapping.file}; /* a child has no segments */
    hr_port_close(port);
    return Py_NewRef(Py_None);
}

static PyObject *port_retry(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = port_of(self, false);
    if (!port)
        return NULL;
    hr_error error;
    hr_status status = hr_port_finish_assignment(port, HR_RESULT_RETRY, &error);
    return status ? leave(status, &error) : Py_NewRef(Py_None);
}

static PyObject *port_tasks(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_port *port = port_of(self, false);
    PyObject *list = port ? PyList_New((Py_ssize_t)port->sheet->count) : NULL;
    for (size_t index = 0; list && index < port->sheet->count; index++)
        set_item(&list, index, describe_task(port, &port->sheet->tasks[index]));
    return list;
}

static PyObject *port_relay(PyObject *self, PyObject *argument) {
    hr_port *port = &((port_object *)self)->port;
    int stream = -1;
    if (!PyArg_Parse(argument, "i", &stream))
        return NULL;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_relay(port, stream, &error);
    PyEval_RestoreThread(thread);
    if (status == HR_END)
        return PyBool_FromLong(!port->sheet);
    return status == HR_ERROR_CONNECTION ? raise_error(&error) : leave(status, &error);
}

static PyObject *port_add_step_time(PyObject *self, PyObject *arguments) {
    const char *name = NULL;
    double seconds = 0;
    if (!PyArg_ParseTuple(arguments, "yd", &name, &seconds))
        return NULL;
    hr_step_times_add(&((port_object *)self)->port.step_times, name, seconds);
    Py_RETURN_NONE;
}

static PyObject *port_count_image(PyObject *self, PyObject *argument) {
    const char *cause = NULL;
    if (!PyArg_Parse(argument, "s", &cause))
        return NULL;
    hr_step_times_add(&((port_object *)self)->port.images, cause, 1);
    Py_RETURN_NONE;
}

static PyObject *port_discount(PyObject *self, PyObject *argument) {
    double seconds = 0;
    if (!PyArg_Parse(argument, "d", &seconds))
        return NULL;
    ((port_object *)self)->port.task_started += seconds;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"discount", port_discount, METH_O, NULL},
                                {"count_image", port_count_image, METH_O, NULL},
                                {"add_step_time", port_add_step_time, METH_VARARGS, NULL},
                                {"next_assignment", port_next_assignment, METH_NOARGS, NULL},
                                {"claim", port_claim, METH_NOARGS, NULL},
                                {"load", port_load, METH_NOARGS, NULL},
                                {"put", port_put, METH_VARARGS, NULL},
                                {"keep", port_keep, METH_NOARGS, NULL},
                                {"finish", port_finish, METH_VARARGS, NULL},
                                {"tasks", port_tasks, METH_NOARGS, NULL},
                                {"relay", port_relay, METH_O, NULL},
                                {"disown", port_disown, METH_NOARGS, NULL},
                                {"retry", port_retry, METH_NOARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, port_new}, {Py_tp_dealloc, port_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec port_spec = {"headrace._core.Port", sizeof(port_object), 0, Py_TPFLAGS_DEFAULT, slots};

/* _core.Runtime: one hr_loader. headrace/_core.pyi describes the methods.
 *
 * Only `take` and `close` give up the GIL. The runtime never wants the GIL, so waiting for its
 * lock with the GIL held cannot deadlock. The caller lets one thread at a time use a Runtime, but
 * `close` may come from any thread at any time, as at the interpreter's exit. */
#include "bindings/extension/extension.h"

#include "workers/thread.h"

hr_loader *loader_of(PyObject *object) {
    runtime_object *self = (runtime_object *)object;
    if (!self->closed && !self->taking)
        return self->loader;
    PyErr_SetString(PyExc_RuntimeError, self->closed ? "the loader's workers have been shut down"
                                                     : "the loader is in use by another thread");
    return NULL;
}

static PyObject *runtime_close(PyObject *object, PyObject *unused) {
    (void)unused;
    runtime_object *self = (runtime_object *)object;
    hr_loader *loader = self->loader;
    self->closed = true;
    if (loader && !self->taking) {
        self->loader = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        hr_loader_destroy(loader);
        PyEval_RestoreThread(thread);
    }
    Py_RETURN_NONE;
}

static PyObject *runtime_disown(PyObject *object, PyObject *unused) {
    (void)unused;
    runtime_object *self = (runtime_object *)object;
    if (self->loader)
        hr_loader_disown(self->loader);
    self->loader = NULL;
    self->closed = true;
    Py_RETURN_NONE;
}

static void runtime_dealloc(PyObject *object) {
    runtime_object *self = (runtime_object *)object;
    hr_loader_destroy(self->loader);
    hr_batch_release(self->pending);
    Py_XDECREF(self->odd_keys);
    free_instance(object);
}

static int parse_cpus(PyObject *numbers, void *result) {
    hr_cpus *cpus = result;
    for (Py_ssize_t index = 0; !PyErr_Occurred() && index < PyTuple_Size(numbers); index++) {
        size_t cpu = PyLong_AsSize_t(PyTuple_GetItem(numbers, index));
        CPU_SET_S(cpu, sizeof *cpus, cpus->sets);
    }
    return !PyErr_Occurred();
}

static PyObject *runtime_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"history",       "source",      "order",    "workers", "max_delay",
                            "memory_budget", "window",      "deepen",   "rank",    "collate",
                            "whole_batches", "spare",       "tolerant", "cores",   "collation",
                            "supplier",      "time_sliced", "cpus",     "remote",  "bound",
                            "seeding",       "native_salt", NULL};
    history_object *history = NULL;
    PyObject *source = NULL;
    int order = 0;
    int deepen = 0;
    int collate = 0;
    int whole = 0;
    int spare = 0;
    int tolerant = 0;
    PyObject *described = NULL;
    hr_collation collation;
    unsigned long long workers = 0;
    unsigned long long delay = 0;
    unsigned long long budget = 0;
    unsigned long long window = 0;
    unsigned long long rank = 0;
    unsigned long long cores = 0;
    int time_sliced = 0;
    int bound = 0;
    int seeding = 0;
    hr_process_settings more = {0};
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!OiKKKKpKppppKOO&pO&kpik", names, history_type, &history,
            &source, &order, &workers, &delay, &budget, &window, &deepen, &rank, &collate, &whole,
            &spare, &tolerant, &cores, &described, parse_supplier, &more.supplier, &time_sliced,
            parse_cpus, &more.cpus, &more.remote, &bound, &seeding, &more.native_salt) ||
        !read_tuple(TUPLE_COLLATION, described, &collation))
        return NULL;
    if (source != Py_None && (PyObject *)Py_TYPE(source) != source_type)
        return PyErr_Format(PyExc_TypeError, "source must be a Source or None");
    runtime_object *self = new_instance(type);
    if (!self || !(self->odd_keys = PyDict_New())) {
        Py_XDECREF((PyObject *)self);
        return NULL;
    }
    hr_settings settings = {(hr_order)order, workers, delay, budget,   window,
                            deepen,          0,       rank,  collation};
    hr_error error;
    if (!hr_loader_create_with(
            &self->loader, source == Py_None ? NULL : ((source_object *)source)->source, &settings,
            &(hr_process_settings){collate, whole, spare, tolerant, cores, more.supplier,
                                   time_sliced, more.cpus, more.remote, bound, (hr_seeding)seeding,
                                   more.native_salt},
            history->history, &error))
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&error);
}

static PyObject *runtime_attach(PyObject *self, PyObject *arguments) {
    Py_ssize_t slot = 0;
    int socket = -1;
    hr_loader *loader = loader_of(self);
    if (!loader || !PyArg_ParseTuple(arguments, "ni", &slot, &socket))
        return NULL;
    hr_error error;
    return hr_loader_attach(loader, (size_t)slot, socket, &error) ? raise_error(&error)
                                                                  : Py_NewRef(Py_None);
}

static PyObject *runtime_attach_fetcher(PyObject *self, PyObject *argument) {
    int socket = -1;
    hr_loader *loader = PyArg_Parse(argument, "i", &socket) ? loader_of(self) : NULL;
    if (!loader)
        return NULL;
    hr_error error;
    return hr_loader_attach_fetcher(loader, socket, &error) ? raise_error(&error)
                                                            : Py_NewRef(Py_None);
}

static PyObject *runtime_reap(PyObject *self, PyObject *arguments) {
    Py_ssize_t slot = 0;
    const char *cause = NULL;
    int from_outside = 0;
    hr_loader *loader = loader_of(self);
    if (!loader || !PyArg_ParseTuple(arguments, "nyp", &slot, &cause, &from_outside))
        return NULL;
    hr_loader_reap(loader, (size_t)slot, cause, from_outside);
    Py_RETURN_NONE;
}

static PyObject *runtime_declare_dead(PyObject *self, PyObject *argument) {
    Py_ssize_t slot = 0;
    hr_loader *loader = loader_of(self);
    if (!loader || !PyArg_Parse(argument, "n", &slot))
        return NULL;
    hr_loader_declare_dead(loader, (size_t)slot);
    Py_RETURN_NONE;
}

static PyObject *runtime_begin_epoch(PyObject *object, PyObject *arguments) {
    runtime_object *self = (runtime_object *)object;
    unsigned long long seed = 0;
    unsigned long long epoch = 0;
    unsigned long long position = 0;
    if (!PyArg_ParseTuple(arguments, "KK|K", &seed, &epoch, &position) || !loader_of(object))
        return NULL;
    hr_loader_begin_epoch_as(self->loader, seed, epoch, position);
    hr_batch_release(self->pending);
    self->pending = NULL;
    PyDict_Clear(self->odd_keys);
    return self->closed ? PyLong_FromLong(0)
                        : PyLong_FromSize_t(hr_loader_describe(self->loader).guesses_begun);
}

static PyObject *runtime_end_of_keys(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_loader *loader = loader_of(self);
    if (!loader)
        return NULL;
    hr_loader_end_of_keys(loader);
    Py_RETURN_NONE;
}

static PyObject *runtime_collate_seeds(PyObject *self, PyObject *argument) {
    unsigned long long number = 0;
    hr_loader *loader = PyArg_Parse(argument, "K", &number) ? loader_of(self) : NULL;
    if (!loader)
        return NULL;
    hr_seeds seeds = hr_loader_collate_seeds(loader, number);
    return Py_BuildValue("kk", seeds.usual, seeds.fixed);
}

PyObject *no_delivery(hr_status status, PyObject *note) {
    return build_tuple(TUPLE_DELIVERY, "iNO()()iO", (int)status, note, Py_False, 0, Py_None);
}

/* Takes over `data`. */
static PyObject *describe_batch(runtime_object *self, hr_batch *batch, PyObject *data,
                                bool failed) {
    PyObject *keys = batch_keys(self, batch);
    PyObject *positions = keys ? batch_positions(batch) : NULL;
    const hr_value *value = hr_batch_value(batch, &(bool){false});
    PyObject *result =
        positions ? build_tuple(TUPLE_DELIVERY, "iOOOOKy#", HR_OK, data,
                                failed ? Py_True : Py_False, keys, positions,
                                (unsigned long long)hr_batch_number(batch), value->unfinished,
                                (Py_ssize_t)(value->unfinished_count * sizeof *value->unfinished))
                  : NULL;
    Py_DECREF(data);
    Py_XDECREF(positions);
    Py_XDECREF(keys);
    return result;
}

/* Unpickling runs Python code, so a Ctrl-C can end it. The batch then stays for the next call. */
static PyObject *unpack(runtime_object *self) {
    hr_batch *batch = self->pending;
    bool failed = false;
    self->taking = true;
    double started = hr_now();
    PyObject *data = decode_value(hr_batch_value(batch, &failed), &failed);
    hr_history_charge(hr_loader_history(self->loader), HR_CAUSE_COPYING, started);
    self->taking = false;
    PyObject *result = NULL;
    if (data) {
        self->pending = NULL;
        result = describe_batch(self, batch, data, failed);
        hr_batch_release(batch);
    }
    if (self->closed)
        Py_DECREF(runtime_close((PyObject *)self, NULL));
    return result;
}

static PyObject *runtime_take(PyObject *object, PyObject *argument) {
    runtime_object *self = (runtime_object *)object;
    double timeout = 0;
    hr_loader *loader = PyArg_Parse(argument, "d", &timeout) ? loader_of(object) : NULL;
    if (!loader)
        return NULL;
    hr_batch *batch = self->pending;
    hr_status status = HR_OK;
    hr_error error;
    if (!batch) {
        self->taking = true;
        PyThreadState *thread = PyEval_SaveThread();
        status = hr_loader_take(loader, timeout, &batch, &error);
        PyEval_RestoreThread(thread);
        self->taking = false;
        self->pending = batch;
    }
    if (self->closed)
        return no_delivery(HR_AGAIN, runtime_close(object, NULL));
    if (status == HR_AGAIN || status == HR_END)
        return no_delivery(status, Py_NewRef(Py_None));
    if (status)
        return raise_error(&error);
    /* A signal that came during the wait would otherwise be handled in the middle of unpacking. */
    if (PyErr_CheckSignals())
        return NULL;
    if (self->pending != batch) /* the handler has used the iterator */
        return no_delivery(HR_AGAIN, Py_NewRef(Py_None));
    return unpack(self);
}

static PyObject *slot_or_none(size_t slot) {
    return slot == HR_NO_SLOT ? Py_NewRef(Py_None) : PyLong_FromSize_t(slot);
}

static PyObject *runtime_needs(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_loader *loader = loader_of(self);
    if (!loader)
        return NULL;
    hr_loader_state state = hr_loader_describe(loader);
    return build_tuple(
        TUPLE_NEEDS, "nNNOOOn", (Py_ssize_t)(hr_loader_wanted(loader) + state.guesses_wanted),
        slot_or_none(state.lost_slot), slot_or_none(state.vacant_slot),
        state.has_failure ? Py_True : Py_False, state.moved_samples ? Py_True : Py_False,
        state.has_lost_fetcher ? Py_True : Py_False, (Py_ssize_t)state.keys_can_wait);
}

static PyObject *runtime_has_failed(PyObject *object, PyObject *unused) {
    (void)unused;
    runtime_object *self = (runtime_object *)object;
    return PyBool_FromLong(!self->closed && hr_loader_describe(self->loader).failed);
}

static PyObject *runtime_describe(PyObject *object, PyObject *unused) {
    (void)unused;
    runtime_object *self = (runtime_object *)object;
    if (self->closed)
        Py_RETURN_NONE;
    hr_loader_state state = hr_loader_describe(self->loader);
    return tuple_of(TUPLE_RUNTIME_STATE, &state);
}

static PyObject *runtime_bytes(PyObject *object, PyObject *unused) {
    (void)unused;
    runtime_object *self = (runtime_object *)object;
    return PyLong_FromUnsignedLongLong(self->closed ? 0 : hr_loader_bytes(self->loader));
}

static PyObject *describe_activity(runtime_object *self, size_t index,
                                   const hr_activity *activity) {
    if (activity->starting)
        return build_tuple(TUPLE_ACTIVITY, "ndOO", (Py_ssize_t)index, 0.0, Py_None, Py_False);
    PyObject *keys = PyList_New((Py_ssize_t)activity->count);
    for (size_t place = 0; keys && place < activity->count; place++) {
        uint64_t position = activity->abandoned ? UINT64_MAX : activity->positions[place];
        set_item(&keys, place, original_key(self, activity->keys[place], position, false));
    }
    return build_tuple(TUPLE_ACTIVITY, "ndNO", (Py_ssize_t)index, activity->seconds, keys,
                       activity->collating ? Py_True : Py_False);
}

static PyObject *runtime_activity(PyObject *object, PyObject *unused) {
    (void)unused;
    runtime_object *self = (runtime_object *)object;
    PyObject *list = PyList_New(0);
    hr_activity activity;
    for (size_t index = 0;
         list && !self->closed && hr_loader_activity(self->loader, index, &activity); index++) {
        if (!activity.busy && !activity.starting)
            continue;
        PyObject *entry = describe_activity(self, index, &activity);
        if (!entry || PyList_Append(list, entry))
            Py_CLEAR(list);
        Py_XDECREF(entry);
    }
    return list;
}

static PyMethodDef methods[] = {{"close", runtime_close, METH_NOARGS, NULL},
                                {"disown", runtime_disown, METH_NOARGS, NULL},
                                {"attach", runtime_attach, METH_VARARGS, NULL},
                                {"attach_fetcher", runtime_attach_fetcher, METH_O, NULL},
                                {"reap", runtime_reap, METH_VARARGS, NULL},
                                {"next_failure", runtime_next_failure, METH_NOARGS, NULL},
                                {"resolve_failure", runtime_resolve_failure, METH_O, NULL},
                                {"has_failed", runtime_has_failed, METH_NOARGS, NULL},
                                {"declare_dead", runtime_declare_dead, METH_O, NULL},
                                {"begin_epoch", runtime_begin_epoch, METH_VARARGS, NULL},
                                {"end_of_keys", runtime_end_of_keys, METH_NOARGS, NULL},
                                {"guess", runtime_guess, METH_VARARGS, NULL},
                                {"draw", runtime_draw, METH_O, NULL},
                                {"submit", runtime_submit, METH_VARARGS, NULL},
                                {"collate_seeds", runtime_collate_seeds, METH_O, NULL},
                                {"take", runtime_take, METH_O, NULL},
                                {"needs", runtime_needs, METH_NOARGS, NULL},
                                {"describe", runtime_describe, METH_NOARGS, NULL},
                                {"bytes_in_use", runtime_bytes, METH_NOARGS, NULL},
                                {"activity", runtime_activity, METH_NOARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {{Py_tp_new, runtime_new},
                              {Py_tp_dealloc, runtime_dealloc},
                              {Py_tp_methods, methods},
                              {0, NULL}};

PyType_Spec runtime_spec = {"headrace._core.Runtime", sizeof(runtime_object), 0, Py_TPFLAGS_DEFAULT,
                            slots};

/* _core.History: the costs and statistics of one DataLoader. */
#include "bindings/extension/extension.h"

#include "loader/journal.h"

static PyObject *history_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    unsigned long long key_count = 0;
    int journal = 0;
    history_object *self =
        PyArg_ParseTuple(arguments, "K|p", &key_count, &journal) ? new_instance(type) : NULL;
    if (!self)
        return NULL;
    self->history = hr_history_create(key_count);
    if (self->history && (!journal || hr_history_keep_journal(self->history)))
        return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void history_dealloc(PyObject *self) {
    hr_history_release(((history_object *)self)->history);
    free_instance(self);
}

/* The totals, or else the slowest keys. */
static PyObject *read_stats(PyObject *self, bool totals) {
    hr_stats stats;
    void *names[HR_SLOWEST];
    size_t sizes[HR_SLOWEST];
    PyObject *result = hr_history_read(((history_object *)self)->history, &stats, names, sizes)
                           ? PyErr_NoMemory()
                       : totals ? tuple_of(TUPLE_TOTALS, &stats)
                                : PyList_New((Py_ssize_t)stats.slowest_count);
    for (size_t index = 0; !totals && result && index < stats.slowest_count; index++)
        set_item(&result, index,
                 build_tuple(TUPLE_SLOW_KEY, "Ly#d", (long long)stats.slowest[index].key,
                             names[index], (Py_ssize_t)sizes[index], stats.slowest[index].seconds));
    for (size_t index = 0; index < HR_SLOWEST; index++)
        free(names[index]);
    return result;
}

static PyObject *history_totals(PyObject *self, PyObject *unused) {
    (void)unused;
    return read_stats(self, true);
}

static PyObject *history_slowest(PyObject *self, PyObject *unused) {
    (void)unused;
    return read_stats(self, false);
}

static PyObject *history_fetches(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_storage_totals totals = hr_history_fetches(((history_object *)self)->history);
    return tuple_of(TUPLE_FETCHES, &totals);
}

static PyObject *history_export(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_cost_states copy;
    PyObject *result =
        hr_history_export(((history_object *)self)->history, &copy)
            ? build_tuple(TUPLE_COST_STATES, "y#y#", copy.keys,
                          (Py_ssize_t)(copy.sparse * sizeof *copy.keys), copy.states,
                          (Py_ssize_t)((copy.dense + copy.sparse) * sizeof *copy.states))
            : PyErr_NoMemory();
    free(copy.keys);
    free(copy.states);
    return result;
}

static PyObject *history_restore(PyObject *self, PyObject *arguments) {
    const void *keys = NULL;
    const uint32_t *states = NULL;
    Py_ssize_t keys_size = 0;
    Py_ssize_t states_size = 0;
    if (!PyArg_ParseTuple(arguments, "y#y#", &keys, &keys_size, &states, &states_size))
        return NULL;
    size_t sparse = (size_t)keys_size / sizeof(int64_t);
    size_t count = (size_t)states_size / sizeof *states;
    if (sparse > count)
        return PyErr_Format(PyExc_ValueError, "there are more keys than costs");
    hr_history *history = ((history_object *)self)->history;
    if (!hr_history_restore(history, NULL, states, count - sparse) ||
        !hr_history_restore(history, keys, states + count - sparse, sparse))
        return PyErr_NoMemory();
    Py_RETURN_NONE;
}

/* Without a journal, all is zero. */
static PyObject *list_by_name(const hr_step_times *totals) {
    return totals ? list_of(TUPLE_STEP_TIME, totals->list, totals->count) : PyList_New(0);
}

static PyObject *history_journal(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_journal *copy = hr_history_copy_journal(((history_object *)self)->history);
    PyObject *waits = PyTuple_New(HR_CAUSE_COUNT);
    for (size_t cause = 0; waits && cause < HR_CAUSE_COUNT; cause++)
        set_item(&waits, cause, PyFloat_FromDouble(copy ? copy->waits[cause] : 0));
    PyObject *effort =
        waits ? tuple_of(TUPLE_EFFORT, copy ? &copy->effort : &(hr_effort){0}) : NULL;
    PyObject *steps = effort ? list_by_name(copy ? &copy->step_times : NULL) : NULL;
    PyObject *images = steps ? list_by_name(copy ? &copy->images : NULL) : NULL;
    free(copy);
    return build_tuple(TUPLE_JOURNAL, "NNNN", waits, effort, steps, images);
}

static PyObject *history_events(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_journal *copy = hr_history_copy_journal(((history_object *)self)->history);
    if (!copy)
        return PyList_New(0);
    size_t count = copy->event_count < HR_JOURNAL_EVENTS ? copy->event_count : HR_JOURNAL_EVENTS;
    PyObject *events = list_of(TUPLE_EVENT, copy->events, count);
    free(copy);
    return events;
}

static PyObject *history_charge(PyObject *self, PyObject *arguments) {
    unsigned char cause = 0;
    double since = 0;
    if (!PyArg_ParseTuple(arguments, "bd", &cause, &since))
        return NULL;
    if (cause >= HR_CAUSE_COUNT)
        return PyErr_Format(PyExc_ValueError, "there is no cause %d", cause);
    hr_history_charge(((history_object *)self)->history, cause, since);
    Py_RETURN_NONE;
}

static PyObject *history_note_own_batch(PyObject *self, PyObject *arguments) {
    double times[3] = {0};
    uint64_t samples = 0;
    int slept = 0;
    if (!PyArg_ParseTuple(arguments, "dddkp", &times[0], &times[1], &times[2], &samples, &slept))
        return NULL;
    hr_history_note_own_batch(((history_object *)self)->history, times[0], times[1], times[2],
                              samples, slept);
    Py_RETURN_NONE;
}

static PyObject *history_note_epoch(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_history_note_epoch(((history_object *)self)->history);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"note_own_batch", history_note_own_batch, METH_VARARGS, NULL},
                                {"note_epoch", history_note_epoch, METH_NOARGS, NULL},
                                {"journal", history_journal, METH_NOARGS, NULL},
                                {"charge", history_charge, METH_VARARGS, NULL},
                                {"export", history_export, METH_NOARGS, NULL},
                                {"restore", history_restore, METH_VARARGS, NULL},
                                {"events", history_events, METH_NOARGS, NULL},
                                {"fetches", history_fetches, METH_NOARGS, NULL},
                                {"totals", history_totals, METH_NOARGS, NULL},
                                {"slowest", history_slowest, METH_NOARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {{Py_tp_new, history_new},
                              {Py_tp_dealloc, history_dealloc},
                              {Py_tp_methods, methods},
                              {0, NULL}};

PyType_Spec history_spec = {"headrace._core.History", sizeof(history_object), 0, Py_TPFLAGS_DEFAULT,
                            slots};

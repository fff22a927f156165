/* _core.History: the costs and statistics of one DataLoader. */
#include "bindings/extension/extension.h"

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

static PyObject *list_slowest(const hr_stats *stats, void *const *names, const size_t *sizes) {
    PyObject *list = PyList_New((Py_ssize_t)stats->slowest_count);
    for (size_t index = 0; list && index < stats->slowest_count; index++) {
        PyObject *entry = Py_BuildValue("Ly#d", (long long)stats->slowest[index].key, names[index],
                                        (Py_ssize_t)sizes[index], stats->slowest[index].seconds);
        if (!entry || PyList_SetItem(list, (Py_ssize_t)index, entry))
            Py_CLEAR(list);
    }
    return list;
}

#define COUNT(name, field) name, (unsigned long long)stats.field

static PyObject *history_read(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_stats stats;
    void *names[HR_SLOWEST];
    size_t sizes[HR_SLOWEST];
    PyObject *slowest = hr_history_read(((history_object *)self)->history, &stats, names, sizes)
                            ? PyErr_NoMemory()
                            : list_slowest(&stats, names, sizes);
    for (size_t index = 0; index < HR_SLOWEST; index++)
        free(names[index]);
    if (!slowest)
        return NULL;
    return Py_BuildValue(
        "{sK sK sL sK sK sK sK sK sK sK sK sd sd sd sd sd sd sd sd sd sd sd sN}",
        COUNT("total_shift", total_shift), COUNT("slow_samples", slow_samples), "slow_delay",
        (long long)stats.slow_delay, COUNT("epochs", epochs), COUNT("batches", batches),
        COUNT("samples", samples), COUNT("native_samples", native_samples),
        COUNT("moved_samples", moved_samples), COUNT("longest_delay", longest_delay),
        COUNT("peak_bytes", peak_bytes), COUNT("replaced_workers", replaced_workers),
        "elapsed_seconds", stats.elapsed, "wait_seconds", stats.waited, "first_batch_wait_seconds",
        stats.waited_for_first, "sample_seconds", stats.sample_seconds, "sample_cpu_seconds",
        stats.sample_cpu_seconds, "collate_seconds", stats.collate_seconds, "stolen_seconds",
        stats.stolen_seconds, "mean_cost", stats.mean, "median_cost", stats.median, "p90_cost",
        stats.p90, "p99_cost", stats.p99, "slowest", slowest);
}

static PyObject *history_export(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_cost_states copy;
    PyObject *result =
        hr_history_export(((history_object *)self)->history, &copy)
            ? Py_BuildValue("y#y#", copy.keys, (Py_ssize_t)(copy.sparse * sizeof *copy.keys),
                            copy.states,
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

static PyObject *history_journal(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_journal *copy = hr_history_copy_journal(((history_object *)self)->history);
    if (!copy)
        Py_RETURN_NONE;
    size_t events = copy->event_count < HR_JOURNAL_EVENTS ? copy->event_count : HR_JOURNAL_EVENTS;
    PyObject *result =
        Py_BuildValue("y#y#y#y#", copy->waits, (Py_ssize_t)sizeof copy->waits, &copy->effort,
                      (Py_ssize_t)sizeof copy->effort, copy->step_times.list,
                      (Py_ssize_t)(copy->step_times.count * sizeof(hr_step_time)), copy->events,
                      (Py_ssize_t)(events * sizeof(hr_event)));
    free(copy);
    return result;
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

static PyMethodDef methods[] = {{"journal", history_journal, METH_NOARGS, NULL},
                                {"charge", history_charge, METH_VARARGS, NULL},
                                {"export", history_export, METH_NOARGS, NULL},
                                {"restore", history_restore, METH_VARARGS, NULL},
                                {"read", history_read, METH_NOARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {{Py_tp_new, history_new},
                              {Py_tp_dealloc, history_dealloc},
                              {Py_tp_methods, methods},
                              {0, NULL}};

PyType_Spec history_spec = {"headrace._core.History", sizeof(history_object), 0, Py_TPFLAGS_DEFAULT,
                            slots};

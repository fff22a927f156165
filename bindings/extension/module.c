/* headrace._core: the module's functions, and what its types share. */
#include "bindings/extension/extension.h"

#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "datasets/jpeg_index.h"
#include "loader/device/launcher.h"
#include "sched/guest.h"
#include "sched/order.h"
#include "workers/port.h"

#define LARGEST_FROM_HEAP (32 << 20) /* the most that glibc allows */
#define MOST_KEPT_FREE (256 << 20)

py_hooks hooks;
PyObject *too_large;
PyObject *history_type;
PyObject *source_type;
PyObject *routine_type;
PyObject *ring_type;
PyObject *block_pool_type;
PyObject *runtime_type;

PyObject *raise_error(const hr_error *error) {
    PyObject *type = error->status == HR_ERROR_ARGUMENT     ? PyExc_ValueError
                     : error->status == HR_ERROR_MEMORY     ? PyExc_MemoryError
                     : error->status == HR_ERROR_SYSTEM     ? PyExc_OSError
                     : error->status == HR_ERROR_CONNECTION ? PyExc_ConnectionError
                     : error->status == HR_ERROR_DENIED     ? PyExc_PermissionError
                                                            : PyExc_RuntimeError;
    return PyErr_Format(type, "%s", error->message);
}

int parse_optional_bytes(PyObject *given, void *text) {
    return given == Py_None || PyArg_Parse(given, "y", text);
}

int parse_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

void *new_instance(PyTypeObject *type) {
    return PyType_GenericAlloc(type, 0);
}

void free_instance(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *set_hooks(PyObject *module, PyObject *arguments) {
    (void)module;
    py_hooks given;
    if (!PyArg_ParseTuple(arguments, "OOOO!OOOOO", &given.tensor_type, &given.ndarray_type,
                          &given.stack_type, &PyFrozenSet_Type, &given.scalar_types,
                          &given.export_tensor, &given.import_tensor, &given.dumps, &given.loads,
                          &given.describe_key))
        return NULL;
    Py_INCREF(arguments); /* keeps them all for the life of the process */
    hooks = given;
    Py_RETURN_NONE;
}

static PyObject *choose_order(PyObject *module, PyObject *arguments, PyObject *keywords) {
    (void)module;
    static char *names[] = {
        "shuffled",        "in_order", "out_of_order", "own_generator", "deterministic",
        "ranks_may_share", NULL};
    int sign[6] = {0};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "pppppp", names, &sign[0], &sign[1],
                                     &sign[2], &sign[3], &sign[4], &sign[5]))
        return NULL;
    const char *reason = NULL;
    hr_order order = hr_order_choose(
        &(hr_order_signs){sign[0], sign[1], sign[2], sign[3], sign[4], sign[5]}, &reason);
    return build_tuple(TUPLE_ORDER_CHOICE, "is", (int)order, reason);
}

static PyObject *most_lead(PyObject *module, PyObject *max_delay) {
    (void)module;
    Py_ssize_t delay = PyNumber_AsSsize_t(max_delay, NULL); /* clipped */
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(hr_most_lead((uint64_t)delay));
}

static PyObject *binds_near(PyObject *module, PyObject *arguments) {
    (void)module;
    hr_placement place;
    return PyArg_ParseTuple(arguments, "kkkkk", &place.workers, &place.ranks, &place.gpus_near,
                            &place.near, &place.cpus)
               ? PyBool_FromLong(hr_binds_near(place))
               : NULL;
}

static PyObject *default_budget(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    return PyLong_FromUnsignedLongLong(hr_default_budget());
}

static PyObject *default_index_size(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    return PyLong_FromSize_t(hr_default_index_size());
}

static PyObject *open_jpeg_index(PyObject *module, PyObject *arguments) {
    (void)module;
    int file = -1;
    size_t size = 0;
    uint64_t files = 0;
    if (!PyArg_ParseTuple(arguments, "ikk", &file, &size, &files))
        return NULL;
    hr_jpeg_index_open(file, size, files);
    Py_RETURN_NONE;
}

static PyObject *own_cores(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    return PyLong_FromSize_t(hr_own_cores(""));
}

static PyObject *note_world_size(PyObject *module, PyObject *argument) {
    (void)module;
    uint64_t ranks = 0;
    if (!PyArg_Parse(argument, "k", &ranks))
        return NULL;
    hr_launch_note_world(ranks);
    Py_RETURN_NONE;
}

static PyObject *create_memory_file(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    int file = memfd_create(name, MFD_CLOEXEC);
    if (file < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *result = PyLong_FromLong(file);
    if (!result)
        close(file);
    return result;
}

/* Otherwise glibc returns a batch's memory after each batch, and the next faults it in again. */
static void keep_freed_memory(void) {
#ifdef __GLIBC__
    if (getenv("MALLOC_TRIM_THRESHOLD_") || getenv("MALLOC_MMAP_THRESHOLD_") ||
        getenv("GLIBC_TUNABLES"))
        return;
    if (mallopt(M_MMAP_THRESHOLD, LARGEST_FROM_HEAP))
        (void)mallopt(M_TRIM_THRESHOLD, MOST_KEPT_FREE); /* only a hint */
#endif
}

static PyObject *become_worker(PyObject *module, PyObject *arguments) {
    (void)module;
    int descriptor = -1;
    int die_with_parent = 0;
    if (!PyArg_ParseTuple(arguments, "ip", &descriptor, &die_with_parent))
        return NULL;
    if (die_with_parent && prctl(PR_SET_PDEATHSIG, SIGKILL))
        return PyErr_SetFromErrno(PyExc_OSError);
    hr_error error;
    if (hr_port_watch(descriptor, &error))
        return raise_error(&error);
    hr_thread_be_patient();
    keep_freed_memory();
    Py_RETURN_NONE;
}

/* signal.signal would also replace what a C library, or signal.siginterrupt, has set up. */
static PyObject *keeping_signal_action(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *function = NULL;
    PyObject *handler = NULL;
    int number = 0;
    struct sigaction action;
    if (!PyArg_ParseTuple(arguments, "OiO", &function, &number, &handler))
        return NULL;
    if (sigaction(number, NULL, &action))
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *result = PyObject_CallFunction(function, "iO", number, handler);
    if (sigaction(number, &action, NULL) && result) {
        Py_DECREF(result);
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    return result;
}

static PyObject *stamp_of(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path = NULL;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t stamp = hr_stamp_of(path);
    PyEval_RestoreThread(thread); /* it keeps errno */
    return stamp ? PyLong_FromUnsignedLong(stamp)
                 : PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
}

static PyObject *retry_pause(PyObject *module, PyObject *arguments) {
    (void)module;
    unsigned tries = 0;
    uint64_t seed = 0;
    return PyArg_ParseTuple(arguments, "Ik", &tries, &seed)
               ? PyFloat_FromDouble(hr_retry_pause(tries, seed))
               : NULL;
}

static PyMethodDef functions[] = {
    {"retry_pause", retry_pause, METH_VARARGS, NULL},
    {"stamp_of", stamp_of, METH_VARARGS, NULL},
    {"set_hooks", set_hooks, METH_VARARGS, NULL},
    {"choose_order", (PyCFunction)(void (*)(void))choose_order, METH_VARARGS | METH_KEYWORDS, NULL},
    {"most_lead", most_lead, METH_O, NULL},
    {"binds_near", binds_near, METH_VARARGS, NULL},
    {"image_routine", image_routine, METH_VARARGS, NULL},
    {"decoding_routine", decoding_routine, METH_VARARGS, NULL},
    {"speech_routine", speech_routine, METH_O, NULL},
    {"pack", pack, METH_O, NULL},
    {"volume_routine", volume_routine, METH_VARARGS, NULL},
    {"volume_check_routine", volume_check_routine, METH_NOARGS, NULL},
    {"vouch_for_jpeg", vouch_for_jpeg, METH_O, NULL},
    {"render", render, METH_VARARGS, NULL},
    {"send_images_as_bytes", send_images_as_bytes, METH_O, NULL},
    {"default_budget", default_budget, METH_NOARGS, NULL},
    {"default_index_size", default_index_size, METH_NOARGS, NULL},
    {"open_jpeg_index", open_jpeg_index, METH_VARARGS, NULL},
    {"create_memory_file", create_memory_file, METH_VARARGS, NULL},
    {"become_worker", become_worker, METH_VARARGS, NULL},
    {"keeping_signal_action", keeping_signal_action, METH_VARARGS, NULL},
    {"notice_termination", notice_termination, METH_O, NULL},
    {"own_cores", own_cores, METH_NOARGS, NULL},
    {"note_world_size", note_world_size, METH_O, NULL},
    {"list_gpus", list_gpus, METH_O, NULL},
    {"read_limits", read_limits, METH_O, NULL},
    {"simulate", simulate, METH_VARARGS, NULL},
    {"decode_costs", decode_costs, METH_VARARGS, NULL},
    {"ask_status", ask_status, METH_VARARGS, NULL},
    {"decode", decode_bytes, METH_O, NULL},
    {"encode", encode_to_bytes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "headrace._core", .m_size = -1,
                                 .m_methods = functions};

/* Returns a reference that the module keeps alive, or NULL. */
static PyObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    bool added = type && !PyModule_AddType(module, (PyTypeObject *)type);
    Py_XDECREF(type);
    return added ? type : NULL;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    too_large = PyErr_NewException("headrace._core.TooLargeError", PyExc_ValueError, NULL);
    history_type = too_large ? add_type(module, &history_spec) : NULL;
    source_type = history_type ? add_type(module, &source_spec) : NULL;
    routine_type = source_type ? add_type(module, &routine_spec) : NULL;
    ring_type = routine_type ? add_type(module, &ring_spec) : NULL;
    block_pool_type = ring_type ? add_type(module, &block_pool_spec) : NULL;
    runtime_type = block_pool_type ? add_type(module, &runtime_spec) : NULL;
    if (!runtime_type || !add_type(module, &daemon_spec) || !add_type(module, &client_spec) ||
        !add_type(module, &port_spec) || !add_type(module, &return_watch_spec) ||
        !add_definitions(module) || PyModule_AddObjectRef(module, "TooLargeError", too_large))
        Py_CLEAR(module);
    return module;
}

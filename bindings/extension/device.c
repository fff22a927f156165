/* _core.Ring and _core.BlockPool, the two suppliers of memory for batches; and what C can tell of
 * the machine. headrace/_core.pyi describes them. */
#include "bindings/extension/extension.h"

#include "loader/device/block_pool.h"
#include "loader/device/nvml.h"
#include "loader/device/ring.h"

static hr_supplier *supplier_of(PyObject *self) {
    return ((supplier_object *)self)->supplier;
}

int parse_supplier(PyObject *given, void *supplier) {
    PyObject *type = (PyObject *)Py_TYPE(given);
    if (type == ring_type || type == block_pool_type)
        *(hr_supplier **)supplier = ((supplier_object *)given)->supplier;
    else if (given != Py_None)
        PyErr_SetString(PyExc_TypeError, "supplier must be a Ring, a BlockPool or None");
    return !PyErr_Occurred();
}

static void supplier_dealloc(PyObject *self) {
    /* A ring waits for the GPU, which at exit may be stuck in a collective. */
    if (Py_IsInitialized()) {
        PyThreadState *thread = PyEval_SaveThread();
        hr_supplier_release(supplier_of(self));
        PyEval_RestoreThread(thread);
    }
    free_instance(self);
}

static PyObject *ring_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    const char *library = NULL;
    int device = 0;
    supplier_object *self =
        PyArg_ParseTuple(arguments, "zi", &library, &device) ? new_instance(type) : NULL;
    hr_error error;
    if (self && hr_ring_create(&self->supplier, library, device, &error)) {
        Py_CLEAR(self);
        raise_error(&error);
    }
    return (PyObject *)self;
}

static PyObject *ring_place(PyObject *self, PyObject *argument) {
    int node = -1;
    if (!PyArg_Parse(argument, "i", &node))
        return NULL;
    hr_ring_place(supplier_of(self), node);
    Py_RETURN_NONE;
}

static PyObject *ring_describe(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_ring_state state = hr_ring_describe(supplier_of(self));
    return tuple_of(TUPLE_RING_STATE, &state);
}

static PyObject *ring_receive(PyObject *self, PyObject *arguments) {
    void *from = NULL;
    void *to = NULL;
    void *stream = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&nO&O&", parse_address, &from, &size, parse_address, &to,
                          parse_address, &stream))
        return NULL;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_ring_receive(supplier_of(self), from, (size_t)size, to, stream, &error);
    PyEval_RestoreThread(thread);
    return status ? raise_error(&error) : Py_NewRef(Py_None);
}

static PyObject *ring_end_batch(PyObject *self, PyObject *unused) {
    (void)unused;
    hr_ring_end_batch(supplier_of(self));
    Py_RETURN_NONE;
}

static PyObject *ring_measure(PyObject *self, PyObject *argument) {
    Py_ssize_t size = 0;
    if (!PyArg_Parse(argument, "n", &size))
        return NULL;
    double speed = 0;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_ring_measure(supplier_of(self), (size_t)size, &speed, &error);
    PyEval_RestoreThread(thread);
    return status ? raise_error(&error) : PyFloat_FromDouble(speed);
}

static PyMethodDef ring_methods[] = {
    {"place", ring_place, METH_O, NULL},           {"describe", ring_describe, METH_NOARGS, NULL},
    {"receive", ring_receive, METH_VARARGS, NULL}, {"end_batch", ring_end_batch, METH_NOARGS, NULL},
    {"measure", ring_measure, METH_O, NULL},       {NULL, NULL, 0, NULL}};

static PyType_Slot ring_slots[] = {{Py_tp_new, ring_new},
                                   {Py_tp_dealloc, supplier_dealloc},
                                   {Py_tp_methods, ring_methods},
                                   {0, NULL}};

PyType_Spec ring_spec = {"headrace._core.Ring", sizeof(supplier_object), 0, Py_TPFLAGS_DEFAULT,
                         ring_slots};

static PyObject *block_pool_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)arguments;
    (void)keywords;
    supplier_object *self = new_instance(type);
    if (!self || (self->supplier = hr_block_pool_create()))
        return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static PyObject *block_pool_add(PyObject *self, PyObject *arguments) {
    void *data = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "O&n", parse_address, &data, &size))
        return NULL;
    return hr_block_pool_add(supplier_of(self), data, (size_t)size) ? Py_NewRef(Py_None)
                                                                    : PyErr_NoMemory();
}

static PyObject *block_pool_claim(PyObject *self, PyObject *address) {
    void *data = NULL;
    if (!parse_address(address, &data))
        return NULL;
    hr_block_pool_claim(supplier_of(self), data);
    Py_RETURN_NONE;
}

static PyObject *block_pool_withdraw(PyObject *self, PyObject *argument) {
    Py_ssize_t keep = 0;
    return PyArg_Parse(argument, "n", &keep)
               ? PyLong_FromVoidPtr(hr_block_pool_withdraw(supplier_of(self), (size_t)keep))
               : NULL;
}

static PyMethodDef block_pool_methods[] = {{"add", block_pool_add, METH_VARARGS, NULL},
                                           {"claim", block_pool_claim, METH_O, NULL},
                                           {"withdraw", block_pool_withdraw, METH_O, NULL},
                                           {NULL, NULL, 0, NULL}};

static PyType_Slot block_pool_slots[] = {{Py_tp_new, block_pool_new},
                                         {Py_tp_dealloc, supplier_dealloc},
                                         {Py_tp_methods, block_pool_methods},
                                         {0, NULL}};

PyType_Spec block_pool_spec = {"headrace._core.BlockPool", sizeof(supplier_object), 0,
                               Py_TPFLAGS_DEFAULT, block_pool_slots};

PyObject *list_gpus(PyObject *module, PyObject *argument) {
    (void)module;
    const char *library = NULL;
    if (!PyArg_Parse(argument, "z", &library))
        return NULL;
    hr_gpu gpus[HR_MOST_GPUS];
    int count = hr_gpus_list(library, gpus);
    return count < 0 ? Py_NewRef(Py_None) : list_of(TUPLE_GPU, gpus, (size_t)count);
}

static PyObject *limit_or_none(uint64_t limit) {
    return limit == UINT64_MAX ? Py_NewRef(Py_None) : PyLong_FromUnsignedLongLong(limit);
}

PyObject *read_limits(PyObject *module, PyObject *argument) {
    (void)module;
    const char *root = NULL;
    if (!PyArg_Parse(argument, "y", &root))
        return NULL;
    char signatures[HR_SIGNATURE_BYTES];
    size_t size = hr_hypervisor_signatures(signatures);
    return build_tuple(TUPLE_LIMITS, "y#nNNK", signatures, (Py_ssize_t)size,
                       (Py_ssize_t)hr_own_cores(root), limit_or_none(hr_quota_cores(root)),
                       limit_or_none(hr_free_memory(root)), (unsigned long long)hr_local_ranks());
}

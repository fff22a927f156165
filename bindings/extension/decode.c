/* Records to Python objects. */
#include "bindings/extension/extension.h"

#include "bindings/extension/array_abi.h"

typedef struct decoder {
    hr_reader reader;
    const hr_value *value;
    size_t next_buffer;
} decoder;

typedef struct exported {
    dlpack_tensor tensor;
    int64_t shape[HR_MAX_DIMENSIONS], strides[HR_MAX_DIMENSIONS];
} exported;

static PyObject *damaged(void) {
    PyErr_SetString(PyExc_RuntimeError, "a worker has garbled a sample in shared memory");
    return NULL;
}

/* Runs when the last view of the tensor dies, on any thread and perhaps without the GIL. */
static void release_tensor(dlpack_tensor *tensor) {
    hr_buffer_release(tensor->owner);
    free(tensor);
}

/* torch renames the capsule when it takes the tensor over. */
static void release_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE))
        release_tensor(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
}

/* Takes over the buffer, even on failure. */
static PyObject *make_tensor(const hr_node *node, const hr_array *array, hr_buffer *buffer) {
    exported *export = malloc(sizeof *export);
    if (!export) {
        hr_buffer_release(buffer);
        return PyErr_NoMemory();
    }
    memcpy(export->shape, array->shape, sizeof export->shape);
    hr_node_strides(node, export->strides);
    export->tensor = (dlpack_tensor){.data = buffer->data,
                                     .device_type = DLPACK_CPU,
                                     .dimensions = array->dimensions,
                                     .number = array->dtype.number,
                                     .bits = array->dtype.bits,
                                     .lanes = 1,
                                     .shape = export->shape,
                                     .strides = export->strides,
                                     .owner = buffer,
                                     .release = release_tensor};
    PyObject *capsule = PyCapsule_New(&export->tensor, DLPACK_CAPSULE, release_capsule);
    if (!capsule) {
        release_tensor(&export->tensor);
        return NULL;
    }
    PyObject *tensor = PyObject_CallFunctionObjArgs(hooks.import_tensor, capsule, NULL);
    Py_DECREF(capsule);
    return tensor;
}

PyObject *copy_to_tensor(const hr_node *node) {
    hr_array array = hr_node_shown(node);
    size_t bytes = 0;
    hr_buffer *buffer = hr_array_bytes(&array, &bytes) ? hr_buffer_take(NULL, bytes) : NULL;
    if (!buffer)
        return PyErr_NoMemory();
    hr_node_copy_out(node, buffer->data);
    return make_tensor(node, &array, buffer);
}

static PyObject *decode_tensor(decoder *self, const hr_node *node) {
    /* A copy, because a collate_fn may keep its samples after the arena has moved on. */
    if (!node->detached)
        return copy_to_tensor(node);
    if (!self->value || self->next_buffer == self->value->buffer_count)
        return damaged();
    hr_array array = hr_node_shown(node);
    return make_tensor(node, &array, hr_buffer_retain(self->value->buffers[self->next_buffer++]));
}

static PyObject *decode_array(decoder *self, const hr_node *node) {
    PyObject *tensor = decode_tensor(self, node);
    if (!tensor || node->kind == HR_KIND_TENSOR || node->kind >= HR_KIND_IMAGE)
        return tensor;
    PyObject *array = PyObject_CallMethod(tensor, "numpy", NULL);
    Py_DECREF(tensor);
    if (!array || node->kind == HR_KIND_NDARRAY)
        return array;
    PyObject *scalar = PyObject_CallMethod(array, "__getitem__", "(())");
    Py_DECREF(array);
    return scalar;
}

static PyObject *decode(decoder *self, int depth);

static PyObject *decode_sequence(decoder *self, size_t count, bool list, int depth) {
    PyObject *sequence = list ? PyList_New((Py_ssize_t)count) : PyTuple_New((Py_ssize_t)count);
    for (Py_ssize_t index = 0; sequence && index < (Py_ssize_t)count; index++) {
        PyObject *child = decode(self, depth + 1);
        if (!child || (list ? PyList_SetItem : PyTuple_SetItem)(sequence, index, child))
            Py_CLEAR(sequence);
    }
    return sequence;
}

static PyObject *decode_dict(decoder *self, size_t count, int depth) {
    PyObject *dict = PyDict_New();
    for (size_t index = 0; dict && index < count; index += 2) {
        PyObject *key = decode(self, depth + 1);
        PyObject *value = key ? decode(self, depth + 1) : NULL;
        if (!value || PyDict_SetItem(dict, key, value))
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static PyObject *decode_pickle(decoder *self, size_t count, int depth) {
    PyObject *parts = decode_sequence(self, count, false, depth);
    PyObject *object = parts ? PyObject_CallObject(hooks.loads, parts) : NULL;
    Py_XDECREF(parts);
    return object;
}

static PyObject *decode(decoder *self, int depth) {
    hr_node node;
    /* Collation puts strings one level further down. */
    if (depth > HR_MAX_NESTING + 1 || !hr_read(&self->reader, &node))
        return damaged();
    switch (node.kind) {
    case HR_KIND_NONE:
        return Py_NewRef(Py_None);
    case HR_KIND_BOOL:
        return PyBool_FromLong(node.integer != 0);
    case HR_KIND_INTEGER:
        return PyLong_FromLongLong(node.integer);
    case HR_KIND_REAL:
        return PyFloat_FromDouble(node.real);
    case HR_KIND_TUPLE:
    case HR_KIND_LIST:
        return decode_sequence(self, node.count, node.kind == HR_KIND_LIST, depth);
    case HR_KIND_DICT:
        return decode_dict(self, node.count, depth);
    case HR_KIND_PICKLE:
        return decode_pickle(self, node.count, depth);
    case HR_KIND_TEXT:
        /* A message from C may hold a path in any encoding. */
        return PyUnicode_DecodeUTF8(node.array.data, (Py_ssize_t)node.count, "backslashreplace");
    case HR_KIND_BYTES:
        return PyBytes_FromStringAndSize(node.array.data, (Py_ssize_t)node.count);
    default:
        return decode_array(self, &node);
    }
}

PyObject *decode_record(hr_reader reader, const hr_value *value) {
    return decode(&(decoder){.reader = reader, .value = value}, 0);
}

PyObject *decode_value(const hr_value *value, bool *failed) {
    PyObject *object =
        decode_record((hr_reader){.data = value->record, .size = value->size}, value);
    if (object || !PyErr_ExceptionMatches(PyExc_Exception))
        return object;
    PyObject *type = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &object, &traceback);
    PyErr_NormalizeException(&type, &object, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    *failed = true;
    return object;
}

PyObject *decode_bytes(PyObject *module, PyObject *record) {
    (void)module;
    if (!PyArg_Parse(record, "S", &record))
        return NULL;
    hr_bytes bytes = bytes_of(record);
    return decode_record((hr_reader){.data = bytes.data, .size = bytes.size}, NULL);
}

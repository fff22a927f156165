/* Python objects to records. Only exact built-in and array types become nodes. An object with
 * anything else in it is pickled as a whole, which keeps its shared references and its cycles. */
#include "bindings/extension/extension.h"

#include "bindings/extension/array_abi.h"
#include "workers/layout.h"

typedef enum verdict {
    WRITTEN,
    UNSUITED,
    RAISED
} verdict;

/* A tree that is larger than this probably shares its branches, which a pickle writes only once. */
#define LARGEST_TREE_NODES ((size_t)1 << 22)

typedef struct encoder {
    hr_writer *writer;
    bool keep_layout;
    size_t nodes;
} encoder;

/* Whether the axes, in their own order or with `any_order` in some order, leave no gaps. */
static bool is_dense(const hr_node *node, bool any_order) {
    const hr_array *array = &node->array;
    bool placed[HR_MAX_DIMENSIONS] = {false};
    int64_t expected = 1;
    for (int left = array->dimensions; left > 0 && node->count; left--) {
        int axis = any_order ? array->dimensions - 1 : left - 1;
        while (any_order && axis > 0 &&
               (placed[axis] || (array->shape[axis] != 1 && node->strides[axis] != expected)))
            axis--;
        if (placed[axis] || (array->shape[axis] != 1 && node->strides[axis] != expected))
            return false;
        placed[axis] = true;
        expected *= array->shape[axis];
    }
    return true;
}

/* False if the array must be made contiguous first. */
static bool write_array(encoder *self, hr_node *node) {
    if (node->strided && is_dense(node, false))
        node->strided = false;
    if (node->strided && !(self->keep_layout && is_dense(node, true)))
        return hr_write_separated(self->writer, node);
    const hr_finish *finish = node->kind == HR_KIND_TENSOR && !node->strided ? last_finish() : NULL;
    if (!finish || !hr_write_as_image(self->writer, node, finish, NULL))
        hr_write(self->writer, node);
    return true;
}

static bool describe_tensor(const dlpack_tensor *tensor, hr_node *node) {
    if (tensor->device_type != DLPACK_CPU || tensor->lanes != 1 ||
        tensor->dimensions > HR_MAX_DIMENSIONS)
        return false;
    node->array.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    node->array.dtype = (hr_dtype){tensor->number, tensor->bits};
    node->array.dimensions = tensor->dimensions;
    node->strided = tensor->strides != NULL;
    for (int axis = 0; axis < tensor->dimensions; axis++) {
        node->array.shape[axis] = tensor->shape[axis];
        node->strides[axis] = tensor->strides ? tensor->strides[axis] : 0;
    }
    return hr_array_bytes(&node->array, &node->count) && (node->array.data || !node->count);
}

static bool describe_ndarray(const numpy_array *array, hr_node *node) {
    static const char kinds[] = "iufcb";
    static const hr_number numbers[] = {HR_SIGNED, HR_UNSIGNED, HR_FLOAT, HR_COMPLEX, HR_BOOL};
    const char *kind = array->kind ? strchr(kinds, array->kind) : NULL;
    if (!kind || !(array->flags & NUMPY_NATIVE_BYTE_ORDER) ||
        array->dimensions > HR_MAX_DIMENSIONS || array->item_size > (*kind == 'c' ? 16 : 8))
        return false;
    node->array.data = array->data;
    node->array.dtype = (hr_dtype){(uint8_t)numbers[kind - kinds], (uint8_t)(array->item_size * 8)};
    node->array.dimensions = array->dimensions;
    node->strided = array->strides != NULL;
    for (int axis = 0; axis < array->dimensions; axis++) {
        node->array.shape[axis] = array->shape[axis];
        bool whole = array->strides && array->strides[axis] % array->item_size == 0;
        node->strides[axis] = whole ? array->strides[axis] / array->item_size : 0;
    }
    return hr_array_bytes(&node->array, &node->count);
}

static bool within_limit(size_t bytes) {
    if (bytes > HR_MAX_RECORD_BYTES)
        PyErr_Format(too_large, "it has %zu bytes or more, and the limit is %zu GiB", bytes,
                     HR_MAX_RECORD_BYTES >> 30);
    return bytes <= HR_MAX_RECORD_BYTES;
}

static verdict encode_array(encoder *self, PyObject *object, hr_kind kind, bool compacted) {
    bool tensor = kind == HR_KIND_TENSOR;
    PyObject *capsule = tensor ? PyObject_CallFunctionObjArgs(hooks.export_tensor, object, NULL)
                               : PyObject_GetAttrString(object, "__array_struct__");
    if (!capsule)
        return RAISED;
    const char *name = tensor ? DLPACK_CAPSULE : NULL;
    const void *layout =
        PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    hr_node node = {.kind = kind};
    bool suited =
        layout && (tensor ? describe_tensor(layout, &node) : describe_ndarray(layout, &node));
    if (suited && !within_limit(self->writer->size + node.count)) {
        Py_DECREF(capsule);
        return RAISED;
    }
    bool written = suited && write_array(self, &node);
    Py_DECREF(capsule);
    if (written || !suited || compacted)
        return written ? WRITTEN : UNSUITED;
    PyObject *compact = PyObject_CallMethod(object, tensor ? "contiguous" : "copy", NULL);
    verdict result = compact ? encode_array(self, compact, kind, true) : RAISED;
    Py_XDECREF(compact);
    return result;
}

/* False, perhaps with an exception, unless the tensors are alike and are images to the last finish.
 * Their capsules take their places in the list. */
static bool write_images(encoder *self, PyObject *list) {
    size_t count = (size_t)PyList_Size(list);
    const float **parts = last_finish() ? calloc(count + 1, sizeof *parts) : NULL;
    hr_node first = {.kind = HR_KIND_TENSOR};
    bool suited = parts != NULL;
    for (size_t index = 0; suited && index < count; index++) {
        PyObject *capsule = PyObject_CallFunctionObjArgs(
            hooks.export_tensor, PyList_GetItem(list, (Py_ssize_t)index), NULL);
        hr_node part = {.kind = HR_KIND_TENSOR};
        suited = capsule && !PyList_SetItem(list, (Py_ssize_t)index, capsule) &&
                 PyCapsule_IsValid(capsule, DLPACK_CAPSULE) &&
                 describe_tensor(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE), &part) &&
                 (!part.strided || is_dense(&part, false)) &&
                 (uintptr_t)part.array.data % sizeof(float) == 0;
        first = index ? first : part;
        suited = suited && part.array.dimensions == 3 && part.count == first.count;
        parts[index] = part.array.data;
    }
    memmove(first.array.shape + 1, first.array.shape, 3 * sizeof first.array.shape[0]);
    first.array.shape[0] = (int64_t)count;
    first.array.dimensions = 4;
    suited = suited && hr_array_bytes(&first.array, &first.count) &&
             hr_write_as_image(self->writer, &first, last_finish(), parts);
    free((void *)parts);
    return suited;
}

static verdict encode_stack(encoder *self, PyObject *stack) {
    PyObject *list = PyObject_CallMethod(stack, "parts", NULL);
    bool written = list && write_images(self, list);
    Py_XDECREF(list);
    if (written || PyErr_Occurred())
        return written ? WRITTEN : RAISED;
    PyObject *made = PyObject_CallMethod(stack, "make", NULL);
    verdict result = made ? encode_array(self, made, HR_KIND_TENSOR, false) : RAISED;
    Py_XDECREF(made);
    return result;
}

static verdict encode(encoder *self, PyObject *object, int depth);

/* An export runs Python code, which might drop the container's reference. */
static verdict encode_child(encoder *self, PyObject *child, int depth) {
    if (!child)
        return RAISED;
    Py_INCREF(child);
    verdict result = encode(self, child, depth + 1);
    Py_DECREF(child);
    return result;
}

static verdict encode_sequence(encoder *self, PyObject *object, hr_kind kind, int depth) {
    bool list = kind == HR_KIND_LIST;
    Py_ssize_t count = list ? PyList_Size(object) : PyTuple_Size(object);
    hr_write_plain(self->writer, kind, (uint64_t)count);
    verdict result = WRITTEN;
    for (Py_ssize_t index = 0; result == WRITTEN && index < count; index++)
        result = encode_child(
            self, list ? PyList_GetItem(object, index) : PyTuple_GetItem(object, index), depth);
    return result;
}

static verdict encode_dict(encoder *self, PyObject *object, int depth) {
    Py_ssize_t left = PyDict_Size(object);
    hr_write_plain(self->writer, HR_KIND_DICT, 2 * (uint64_t)left);
    verdict result = WRITTEN;
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t place = 0; result == WRITTEN && PyDict_Next(object, &place, &key, &value);
         left--) {
        Py_INCREF(value);
        result = encode_child(self, key, depth);
        if (result == WRITTEN)
            result = encode(self, value, depth + 1);
        Py_DECREF(value);
    }
    return result == WRITTEN && left ? UNSUITED : result;
}

static verdict encode_string(encoder *self, PyObject *object, hr_kind kind) {
    Py_ssize_t size = kind == HR_KIND_BYTES ? PyBytes_Size(object) : 0;
    const char *data =
        kind == HR_KIND_BYTES ? PyBytes_AsString(object) : PyUnicode_AsUTF8AndSize(object, &size);
    if (!data) { /* a lone surrogate, as in an odd file name */
        PyErr_Clear();
        return UNSUITED;
    }
    hr_write_string(self->writer, kind, data, (size_t)size);
    return WRITTEN;
}

static verdict encode_number(encoder *self, PyObject *object, hr_kind kind) {
    int overflow = 0;
    union {
        uint64_t bits;
        int64_t integer;
        double real;
    } number;
    if (kind == HR_KIND_REAL)
        number.real = PyFloat_AsDouble(object);
    else
        number.integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    hr_write_plain(self->writer, kind, number.bits);
    return overflow ? UNSUITED : WRITTEN;
}

static verdict encode(encoder *self, PyObject *object, int depth) {
    PyTypeObject *type = Py_TYPE(object);
    if (depth > HR_MAX_NESTING || ++self->nodes > LARGEST_TREE_NODES)
        return UNSUITED;
    if (type == &PyLong_Type || type == &PyBool_Type)
        return encode_number(self, object, type == &PyLong_Type ? HR_KIND_INTEGER : HR_KIND_BOOL);
    if (type == &PyFloat_Type)
        return encode_number(self, object, HR_KIND_REAL);
    if ((PyObject *)type == hooks.tensor_type)
        return encode_array(self, object, HR_KIND_TENSOR, false);
    if ((PyObject *)type == hooks.ndarray_type)
        return encode_array(self, object, HR_KIND_NDARRAY, false);
    if ((PyObject *)type == hooks.stack_type)
        return encode_stack(self, object);
    if (type == &PyTuple_Type || type == &PyList_Type)
        return encode_sequence(self, object, type == &PyList_Type ? HR_KIND_LIST : HR_KIND_TUPLE,
                               depth);
    if (type == &PyDict_Type)
        return encode_dict(self, object, depth);
    if (type == &PyUnicode_Type || type == &PyBytes_Type)
        return encode_string(self, object, type == &PyBytes_Type ? HR_KIND_BYTES : HR_KIND_TEXT);
    if (object == Py_None) {
        hr_write_plain(self->writer, HR_KIND_NONE, 0);
        return WRITTEN;
    }
    int scalar = PySet_Contains(hooks.scalar_types, (PyObject *)type);
    if (scalar <= 0)
        return scalar ? RAISED : UNSUITED;
    return encode_array(self, object, HR_KIND_NUMPY_SCALAR, true);
}

bool encode_object(hr_writer *writer, PyObject *object, purpose use) {
    verdict result = encode(&(encoder){writer, use != FOR_STACKING, 0}, object, 0);
    if (result != UNSUITED)
        return result == WRITTEN && within_limit(writer->size);
    writer->size = 0;
    PyObject *parts = PyObject_CallFunctionObjArgs(hooks.dumps, object,
                                                   use == FOR_TRAINER ? Py_False : Py_True, NULL);
    if (!parts)
        return false;
    result = encode_sequence(&(encoder){writer, true, 0}, parts, HR_KIND_PICKLE, 0);
    Py_DECREF(parts);
    if (result == UNSUITED)
        PyErr_SetString(PyExc_TypeError, "a tensor in it cannot be shared");
    return result == WRITTEN && within_limit(writer->size);
}

PyObject *encode_to_bytes(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *object = NULL;
    int is_batch = 0;
    int stacked = 0;
    if (!PyArg_ParseTuple(arguments, "Opp", &object, &is_batch, &stacked))
        return NULL;
    purpose use = is_batch ? FOR_TRAINER : stacked ? FOR_STACKING : FOR_COLLATE_FN;
    hr_writer writer = {0};
    bool encoded = false;
    /* A pickle may differ in size from one attempt to the next, hence the loop. */
    while ((encoded = encode_object(&writer, object, use)) && !hr_writer_fits(&writer)) {
        free(writer.data);
        writer = (hr_writer){calloc(writer.size, 1), writer.size, 0};
        if (!writer.data)
            return PyErr_NoMemory();
    }
    PyObject *record =
        encoded ? PyBytes_FromStringAndSize((char *)writer.data, (Py_ssize_t)writer.size) : NULL;
    free(writer.data);
    return record;
}

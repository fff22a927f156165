/* Named tuples, and their passage to and from the structs whose fields they have. */
#include "bindings/extension/extension.h"

static size_t element_size(const field *member) {
    switch (member->code) {
    case 'h':
    case 'H':
        return sizeof(short);
    case 'i':
    case 'I':
    case 'f':
        return sizeof(int);
    case 'l':
    case 'L':
    case 'd':
        return sizeof(long);
    default:
        return 1;
    }
}

static size_t element_count(const field *member) {
    return member->code == 's' ? 1 : member->size / element_size(member);
}

static PyObject *from_element(char code, const void *at) {
    switch (code) {
    case '?':
        return PyBool_FromLong(*(const bool *)at);
    case 'B':
        return PyLong_FromLong(*(const unsigned char *)at);
    case 'h':
        return PyLong_FromLong(*(const short *)at);
    case 'H':
        return PyLong_FromLong(*(const unsigned short *)at);
    case 'i':
        return PyLong_FromLong(*(const int *)at);
    case 'I':
        return PyLong_FromUnsignedLong(*(const unsigned *)at);
    case 'l':
        return PyLong_FromLong(*(const long *)at);
    case 'L':
        return PyLong_FromUnsignedLong(*(const unsigned long *)at);
    case 'f':
        return PyFloat_FromDouble(*(const float *)at);
    case 'd':
        return PyFloat_FromDouble(*(const double *)at);
    default:
        return PyUnicode_DecodeUTF8(at, (Py_ssize_t)strlen(at), "replace");
    }
}

static bool to_element(char code, PyObject *value, void *at) {
    const char same[] = {code, 0};
    if (code != '?')
        return PyArg_Parse(value, code == 'B' ? "b" : code == 'L' ? "k" : same, at);
    int truth = PyObject_IsTrue(value);
    *(bool *)at = truth > 0;
    return truth >= 0;
}

static PyObject *from_field(const field *member, const char *at) {
    size_t count = element_count(member);
    if (member->code == OBJECT_FIELD)
        return PyTuple_New(0);
    if (count == 1)
        return from_element(member->code, at);
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t index = 0; tuple && index < count; index++)
        set_item(&tuple, index, from_element(member->code, at + index * element_size(member)));
    return tuple;
}

static bool to_field(const field *member, PyObject *value, char *at) {
    size_t count = element_count(member);
    if (member->code == OBJECT_FIELD || count == 1)
        return member->code == OBJECT_FIELD || to_element(member->code, value, at);
    PyObject *tuple = PySequence_Tuple(value);
    size_t given = tuple ? (size_t)PyTuple_Size(tuple) : 0;
    if (tuple && given != count && !member->any_length)
        PyErr_Format(PyExc_TypeError, "%s takes %zu values, not %zu", member->name, count, given);
    for (size_t index = 0; !PyErr_Occurred() && index < given && index < count; index++)
        (void)to_element(member->code, PyTuple_GetItem(tuple, (Py_ssize_t)index),
                         at + index * element_size(member));
    Py_XDECREF(tuple);
    return !PyErr_Occurred();
}

void set_item(PyObject **sequence, size_t index, PyObject *item) {
    if (!item || (PyList_Check(*sequence) ? PyList_SetItem
                                          : PyTuple_SetItem)(*sequence, (Py_ssize_t)index, item))
        Py_CLEAR(*sequence);
}

/* Takes over `values`. As the class's own _make, without running any Python. */
static PyObject *named(const tuple_kind *kind, PyObject *values) {
    newfunc make = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    PyObject *arguments = values ? PyTuple_Pack(1, values) : NULL;
    PyObject *result = arguments ? make((PyTypeObject *)kind->type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(values);
    return result;
}

PyObject *build_tuple(tuple_name name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *result = named(&tuple_kinds[name], Py_VaBuildValue(format, values));
    va_end(values);
    return result;
}

static PyObject *values_of(const tuple_kind *kind, const char *from) {
    PyObject *values = PyTuple_New((Py_ssize_t)kind->count);
    for (size_t index = 0; values && index < kind->count; index++)
        set_item(&values, index,
                 from_field(&kind->fields[index], from + kind->fields[index].offset));
    return values;
}

PyObject *tuple_of(tuple_name name, const void *from) {
    return named(&tuple_kinds[name], values_of(&tuple_kinds[name], from));
}

PyObject *list_of(tuple_name name, const void *from, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t index = 0; list && index < count; index++)
        set_item(&list, index, tuple_of(name, (const char *)from + index * tuple_kinds[name].size));
    return list;
}

bool read_tuple(tuple_name name, PyObject *tuple, void *to) {
    const tuple_kind *kind = &tuple_kinds[name];
    if ((PyObject *)Py_TYPE(tuple) != kind->type) {
        PyErr_Format(PyExc_TypeError, "expected a %s", kind->name);
        return false;
    }
    memset(to, 0, kind->size);
    for (size_t index = 0; index < kind->count; index++) {
        PyObject *value = PyTuple_GetItem(tuple, (Py_ssize_t)index);
        if (!value ||
            !to_field(&kind->fields[index], value, (char *)to + kind->fields[index].offset))
            return false;
    }
    return true;
}

PyObject *pack(PyObject *module, PyObject *tuple) {
    (void)module;
    tuple_name name = 0;
    while (name < TUPLE_COUNT && tuple_kinds[name].type != (PyObject *)Py_TYPE(tuple))
        name++;
    if (name == TUPLE_COUNT || !tuple_kinds[name].fields)
        return PyErr_Format(PyExc_TypeError, "this is not the tuple of a struct");
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)tuple_kinds[name].size);
    if (bytes && !read_tuple(name, tuple, PyBytes_AsString(bytes)))
        Py_CLEAR(bytes);
    return bytes;
}

static PyObject *names_of(const tuple_kind *kind) {
    PyObject *names = PyList_New((Py_ssize_t)kind->count);
    for (size_t index = 0; names && index < kind->count; index++)
        set_item(&names, index, PyUnicode_FromString(kind->fields[index].name));
    return names;
}

PyObject *layout_of(tuple_name name) {
    const tuple_kind *kind = &tuple_kinds[name];
    PyObject *formats = PyList_New((Py_ssize_t)kind->count);
    PyObject *offsets = formats ? PyList_New((Py_ssize_t)kind->count) : NULL;
    for (size_t index = 0; formats && offsets && index < kind->count; index++) {
        const field *member = &kind->fields[index];
        set_item(&offsets, index, PyLong_FromSize_t(member->offset));
        set_item(&formats, index,
                 element_count(member) == 1
                     ? PyUnicode_FromFormat("%c", member->code)
                     : PyUnicode_FromFormat("%zu%c", element_count(member), member->code));
    }
    return Py_BuildValue("{sN sN sN sn}", "formats", formats, "offsets", offsets, "names",
                         offsets ? names_of(kind) : NULL, "itemsize", (Py_ssize_t)kind->size);
}

/* A struct's tuple has zeros for its defaults. */
static PyObject *defaults_of(const tuple_kind *kind) {
    char *zeros = calloc(1, kind->size);
    PyObject *defaults = zeros ? values_of(kind, zeros) : PyErr_NoMemory();
    free(zeros);
    return defaults;
}

PyObject *define_class(const char *module_name, const char *maker, PyObject *arguments,
                       PyObject *defaults) {
    PyObject *module = arguments ? PyImport_ImportModule(module_name) : NULL;
    PyObject *function = module ? PyObject_GetAttrString(module, maker) : NULL;
    PyObject *keywords = function ? Py_BuildValue("{ss}", "module", "headrace._core") : NULL;
    bool ready = keywords && !(defaults && PyDict_SetItemString(keywords, "defaults", defaults));
    PyObject *type = ready ? PyObject_Call(function, arguments, keywords) : NULL;
    Py_XDECREF(keywords);
    Py_XDECREF(function);
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return type;
}

bool add_tuples(PyObject *module) {
    for (tuple_kind *kind = tuple_kinds; kind < tuple_kinds + TUPLE_COUNT; kind++) {
        PyObject *defaults = kind->fields ? defaults_of(kind) : Py_NewRef(Py_None);
        if (!defaults)
            return false;
        PyObject *names = kind->fields ? names_of(kind) : PyUnicode_FromString(kind->names);
        kind->type = define_class("collections", "namedtuple",
                                  Py_BuildValue("sN", kind->name, names), defaults);
        Py_DECREF(defaults);
        if (!kind->type || PyModule_AddObjectRef(module, kind->name, kind->type))
            return false;
    }
    return true;
}

/* _core.Routine: makes one sample in the calling thread, without the GIL. The GIL guards the idle
 * workspaces, of which each call takes one. */
#include "bindings/extension/extension.h"

#include <fcntl.h>

#include "workers/routines/image.h"

typedef struct workspace {
    void *local;
    hr_scratch record;
    struct workspace *next;
} workspace;

/* The object holds its attributes, so what is borrowed from them stays valid. */
static bool parse_attribute(PyObject *object, const char *name, const char *format, ...) {
    PyObject *arguments = Py_BuildValue("(N)", PyObject_GetAttrString(object, name));
    va_list targets;
    va_start(targets, format);
    bool parsed = arguments && PyArg_VaParse(arguments, format, targets);
    va_end(targets);
    Py_XDECREF(arguments);
    return parsed;
}

static int parse_place(PyObject *given, void *result) {
    hr_place *place = result;
    PyObject *head = NULL;
    place->directory = AT_FDCWD;
    bool parsed = parse_attribute(given, "path", "O&", parse_optional_bytes, &place->path) &&
                  parse_attribute(given, "offset", "k", &place->offset) &&
                  parse_attribute(given, "size", "k", &place->size) &&
                  parse_attribute(given, "stamp", "k", &place->stamp) &&
                  parse_attribute(given, "head", "S", &head) &&
                  parse_attribute(given, "body_address", "O&", parse_address, &place->body.data) &&
                  parse_attribute(given, "body_size", "k", &place->body.size);
    if (parsed)
        place->head = bytes_of(head);
    return parsed;
}

static int parse_random(PyObject *given, void *random) {
    if (PyLong_Check(given)) {
        hr_random_seed(random, PyLong_AsUnsignedLongLongMask(given));
        return 1;
    }
    hr_bytes state = PyBytes_Check(given) ? bytes_of(given) : (hr_bytes){0};
    if (hr_random_resume(random, state.data, state.size))
        return 1;
    PyErr_SetString(PyExc_NotImplementedError, "this is not a state of torch's generator");
    return 0;
}

static hr_status make(const routine_object *self, workspace *space, const hr_input *input,
                      hr_value *value, hr_finish *finish, hr_error *error) {
    hr_draft draft;
    hr_writer writer;
    hr_status status = hr_routine_run(self->routine, &space->local, input, &draft, error);
    if (!status)
        status = hr_draft_write_to(&draft, &space->record, &writer, error);
    if (!status && hr_detach((hr_reader){.data = writer.data, .size = writer.size}, NULL, value))
        status = hr_short_of_memory(error);
    hr_reader reader =
        status ? (hr_reader){0} : (hr_reader){.data = writer.data, .size = writer.size};
    for (hr_node node; hr_read(&reader, &node);)
        if (node.kind == HR_KIND_IMAGE)
            *finish = node.finish;
    return status;
}

static PyObject *routine_run(PyObject *object, PyObject *arguments) {
    routine_object *self = (routine_object *)object;
    hr_random random;
    hr_input input = {.random = &random, .threads = 1};
    PyObject *detail = NULL;
    if (!PyArg_ParseTuple(arguments, "O&SO&O&", parse_place, &input.place, &detail, parse_place,
                          &input.mask, parse_random, &random))
        return NULL;
    input.detail = bytes_of(detail);
    workspace *space = self->idle ? self->idle : calloc(1, sizeof *space);
    if (!space)
        return PyErr_NoMemory();
    self->idle = space->next;
    hr_value value = {0};
    hr_finish finish = {.output = HR_OUTPUT_PIXELS};
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = make(self, space, &input, &value, &finish, &error);
    PyEval_RestoreThread(thread);
    note_finish(&finish);
    space->next = self->idle;
    self->idle = space;
    PyObject *result =
        status ? PyUnicode_DecodeFSDefault(error.message)
               : decode_record((hr_reader){.data = value.record, .size = value.size}, &value);
    hr_value_free(&value);
    return build_tuple(TUPLE_OUTCOME, "iNI", (int)status, result, random.draws);
}

static PyObject *routine_draw(PyObject *object, PyObject *arguments) {
    hr_header header = {0};
    PyObject *state = NULL;
    if (!PyArg_ParseTuple(arguments, "(ii)S", &header.width, &header.height, &state))
        return NULL;
    hr_geometry *geometry = malloc(sizeof *geometry);
    if (!geometry)
        return PyErr_NoMemory();
    hr_random random;
    bool is_sure =
        hr_random_resume(&random, bytes_of(state).data, bytes_of(state).size) &&
        hr_image_routine_draw(((routine_object *)object)->routine, &header, &random, geometry) &&
        !random.is_close;
    PyObject *result =
        is_sure ? Py_BuildValue("NI", list_of(TUPLE_MOVE, geometry->moves, geometry->count),
                                random.draws)
                : Py_NewRef(Py_None);
    free(geometry);
    return result;
}

static void routine_dealloc(PyObject *object) {
    routine_object *self = (routine_object *)object;
    while (self->idle) {
        workspace *space = self->idle;
        self->idle = space->next;
        hr_routine_free_local(space->local);
        hr_scratch_free(&space->record);
        free(space);
    }
    hr_routine_release(self->routine);
    free_instance(object);
}

PyObject *wrap_routine(hr_routine *routine, const hr_error *error) {
    routine_object *self = routine ? new_instance((PyTypeObject *)routine_type) : NULL;
    if (self)
        self->routine = routine;
    else
        hr_routine_release(routine);
    return routine ? (PyObject *)self : raise_error(error);
}

static PyMethodDef methods[] = {{"run", routine_run, METH_VARARGS, NULL},
                                {"draw", routine_draw, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, routine_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec routine_spec = {"headrace._core.Routine", sizeof(routine_object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

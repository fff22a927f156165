/* The named tuples that cross between C and Python. definitions.c lists their fields. */
#ifndef HR_BINDINGS_TUPLES_H
#define HR_BINDINGS_TUPLES_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

typedef enum tuple_name {
    /* Those with the fields of a struct. */
    TUPLE_STEP,
    TUPLE_MOVE,
    TUPLE_IMAGE_RECIPE,
    TUPLE_SPEECH_RECIPE,
    TUPLE_VOLUME_RECIPE,
    TUPLE_COLLATION,
    TUPLE_RELAY_HEAD,
    TUPLE_STORE_FILE,
    TUPLE_ENTRY,
    TUPLE_SCENE_HEAD,
    TUPLE_SCENE_OBJECT,
    TUPLE_SHAPE_HEAD,
    TUPLE_UNFINISHED,
    TUPLE_TOTALS,
    TUPLE_EFFORT,
    TUPLE_STEP_TIME,
    TUPLE_EVENT,
    TUPLE_COST,
    TUPLE_RUNTIME_STATE,
    TUPLE_RING_STATE,
    TUPLE_GPU,
    TUPLE_SCENARIO,
    TUPLE_IDLENESS,
    TUPLE_KEY_REQUEST,
    TUPLE_FETCH_ORDER,
    TUPLE_FETCH_REPLY,
    TUPLE_PART_HEAD,
    TUPLE_FETCHES,
    /* Those that build_tuple fills. */
    TUPLE_ORDER_CHOICE,
    TUPLE_LIMITS,
    TUPLE_SLOW_KEY,
    TUPLE_COST_STATES,
    TUPLE_JOURNAL,
    TUPLE_OUTCOME,
    TUPLE_DRAWN,
    TUPLE_FAILED_SAMPLE,
    TUPLE_DELIVERY,
    TUPLE_NEEDS,
    TUPLE_ACTIVITY,
    TUPLE_ASSIGNMENT,
    TUPLE_TASK,
    TUPLE_TERMS,
    TUPLE_KEY_LIST,
    TUPLE_COUNT
} tuple_name;

#define OBJECT_FIELD 'O' /* it has no place in the struct, and is left to the caller */

typedef struct field {
    const char *name;
    char code; /* as in Python's struct module; 's' is text that ends with a zero */
    size_t offset, size;
    bool any_length; /* of an array, whose length another field tells */
} field;

typedef struct tuple_kind {
    const char *name;
    const field *fields; /* or else `names`, with spaces between them */
    size_t count, size;
    const char *names;
    PyObject *type;
} tuple_kind;

extern tuple_kind tuple_kinds[TUPLE_COUNT];

/* All of these give NULL or false, with an exception set, if they fail. */

/* The format is Py_BuildValue's, of a tuple. */
PyObject *build_tuple(tuple_name name, const char *format, ...);
PyObject *tuple_of(tuple_name name, const void *from);
PyObject *list_of(tuple_name name, const void *from, size_t count);
/* What the tuple has no field for becomes zero. */
bool read_tuple(tuple_name name, PyObject *tuple, void *to);
/* The struct's layout, as numpy.dtype takes it. */
PyObject *layout_of(tuple_name name);
PyObject *pack(PyObject *module, PyObject *tuple);
bool add_tuples(PyObject *module);

/* Calls one of the standard library's class factories. Takes over `arguments`; `defaults` may be
 * NULL. */
PyObject *define_class(const char *module_name, const char *maker, PyObject *arguments,
                       PyObject *defaults);
/* Into a new list or tuple. Takes over `item`, and gives up the sequence if there is none. */
void set_item(PyObject **sequence, size_t index, PyObject *item);

#endif

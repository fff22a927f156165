/* What the files of the extension share. It uses only Python's stable ABI. */
#ifndef HR_BINDINGS_EXTENSION_H
#define HR_BINDINGS_EXTENSION_H

#include "bindings/extension/tuples.h"
#include "loader/private.h"
#include "workers/collate.h"

typedef struct hr_routine hr_routine;

/* What only Python can do; headrace._base.transport supplies it and describes each entry. */
typedef struct py_hooks {
    PyObject *tensor_type, *ndarray_type, *stack_type, *scalar_types;
    PyObject *export_tensor, *import_tensor, *dumps, *loads, *describe_key;
} py_hooks;

extern py_hooks hooks;
extern PyObject *too_large; /* the exception for a record past the limit */

extern PyType_Spec history_spec, source_spec, routine_spec, runtime_spec, port_spec, ring_spec,
    block_pool_spec, daemon_spec, client_spec, return_watch_spec;
extern PyObject *history_type, *source_type, *routine_type, *ring_type, *block_pool_type,
    *runtime_type;

typedef struct history_object {
    PyObject_HEAD
    hr_history *history;
} history_object;

typedef struct source_object {
    PyObject_HEAD
    hr_source *source;
} source_object;

typedef struct routine_object {
    PyObject_HEAD
    hr_routine *routine;
    struct workspace *idle;
} routine_object;

typedef struct supplier_object {
    PyObject_HEAD
    hr_supplier *supplier;
} supplier_object;

typedef struct runtime_object {
    PyObject_HEAD
    hr_loader *loader;
    bool closed, taking;
    hr_batch *pending;  /* taken, but a signal handler raised before it was handed over */
    PyObject *odd_keys; /* position to key, for the undelivered keys that are not plain ints */
} runtime_object;

/* runtime.c. NULL, with an exception set, if the runtime is closed or in use. */
hr_loader *loader_of(PyObject *object);

/* A Delivery without a batch. Takes over `note`, which stands in its place. */
PyObject *no_delivery(hr_status status, PyObject *note);

/* keys.c */
PyObject *runtime_draw(PyObject *self, PyObject *keys);
PyObject *runtime_submit(PyObject *self, PyObject *arguments);
PyObject *runtime_guess(PyObject *self, PyObject *arguments);
PyObject *runtime_next_failure(PyObject *self, PyObject *unused);
PyObject *runtime_resolve_failure(PyObject *self, PyObject *replacement);
/* The key as the sampler gave it. */
PyObject *original_key(runtime_object *self, int64_t number, uint64_t position, bool forget);
PyObject *batch_keys(runtime_object *self, const hr_batch *batch);
/* A range if the batch is a run of the sampler's keys, and otherwise a list. */
PyObject *batch_positions(const hr_batch *batch);

/* module.c */
/* Raises the matching exception and returns NULL. */
PyObject *raise_error(const hr_error *error);
/* For "O&": bytes without a zero, or None for NULL. */
int parse_optional_bytes(PyObject *given, void *text);
/* For "O&". */
int parse_address(PyObject *number, void *address);
/* A zeroed instance, and its release at the end of a tp_dealloc. */
void *new_instance(PyTypeObject *type);
void free_instance(PyObject *self);

/* definitions.c */
bool add_definitions(PyObject *module);

/* simulation.c */
PyObject *simulate(PyObject *module, PyObject *arguments);
PyObject *decode_costs(PyObject *module, PyObject *arguments);

/* termination.c */
PyObject *notice_termination(PyObject *module, PyObject *argument);

/* client.c */
PyObject *ask_status(PyObject *module, PyObject *arguments);

/* device.c */
/* For "O&": a Ring, a BlockPool or None. */
int parse_supplier(PyObject *given, void *supplier);
PyObject *list_gpus(PyObject *module, PyObject *argument);
PyObject *read_limits(PyObject *module, PyObject *argument);

/* recipes.c */
PyObject *image_routine(PyObject *module, PyObject *arguments);
PyObject *decoding_routine(PyObject *module, PyObject *arguments);
PyObject *speech_routine(PyObject *module, PyObject *described);
PyObject *volume_routine(PyObject *module, PyObject *arguments);
PyObject *volume_check_routine(PyObject *module, PyObject *unused);

/* deferred.c */
PyObject *vouch_for_jpeg(PyObject *module, PyObject *file);
PyObject *render(PyObject *module, PyObject *arguments);
PyObject *send_images_as_bytes(PyObject *module, PyObject *wanted);
void note_finish(const hr_finish *finish);
/* How floats of three channels were last made; NULL unless images are sent as bytes. */
const hr_finish *last_finish(void);

/* routine.c. Takes over the routine, or if that is NULL raises the error. */
PyObject *wrap_routine(hr_routine *routine, const hr_error *error);

/* Of a bytes object. */
static inline hr_bytes bytes_of(PyObject *object) {
    return (hr_bytes){(const uint8_t *)PyBytes_AsString(object), (size_t)PyBytes_Size(object)};
}

typedef enum purpose {
    FOR_STACKING,   /* a sample for the C collation, which wants arrays contiguous */
    FOR_COLLATE_FN, /* a sample for Python; dense arrays keep the order of their axes in memory */
    FOR_TRAINER     /* a batch; likewise */
} purpose;

/* encode.c. False with an exception set on failure. */
bool encode_object(hr_writer *writer, PyObject *object, purpose use);
PyObject *encode_to_bytes(PyObject *module, PyObject *arguments);

/* decode.c. Detached arrays share the buffers of `value`; other arrays are copied. */
PyObject *decode_record(hr_reader reader, const hr_value *value);
/* A value that cannot be unpickled gives its exception instead, and sets `*failed`. */
PyObject *decode_value(const hr_value *value, bool *failed);
PyObject *decode_bytes(PyObject *module, PyObject *record);
PyObject *copy_to_tensor(const hr_node *node);

#endif

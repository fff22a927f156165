/* The pixels of deferred images: lists of moves, run on a JPEG or on bytes. The GIL guards the
 * variables here. Each call takes one of the idle workspaces, which last as long as the process. */
#include "bindings/extension/extension.h"

#include <math.h>

#include "workers/ops/pipeline.h"

typedef struct workspace {
    hr_pipeline pipeline;
    hr_move moves[HR_MAX_MOVES];
    struct workspace *next;
} workspace;

static workspace *idle;
static bool sends_bytes;
static hr_finish last;

PyObject *send_images_as_bytes(PyObject *module, PyObject *wanted) {
    (void)module;
    sends_bytes = wanted == Py_True;
    Py_RETURN_NONE;
}

void note_finish(const hr_finish *finish) {
    if (finish->output != HR_OUTPUT_FLOATS || finish->grey)
        return;
    last = (hr_finish){.output = HR_OUTPUT_FLOATS};
    memcpy(last.mean, finish->mean, sizeof last.mean);
    memcpy(last.deviation, finish->deviation, sizeof last.deviation);
}

const hr_finish *last_finish(void) {
    return sends_bytes && last.output == HR_OUTPUT_FLOATS ? &last : NULL;
}

PyObject *vouch_for_jpeg(PyObject *module, PyObject *file) {
    (void)module;
    hr_header header;
    if (!PyArg_Parse(file, "S", &file))
        return NULL;
    return hr_jpeg_vouch(bytes_of(file), &header) ? Py_BuildValue("ii", header.width, header.height)
                                                  : Py_NewRef(Py_None);
}

static bool is_sound(const hr_move *move) {
    double most = move->kind == HR_MOVE_BOX_BLUR ? HR_MAX_BOX_SIGMA : HR_MAX_FACTOR;
    return move->kind < HR_MOVE_COUNT && hr_move_is_exact(move) &&
           move->filter <= HR_FILTER_LANCZOS && labs(move->left) <= HR_MAX_IMAGE_SIDE &&
           labs(move->top) <= HR_MAX_IMAGE_SIDE && fabs(move->amount) <= most;
}

static bool read_moves(PyObject *given, hr_move *moves, size_t *count) {
    *count = (size_t)PyList_Size(given);
    bool sound = *count <= HR_MAX_MOVES;
    for (size_t index = 0; sound && index < *count; index++) {
        moves[index] = (hr_move){0};
        if (!read_tuple(TUPLE_MOVE, PyList_GetItem(given, (Py_ssize_t)index), &moves[index]))
            return false;
        sound = is_sound(&moves[index]);
    }
    if (!sound)
        PyErr_SetString(PyExc_ValueError, "these moves cannot be made");
    return sound;
}

static PyObject *hand_over(const hr_image *image) {
    const hr_pixels *pixels = &image->pixels;
    size_t size = (size_t)pixels->height * pixels->stride;
    if (image->finish.output != HR_OUTPUT_PIXELS)
        return copy_to_tensor(&(hr_node){
            .kind = HR_KIND_IMAGE,
            .count = size,
            .array = {pixels->data, {HR_UNSIGNED, 8}, 3, {pixels->height, pixels->width, 3}},
            .finish = image->finish});
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (bytes && image->finish.flip)
        hr_output_write(pixels, &image->finish, PyBytes_AsString(bytes));
    else if (bytes)
        memcpy(PyBytes_AsString(bytes), pixels->data, size);
    return bytes;
}

static PyObject *run(workspace *space, const hr_move_list *list, hr_bytes source,
                     hr_pixels pixels) {
    hr_image image;
    hr_error error;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status =
        pixels.width ? hr_pipeline_run_on_pixels(&space->pipeline, list, &pixels, &image, &error)
                     : hr_pipeline_run_moves(&space->pipeline, list, &(hr_store){0},
                                             &(hr_place){.body = source}, &image, &error);
    PyEval_RestoreThread(thread);
    if (!status)
        return hand_over(&image);
    return pixels.width ? raise_error(&error) : Py_NewRef(Py_None);
}

PyObject *render(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *given = NULL;
    PyObject *moves = NULL;
    hr_pixels pixels = {0};
    hr_move_list list = {.max_pixels = UINT32_MAX};
    float *mean = list.finish.mean;
    float *deviation = list.finish.deviation;
    if (!PyArg_ParseTuple(arguments, "S(ii)O!|(fff)(fff)b", &given, &pixels.width, &pixels.height,
                          &PyList_Type, &moves, &mean[0], &mean[1], &mean[2], &deviation[0],
                          &deviation[1], &deviation[2], &list.finish.grey))
        return NULL;
    list.finish.output = PyTuple_Size(arguments) > 3 ? HR_OUTPUT_FLOATS : HR_OUTPUT_PIXELS;
    note_finish(&list.finish);
    hr_bytes source = bytes_of(given);
    pixels.data = (uint8_t *)source.data;
    pixels.stride = 3 * (size_t)pixels.width;
    if (pixels.width < 0 || pixels.height < 0 ||
        (pixels.width && pixels.stride * (size_t)pixels.height != source.size))
        return PyErr_Format(PyExc_ValueError,
                            "these are not the bytes of an RGB image of that size");
    workspace *space = idle ? idle : calloc(1, sizeof *space);
    if (!space)
        return PyErr_NoMemory();
    idle = space->next;
    list.moves = space->moves;
    PyObject *result =
        read_moves(moves, space->moves, &list.count) ? run(space, &list, source, pixels) : NULL;
    space->next = idle;
    idle = space;
    return result;
}

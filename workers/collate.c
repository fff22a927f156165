/* Each walk runs twice: first to check and to measure, then to allocate and to copy. */
#include "workers/collate.h"

#include <string.h>

#include "workers/layout.h"

typedef struct walk {
    hr_reader *readers;
    size_t count;
    hr_collation how;
    hr_buffer_pool *pool;
    hr_value *value;
    hr_tail *tail; /* may be NULL */
    hr_writer writer;
    bool copying;
    size_t as_bytes; /* where in each record an image starts that is not normalised, or 0 */
    bool in_pickle;  /* its tensors may end up anywhere, so they are not the supplier's */
} walk;

static bool read_node(walk *self, hr_reader *reader, hr_node *node) {
    bool as_bytes = self->as_bytes && reader->offset == self->as_bytes;
    if (!hr_read(reader, node) || (hr_kind_is_array(node->kind) && node->detached &&
                                   (!self->tail || node->kind == HR_KIND_IMAGE)))
        return false;
    self->in_pickle |= node->kind == HR_KIND_PICKLE;
    if (node->kind == HR_KIND_IMAGE && as_bytes)
        node->finish.output = HR_OUTPUT_BYTES;
    return true;
}

static hr_buffer *take_buffer(const walk *self, const hr_node *node) {
    hr_supplier *supplier = hr_buffer_pool_supplier(self->pool);
    bool suits = node->kind == HR_KIND_TENSOR && node->count >= HR_SMALLEST_SUPPLIED;
    hr_buffer *buffer =
        supplier && suits && !self->in_pickle ? hr_supplier_take(supplier, node->count) : NULL;
    return buffer ? buffer : hr_buffer_take(self->pool, node->count);
}

/* Writes the node of a detached array. When copying, `*data` is where its elements go. */
static hr_status add_array(walk *self, hr_node *node, char **data) {
    hr_value *value = self->value;
    node->detached = true;
    if (!hr_array_bytes(&node->array, &node->count) ||
        __builtin_add_overflow(value->bytes, node->count, &value->bytes))
        return HR_ERROR_MEMORY;
    hr_write(&self->writer, node);
    *data = NULL;
    if (self->copying) {
        hr_buffer *buffer = take_buffer(self, node);
        if (!buffer)
            return HR_ERROR_MEMORY;
        value->buffers[value->buffer_count] = buffer;
        *data = buffer->data;
    }
    value->buffer_count++;
    return HR_OK;
}

static hr_kind shown_kind(const hr_node *node) {
    return node->kind >= HR_KIND_IMAGE ? HR_KIND_TENSOR : node->kind;
}

/* Reads the next node of a later sample, which must be of the first one's kind. */
static bool read_like(walk *self, size_t sample, const hr_node *first, hr_node *node) {
    return read_node(self, &self->readers[sample], node) && shown_kind(node) == shown_kind(first);
}

/* What one sample's leaf adds to the batch's tensor. */
static hr_array element_of(const hr_node *node) {
    if (hr_kind_is_array(node->kind))
        return hr_node_shown(node);
    if (node->kind == HR_KIND_BOOL)
        return (hr_array){.dtype = {HR_BOOL, 8}};
    return (hr_array){.dtype = {node->kind == HR_KIND_REAL ? HR_FLOAT : HR_SIGNED, 64}};
}

static bool stacks_with(const hr_node *node, const hr_array *element) {
    if (!hr_kind_is_array(node->kind))
        return true;
    hr_array shown = hr_node_shown(node);
    return !node->strided && shown.dimensions == element->dimensions &&
           shown.dtype.number == element->dtype.number && shown.dtype.bits == element->dtype.bits &&
           !memcmp(shown.shape, element->shape, sizeof shown.shape);
}

/* An image that is shown as (height, width, channels) is only ever copied whole, as is a stack. */
static bool can_be_placed(const hr_node *node) {
    return hr_kind_is_array(node->kind) && !node->strided && !node->detached &&
           node->kind != HR_KIND_BITS &&
           (node->kind != HR_KIND_IMAGE ||
            (node->finish.output != HR_OUTPUT_PIXELS && node->array.dimensions == 3));
}

/* The batch's tensor of such elements. When copying, `element->data` is where the first goes. */
static hr_status add_stack(walk *self, hr_array *element, bool channels_last, size_t *size) {
    if (element->dimensions == HR_MAX_DIMENSIONS)
        return HR_ERROR_DATA;
    hr_node stacked = {
        .kind = HR_KIND_TENSOR,
        .array = {NULL, element->dtype, element->dimensions + 1, {(int64_t)self->count}}};
    const int64_t *shape = element->shape;
    memcpy(stacked.array.shape + 1, shape, (size_t)element->dimensions * sizeof(int64_t));
    if (!hr_array_bytes(element, size))
        return HR_ERROR_MEMORY;
    stacked.strided = channels_last && *size;
    if (stacked.strided)
        memcpy(stacked.strides,
               (int64_t[]){shape[0] * shape[1] * shape[2], 1, shape[0] * shape[2], shape[0]},
               4 * sizeof(int64_t));
    char *data = NULL;
    hr_status status = add_array(self, &stacked, &data);
    element->data = data;
    return status;
}

static hr_status stack_leaves(walk *self, const hr_node *first) {
    hr_array slot = element_of(first);
    bool channels_last = self->how.channels_last && slot.dimensions == 3;
    size_t size = 0;
    hr_status status = add_stack(self, &slot, channels_last, &size);
    hr_node later;
    for (size_t sample = 0; !status && sample < self->count; sample++) {
        const hr_node *node = sample ? &later : first;
        if ((sample && !read_like(self, sample, first, &later)) || !stacks_with(node, &slot) ||
            (channels_last && !can_be_placed(node)))
            return HR_ERROR_DATA;
        if (!slot.data)
            continue;
        if (hr_kind_is_array(node->kind) && node->detached)
            status = self->tail->read(self->tail, slot.data, size);
        else if (hr_kind_is_array(node->kind))
            hr_node_place(node, &slot, channels_last);
        else if (node->kind == HR_KIND_BOOL)
            *(char *)slot.data = (char)(node->integer != 0);
        else
            memcpy(slot.data, &node->integer, size);
        slot.data = (char *)slot.data + size;
    }
    return status;
}

static hr_status gather_strings(walk *self, const hr_node *first, hr_kind container) {
    hr_write_plain(&self->writer, container, self->count);
    hr_write(&self->writer, first);
    for (size_t sample = 1; sample < self->count; sample++) {
        hr_node node;
        if (!read_like(self, sample, first, &node))
            return HR_ERROR_DATA;
        hr_write(&self->writer, &node);
    }
    return HR_OK;
}

static hr_status copy_key(walk *self) {
    hr_node first;
    if (!read_node(self, self->readers, &first) ||
        (first.kind != HR_KIND_TEXT && first.kind != HR_KIND_INTEGER))
        return HR_ERROR_DATA;
    for (size_t sample = 1; sample < self->count; sample++) {
        hr_node node;
        if (!read_like(self, sample, &first, &node) || node.count != first.count ||
            (node.kind == HR_KIND_TEXT &&
             memcmp(node.array.data, first.array.data, node.count) != 0))
            return HR_ERROR_DATA;
    }
    hr_write(&self->writer, &first);
    return HR_OK;
}

/* `container` is what torch would have gathered these nodes in, which shows for strings. */
static hr_status stack(walk *self, hr_kind container, int depth) {
    hr_node first;
    if (depth > HR_MAX_NESTING || !read_node(self, self->readers, &first) ||
        first.kind == HR_KIND_NONE || first.kind == HR_KIND_PICKLE)
        return HR_ERROR_DATA;
    if (first.kind == HR_KIND_TEXT || first.kind == HR_KIND_BYTES)
        return gather_strings(self, &first, container);
    if (!hr_kind_has_children(first.kind))
        return stack_leaves(self, &first);

    for (size_t sample = 1; sample < self->count; sample++) {
        hr_node node;
        if (!read_like(self, sample, &first, &node) || node.count != first.count)
            return HR_ERROR_DATA;
    }
    bool dict = first.kind == HR_KIND_DICT;
    hr_write_plain(&self->writer, dict ? HR_KIND_DICT : HR_KIND_LIST, first.count);
    hr_status status = HR_OK;
    for (size_t child = 0; !status && child < first.count; child++)
        status = dict && child % 2 == 0
                     ? copy_key(self)
                     : stack(self, dict ? HR_KIND_LIST : HR_KIND_TUPLE, depth + 1);
    return status;
}

/* One whole subtree of one sample. */
static hr_status detach(walk *self, hr_reader *reader) {
    for (size_t expected = 1; expected; expected--) {
        hr_node node;
        if (!read_node(self, reader, &node))
            return HR_ERROR_DATA;
        if (hr_kind_has_children(node.kind) &&
            __builtin_add_overflow(expected, node.count, &expected))
            return HR_ERROR_DATA;
        if (!hr_kind_is_array(node.kind)) {
            hr_write(&self->writer, &node);
            continue;
        }
        hr_node shown = node;
        shown.kind = shown_kind(&node);
        shown.array = hr_node_shown(&node);
        char *data = NULL;
        hr_status status = add_array(self, &shown, &data);
        if (data && node.detached)
            status = self->tail->read(self->tail, data, node.count);
        else if (data)
            hr_node_copy_out(&node, data);
        if (status)
            return status;
    }
    return HR_OK;
}

static hr_status detach_all(walk *self) {
    return detach(self, self->readers);
}

/* The axes from `*first` up to `*end` are those that are padded. */
static void padded_axes(const hr_array *array, int *first, int *end) {
    *first = array->dimensions > 2;
    *end = array->dimensions > 2 ? array->dimensions : 1;
}

/* The shape that holds each sample's next node, which stays unread. */
static bool find_slot(walk *self, hr_array *slot) {
    int first = 0;
    int end = 0;
    for (size_t sample = 0; sample < self->count; sample++) {
        hr_reader ahead = self->readers[sample];
        hr_node node;
        if (!read_node(self, &ahead, &node) || !can_be_placed(&node) || !node.array.dimensions)
            return false;
        hr_array shown = hr_node_shown(&node);
        *slot = sample ? *slot : shown;
        padded_axes(slot, &first, &end);
        if (shown.dimensions != slot->dimensions ||
            memcmp(&shown.dtype, &slot->dtype, sizeof shown.dtype) != 0)
            return false;
        for (int axis = 0; axis < shown.dimensions; axis++) {
            if (shown.shape[axis] != slot->shape[axis] && (axis < first || axis >= end))
                return false;
            if (shown.shape[axis] > slot->shape[axis])
                slot->shape[axis] = shown.shape[axis];
        }
    }
    int64_t multiple = self->how.multiple ? self->how.multiple : 1;
    for (int64_t *side = slot->shape + first; side < slot->shape + end; side++)
        if (__builtin_add_overflow(*side, (multiple - *side % multiple) % multiple, side))
            return false;
    return true;
}

/* Writes two fields: the padded arrays, and their sizes. */
static hr_status pad_field(walk *self) {
    hr_array slot = {0};
    if (!find_slot(self, &slot))
        return HR_ERROR_DATA;
    int first = 0;
    int end = 0;
    padded_axes(&slot, &first, &end);
    hr_array sizes = {NULL, {HR_SIGNED, 64}, first, {end - first}};
    bool channels_last = self->how.channels_last && slot.dimensions == 3;
    size_t bytes[2] = {0};
    hr_status status = add_stack(self, &slot, channels_last, &bytes[0]);
    if (!status)
        status = add_stack(self, &sizes, false, &bytes[1]);
    for (size_t sample = 0; !status && sample < self->count; sample++) {
        hr_node node;
        if (!read_node(self, &self->readers[sample], &node))
            return HR_ERROR_DATA;
        if (!slot.data || !sizes.data)
            continue;
        hr_array shown = hr_node_shown(&node);
        memcpy((char *)sizes.data + sample * bytes[1], shown.shape + first, bytes[1]);
        if (bytes[0])
            hr_node_place(&node, &slot, channels_last);
        slot.data = (char *)slot.data + bytes[0];
    }
    return status;
}

static bool starts_with_number(hr_reader reader) {
    hr_node node;
    return hr_read(&reader, &node) && node.kind >= HR_KIND_BOOL && node.kind <= HR_KIND_REAL;
}

static hr_status list_field(walk *self) {
    if (self->how.kind == HR_COLLATE_PADDED && starts_with_number(self->readers[0]))
        return stack(self, HR_KIND_LIST, 1);
    hr_write_plain(&self->writer, HR_KIND_LIST, self->count);
    hr_status status = HR_OK;
    for (size_t sample = 0; !status && sample < self->count; sample++)
        status = detach(self, &self->readers[sample]);
    return status;
}

/* For samples that are tuples: a tuple with each of their fields for all of them. */
static hr_status transpose(walk *self) {
    size_t fields = 0;
    for (size_t sample = 0; sample < self->count; sample++) {
        hr_node node;
        if (!read_node(self, &self->readers[sample], &node) || node.kind != HR_KIND_TUPLE ||
            !node.count || (sample && node.count != fields))
            return HR_ERROR_DATA;
        fields = node.count;
    }
    bool padded = self->how.kind == HR_COLLATE_PADDED;
    hr_write_plain(&self->writer, HR_KIND_TUPLE, fields + padded);
    hr_status status = padded ? pad_field(self) : HR_OK;
    for (size_t field = padded; !status && field < fields; field++)
        status = list_field(self);
    return status;
}

static hr_status run_twice(walk self, hr_status (*pass)(walk *)) {
    hr_value *value = self.value;
    *value = (hr_value){0};
    hr_status status = pass(&self);
    size_t buffers = value->buffer_count;
    size_t needed = value->bytes;
    *value = (hr_value){0};
    if (status || !self.writer.size)
        return status ? status : HR_ERROR_DATA;

    value->size = value->bytes = self.writer.size;
    value->record = malloc(value->size);
    value->buffers = calloc(buffers + 1, sizeof(hr_buffer *));
    for (size_t sample = 0; sample < self.count; sample++)
        self.readers[sample].offset = 0;
    self.writer = (hr_writer){.data = value->record, .capacity = value->size};
    self.copying = true;
    status = value->record && value->buffers ? pass(&self) : HR_ERROR_MEMORY;
    if (status) {
        hr_value_free(value);
        value->bytes = needed;
    }
    for (size_t index = 0; index < value->buffer_count; index++) {
        hr_buffer *buffer = value->buffers[index];
        if (buffer && buffer->supplier && buffer->supplier->filled)
            buffer->supplier->filled(buffer->supplier, buffer, buffer->filled);
    }
    return status;
}

static bool normalise_alike(const hr_finish *one, const hr_finish *other) {
    bool alike = true;
    for (size_t channel = 0; channel < 3; channel++)
        alike &= one->mean[channel] == other->mean[channel] &&
                 one->deviation[channel] == other->deviation[channel];
    return alike;
}

/* NULL unless each sample starts with an image that is to become floats in the same way, or if
 * memory is short. `*start` is where those begin. */
static hr_unfinished *list_unfinished(const hr_reader *samples, size_t count, size_t *start) {
    hr_unfinished *list = calloc(count, sizeof *list);
    for (size_t sample = 0; list && sample < count; sample++) {
        hr_reader reader = samples[sample];
        hr_node node;
        bool is_tuple = hr_read(&reader, &node) && node.kind == HR_KIND_TUPLE;
        *start = reader.offset;
        if (!is_tuple || !hr_read(&reader, &node) || node.kind != HR_KIND_IMAGE ||
            node.array.dimensions != 3 || hr_output_size(&node.finish) == 1 ||
            (sample && !normalise_alike(&node.finish, &list->finish))) {
            free(list);
            return NULL;
        }
        list[sample] = (hr_unfinished){node.finish, (int32_t)node.array.shape[0],
                                       (int32_t)node.array.shape[1]};
    }
    return list;
}

static hr_status collate_all(walk *self) {
    return self->how.kind == HR_COLLATE_STACKED ? stack(self, HR_KIND_LIST, 0) : transpose(self);
}

bool hr_can_collate(hr_reader *samples, size_t count, hr_collation how) {
    hr_value value = {0};
    return count && !collate_all(&(walk){samples, count, how, .value = &value});
}

hr_status hr_collate_with_tail(hr_reader *samples, size_t count, const hr_collation *how,
                               hr_tail *tail, hr_buffer_pool *pool, hr_value *value) {
    if (!count)
        return HR_ERROR_DATA;
    if (!how)
        return run_twice((walk){samples, 1, .pool = pool, .value = value, .tail = tail},
                         detach_all);
    const hr_supplier *supplier = hr_buffer_pool_supplier(pool);
    size_t start = 0;
    hr_unfinished *unfinished =
        supplier && supplier->takes_bytes ? list_unfinished(samples, count, &start) : NULL;
    walk self = {samples, count, *how, pool, value, tail, .as_bytes = unfinished ? start : 0};
    hr_status status = run_twice(self, collate_all);
    if (status || !unfinished) {
        free(unfinished);
        return status;
    }
    value->unfinished = unfinished;
    value->unfinished_count = count;
    return HR_OK;
}

hr_status hr_collate(hr_reader *samples, size_t count, hr_collation how, hr_buffer_pool *pool,
                     hr_value *value) {
    return hr_collate_with_tail(samples, count, &how, NULL, pool, value);
}

hr_status hr_detach(hr_reader record, hr_buffer_pool *pool, hr_value *value) {
    return hr_collate_with_tail(&record, 1, NULL, NULL, pool, value);
}

void hr_value_free(hr_value *value) {
    for (size_t index = 0; value->buffers && index < value->buffer_count; index++)
        hr_buffer_release(value->buffers[index]);
    free(value->buffers);
    free(value->record);
    free(value->unfinished);
    *value = (hr_value){0};
}

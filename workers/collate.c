/* Each walk runs twice: first to check and to measure, then to allocate and to copy. */
#include "workers/collate.h"

#include <string.h>

typedef struct walk {
    hr_reader *readers;
    size_t count;
    hr_buffer_pool *pool;
    hr_value *value;
    hr_writer writer;
    bool copying;
} walk;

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
        hr_buffer *buffer = hr_buffer_take(self->pool, node->count);
        if (!buffer)
            return HR_ERROR_MEMORY;
        value->buffers[value->buffer_count] = buffer;
        *data = buffer->data;
    }
    value->buffer_count++;
    return HR_OK;
}

static hr_kind shown_kind(const hr_node *node) {
    return node->kind == HR_KIND_IMAGE ? HR_KIND_TENSOR : node->kind;
}

/* Reads the next node of a later sample, which must be of the first one's kind. */
static bool read_like(walk *self, size_t sample, const hr_node *first, hr_node *node) {
    return hr_read(&self->readers[sample], node) && shown_kind(node) == shown_kind(first);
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
    return !node->strided && !node->detached && shown.dimensions == element->dimensions &&
           shown.dtype.number == element->dtype.number && shown.dtype.bits == element->dtype.bits &&
           !memcmp(shown.shape, element->shape, sizeof shown.shape);
}

static hr_status stack_leaves(walk *self, const hr_node *first) {
    hr_array element = element_of(first);
    if (element.dimensions == HR_MAX_DIMENSIONS)
        return HR_ERROR_DATA;
    hr_node stacked = {
        .kind = HR_KIND_TENSOR,
        .array = {NULL, element.dtype, element.dimensions + 1, {(int64_t)self->count}}};
    memcpy(stacked.array.shape + 1, element.shape, (size_t)element.dimensions * sizeof(int64_t));
    char *data = NULL;
    hr_status status = add_array(self, &stacked, &data);
    size_t size = stacked.count / self->count;
    hr_node later;
    for (size_t sample = 0; !status && sample < self->count; sample++) {
        const hr_node *node = sample ? &later : first;
        if ((sample && !read_like(self, sample, first, &later)) || !stacks_with(node, &element))
            return HR_ERROR_DATA;
        if (!data)
            continue;
        if (hr_kind_is_array(node->kind))
            hr_node_copy_out(node, data + sample * size);
        else if (node->kind == HR_KIND_BOOL)
            data[sample] = (char)(node->integer != 0);
        else
            memcpy(data + sample * size, &node->integer, size);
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
    if (!hr_read(self->readers, &first) ||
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
    if (depth > HR_MAX_NESTING || !hr_read(self->readers, &first) || first.kind == HR_KIND_NONE ||
        first.kind == HR_KIND_PICKLE)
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

static hr_status stack_all(walk *self) {
    return stack(self, HR_KIND_LIST, 0);
}

static hr_status detach_all(walk *self) {
    for (size_t expected = 1; expected; expected--) {
        hr_node node;
        if (!hr_read(self->readers, &node) || (hr_kind_is_array(node.kind) && node.detached))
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
        if (status)
            return status;
        if (data)
            hr_node_copy_out(&node, data);
    }
    return HR_OK;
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
    return status;
}

hr_status hr_collate(hr_reader *samples, size_t count, hr_buffer_pool *pool, hr_value *value) {
    if (!count)
        return HR_ERROR_DATA;
    return run_twice((walk){.readers = samples, .count = count, .pool = pool, .value = value},
                     stack_all);
}

hr_status hr_detach(hr_reader record, hr_buffer_pool *pool, hr_value *value) {
    return run_twice((walk){.readers = &record, .count = 1, .pool = pool, .value = value},
                     detach_all);
}

void hr_value_free(hr_value *value) {
    for (size_t index = 0; value->buffers && index < value->buffer_count; index++)
        hr_buffer_release(value->buffers[index]);
    free(value->buffers);
    free(value->record);
    *value = (hr_value){0};
}

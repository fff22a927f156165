/* A batch, from its keys to its release. */
#include "loader/runtime.h"

bool hr_item_set_key(hr_item *item, hr_key key) {
    void *name = NULL;
    if (!hr_key_copy_name(key, &name))
        return false;
    free((void *)item->key.name);
    item->key = key;
    item->key.name = name;
    return true;
}

hr_batch *hr_batch_create(const hr_key *keys, size_t count) {
    /* `keys` is in memory and larger than the members, so no size here can overflow. */
    hr_batch *batch = calloc(1, sizeof *batch + count * sizeof(hr_ticket *));
    if (!batch)
        return NULL;
    batch->group.members = batch->members;
    for (const hr_key *key = keys; batch->group.count < count; key++) {
        hr_item *item = calloc(1, sizeof *item);
        if (!item || !hr_item_set_key(item, *key)) {
            free(item);
            hr_batch_release(batch);
            return NULL;
        }
        item->ticket.key = key->number;
        batch->members[batch->group.count++] = &item->ticket;
    }
    return batch;
}

bool hr_make_room(hr_loader *loader, hr_writer *writer, hr_stored *stored) {
    hr_error error;
    hr_block *block = hr_arena_take(&loader->arena, writer->size, &error);
    if (!block) {
        hr_loader_fail(loader, &error);
        return false;
    }
    *stored = (hr_stored){block, {block->offset, writer->size}};
    *writer = (hr_writer){.data = block->data, .capacity = writer->size};
    return true;
}

void hr_batch_release_records(hr_batch *batch, hr_arena *arena) {
    for (size_t index = 0; index < batch->group.count; index++) {
        hr_stored_release(arena, &hr_item_of(batch->members[index])->stored);
        hr_stored_release(arena, &hr_item_of(batch->members[index])->fetched);
    }
    hr_stored_release(arena, &batch->collated);
}

void hr_batch_release(hr_batch *batch) {
    if (!batch)
        return;
    for (size_t index = 0; index < batch->group.count; index++) {
        hr_item *item = hr_item_of(batch->members[index]);
        free((void *)item->key.name);
        free(item);
    }
    hr_value_free(&batch->value);
    free(batch);
}

hr_status hr_batch_fail(hr_batch *batch, const void *text, size_t size) {
    hr_writer writer = {0};
    hr_write_string(&writer, HR_KIND_TEXT, text, size);
    writer = (hr_writer){calloc(writer.size, 1), writer.size, 0};
    if (!writer.data)
        return HR_ERROR_MEMORY;
    hr_write_string(&writer, HR_KIND_TEXT, text, size);
    batch->value = (hr_value){.record = writer.data, .size = writer.size, .bytes = writer.size};
    batch->failed = true;
    return HR_OK;
}

hr_status hr_batch_unless_failed(hr_batch **batch, hr_error *error) {
    if (!(*batch)->failed)
        return HR_OK;
    hr_reader reader = {.data = (*batch)->value.record, .size = (*batch)->value.size};
    hr_node text;
    if (hr_read(&reader, &text) && text.kind == HR_KIND_TEXT)
        hr_error_set(error, HR_ERROR_DATA, "%.*s",
                     (int)(text.count < sizeof error->message ? text.count : sizeof error->message),
                     (const char *)text.array.data);
    else
        hr_error_set(error, HR_ERROR_DATA, "a worker process failed to make a batch");
    hr_batch_release(*batch);
    *batch = NULL;
    return HR_ERROR_DATA;
}

size_t hr_batch_size(const hr_batch *batch) {
    return batch->group.count;
}

int64_t hr_batch_key(const hr_batch *batch, size_t index) {
    return batch->members[index]->key;
}

uint64_t hr_batch_position(const hr_batch *batch, size_t index) {
    return hr_item_of(batch->members[index])->key.position;
}

uint64_t hr_batch_number(const hr_batch *batch) {
    return batch->number;
}

hr_value *hr_batch_value(hr_batch *batch, bool *failed) {
    *failed = batch->failed;
    return &batch->value;
}

bool hr_batch_node(const hr_batch *batch, size_t index, hr_node *node) {
    hr_reader reader = {.data = batch->value.record, .size = batch->value.size};
    for (size_t found = 0; hr_read(&reader, node);)
        if (hr_kind_is_array(node->kind) && found++ == index)
            return true;
    return false;
}

bool hr_batch_field(const hr_batch *batch, size_t index, hr_array *field) {
    hr_node node;
    if (!hr_batch_node(batch, index, &node))
        return false;
    *field = hr_node_shown(&node);
    /* The axes as they are stored. Channels go last where the strides leave that open. */
    int order[HR_MAX_DIMENSIONS] = {0};
    for (int count = 1; node.strided && count < field->dimensions; count++) {
        int axis = count + 1 < field->dimensions ? count + 1 : 1;
        int place = count;
        for (; place && node.strides[order[place - 1]] < node.strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    for (int place = 0; node.strided && place < field->dimensions; place++)
        field->shape[place] = node.array.shape[order[place]];
    field->data = batch->value.buffers[index]->data;
    return true;
}

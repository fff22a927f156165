/* The source that calls the user's C function. */
#include "loader/source.h"

#include <stdlib.h>

typedef struct callback_source {
    hr_source source;
    hr_callbacks callbacks;
} callback_source;

static hr_status make(const hr_source *source, void **local, const hr_request *request,
                      hr_draft *draft, hr_error *error) {
    const hr_callbacks *callbacks = &((const callback_source *)source)->callbacks;
    hr_sample sample = {0};
    hr_error_set(error, HR_ERROR_DATA, "the callback failed and gave no reason");
    hr_status status = callbacks->make(callbacks->context, local, request->key,
                                       request->random->seed, &sample, error);
    if (status)
        return status;
    if (sample.field_count > HR_MAX_FIELDS)
        return HR_FAIL(error, HR_ERROR_DATA, "a sample has at most %d fields", HR_MAX_FIELDS);
    hr_draft_begin(draft);
    draft->fields = draft->count = sample.field_count;
    for (size_t index = 0; index < sample.field_count; index++) {
        hr_node *node = &draft->nodes[index];
        *node = (hr_node){.kind = HR_KIND_TENSOR, .array = sample.fields[index]};
        if (!hr_array_bytes(&node->array, &node->count) || (node->count && !node->array.data) ||
            node->array.dimensions == HR_MAX_DIMENSIONS)
            return HR_FAIL(error, HR_ERROR_DATA,
                           "field %zu is not a valid array of fewer than %d dimensions", index,
                           HR_MAX_DIMENSIONS);
    }
    return HR_OK;
}

static void destroy(hr_source *source) {
    callback_source *self = (callback_source *)source;
    if (self->callbacks.free_context)
        self->callbacks.free_context(self->callbacks.context);
    free(self);
}

hr_status hr_source_create(hr_source **source, const hr_callbacks *callbacks, uint64_t count,
                           hr_error *error) {
    *source = NULL;
    if (!callbacks->make)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a source needs a function to make samples");
    callback_source *self = malloc(sizeof *self);
    if (!self)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a source");
    *self =
        (callback_source){{1, count, make, NULL, NULL, callbacks->free_local, destroy}, *callbacks};
    *source = &self->source;
    return HR_OK;
}

void hr_source_release(hr_source *source) {
    if (source && atomic_fetch_sub(&source->references, 1) == 1)
        source->destroy(source);
}

#include "workers/draft.h"

void hr_draft_add_tensor(hr_draft *draft, hr_array array) {
    hr_node node = {.kind = HR_KIND_TENSOR, .array = array};
    (void)hr_array_bytes(&array, &node.count);
    hr_draft_add(draft, node);
}

void hr_draft_add_text(hr_draft *draft, const char *text, size_t size) {
    hr_draft_add(draft, (hr_node){.kind = HR_KIND_TEXT, .count = size, .array.data = (void *)text});
}

hr_status hr_draft_write(const hr_draft *draft, hr_writer *writer, hr_error *error) {
    void *places[HR_DRAFT_NODES];
    size_t open = 0;
    hr_write_plain(writer, HR_KIND_TUPLE, draft->fields);
    for (const hr_node *node = draft->nodes; node < draft->nodes + draft->count; node++) {
        hr_write(writer, node);
        if (hr_kind_is_array(node->kind) && !node->array.data && hr_writer_fits(writer))
            places[open++] = hr_writer_last(writer, node);
    }
    return draft->fill && hr_writer_fits(writer) ? draft->fill(draft->context, places, error)
                                                 : HR_OK;
}

hr_status hr_draft_write_to(const hr_draft *draft, hr_scratch *scratch, hr_writer *writer,
                            hr_error *error) {
    *writer = (hr_writer){0};
    (void)hr_draft_write(draft, writer, NULL);
    *writer = (hr_writer){hr_scratch_reserve(scratch, writer->size, 1), writer->size, 0};
    return writer->data ? hr_draft_write(draft, writer, error) : hr_short_of_memory(error);
}

/* A sample that has been made, or at least measured, and is not yet written as a record. */
#ifndef HR_WORKERS_DRAFT_H
#define HR_WORKERS_DRAFT_H

#include "workers/record.h"

#define HR_DRAFT_NODES 24

/* The sample is a tuple of `fields`, whose nodes follow each other as in a record. Their data is
 * valid until the thread's next sample.
 *
 * A large array may be left without data, and is then made right in the record: `fill` gets the
 * places of all such arrays, in order. */
typedef struct hr_draft {
    size_t fields, count;
    hr_status (*fill)(void *context, void *const *places, hr_error *error);
    void *context;
    hr_node nodes[HR_DRAFT_NODES];
} hr_draft;

static inline void hr_draft_begin(hr_draft *draft) {
    draft->fields = draft->count = 0;
    draft->fill = NULL;
}

static inline void hr_draft_add(hr_draft *draft, hr_node node) {
    draft->nodes[draft->count++] = node;
}

/* The array must be valid. */
void hr_draft_add_tensor(hr_draft *draft, hr_array array);
void hr_draft_add_text(hr_draft *draft, const char *text, size_t size);
/* Can fail only if the writer has room. */
hr_status hr_draft_write(const hr_draft *draft, hr_writer *writer, hr_error *error);
/* The same, with a new writer that has room in `scratch`. */
hr_status hr_draft_write_to(const hr_draft *draft, hr_scratch *scratch, hr_writer *writer,
                            hr_error *error);

#endif

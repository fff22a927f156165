#include "workers/routines/routine.h"

typedef struct workspace {
    const hr_routine_kind *kind;
    max_align_t space[];
} workspace;

hr_status hr_routine_create(hr_routine **routine, const hr_routine_kind *kind, size_t size,
                            hr_store_file store, hr_error *error) {
    hr_routine *self = *routine = calloc(1, size);
    if (!self)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a pipeline");
    *self = (hr_routine){.kind = kind, .references = 1};
    hr_status status =
        store.size ? hr_store_map(&self->store, store.descriptor, store.size, error) : HR_OK;
    if (status) {
        free(self);
        *routine = NULL;
    }
    return status;
}

hr_routine *hr_routine_retain(hr_routine *routine) {
    atomic_fetch_add(&routine->references, 1);
    return routine;
}

void hr_routine_release(hr_routine *routine) {
    if (!routine || atomic_fetch_sub(&routine->references, 1) > 1)
        return;
    if (routine->kind->free_members)
        routine->kind->free_members(routine);
    hr_store_unmap(&routine->store);
    free(routine);
}

hr_status hr_routine_run(const hr_routine *routine, void **local, const hr_input *input,
                         hr_draft *draft, hr_error *error) {
    if (!*local)
        *local = calloc(1, sizeof(workspace) + routine->kind->space_size);
    workspace *own = *local;
    if (!own)
        return hr_short_of_memory(error);
    own->kind = routine->kind;
    hr_draft_begin(draft);
    return routine->kind->run(routine, own->space, input, draft, error);
}

void hr_routine_free_local(void *local) {
    workspace *own = local;
    if (own)
        own->kind->free_space(own->space);
    free(own);
}

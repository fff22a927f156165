/* Making a source's samples only to see which of them fail. */
#include "loader/source.h"
#include "workers/ops/parallel.h"

typedef struct checker {
    void *local;
    hr_scratch record;
} checker;

typedef struct checking {
    const hr_source *source;
    int64_t first;
    uint8_t *statuses;
    checker *checkers;
} checking;

static hr_status check_one(void *context, size_t index, size_t thread, hr_error *error) {
    const checking *self = context;
    checker *own = &self->checkers[thread];
    hr_random random;
    hr_request request = {self->first + (int64_t)index, &random, 1, {0}, false};
    hr_random_seed(&random, (uint64_t)request.key);
    hr_draft draft;
    hr_writer writer;
    hr_status status = self->source->make(self->source, &own->local, &request, &draft, error);
    if (!status && draft.fill)
        status = hr_draft_write_to(&draft, &own->record, &writer, error);
    self->statuses[index] = (uint8_t)status;
    return HR_OK;
}

hr_status hr_source_check(const hr_source *source, int64_t first, size_t count, size_t threads,
                          uint8_t *statuses, hr_error *error) {
    if (threads < 1 || threads > HR_MAX_WORKERS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a check has 1 to %d threads", HR_MAX_WORKERS);
    checking self = {source, first, statuses, calloc(threads, sizeof(checker))};
    if (!self.checkers)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for %zu threads", threads);
    hr_status status = hr_parallel(count, threads, check_one, &self, error);
    for (checker *own = self.checkers; own < self.checkers + threads; own++) {
        if (own->local && source->free_local)
            source->free_local(own->local);
        hr_scratch_free(&own->record);
    }
    free(self.checkers);
    return status;
}

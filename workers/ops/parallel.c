#include "workers/ops/parallel.h"

#include <stdatomic.h>

typedef struct team {
    size_t count;
    hr_piece *piece;
    void *context;
    hr_error *error;
    atomic_size_t members, next;
    _Atomic hr_status status;
} team;

/* OpenMP orders these accesses anyway. ThreadSanitizer cannot see into libgomp, so `members`
 * orders them again: after the caller's store, and before its load. */
__attribute__((noinline)) static void work(team *self) {
    size_t thread = atomic_fetch_add(&self->members, 1);
    hr_error error;
    for (size_t index = 0;
         !atomic_load(&self->status) && (index = atomic_fetch_add(&self->next, 1)) < self->count;) {
        hr_status status = self->piece(self->context, index, thread, &error);
        hr_status none = HR_OK;
        if (status && atomic_compare_exchange_strong(&self->status, &none, status) && self->error)
            *self->error = error;
    }
    atomic_fetch_add(&self->members, 0);
}

__attribute__((no_sanitize("thread"), noinline)) static void run_region(team *self, int threads) {
#pragma omp parallel num_threads(threads)
    work(self);
}

hr_status hr_parallel(size_t count, size_t threads, hr_piece *piece, void *context,
                      hr_error *error) {
    team self = {.count = count, .piece = piece, .context = context, .error = error};
    atomic_store(&self.members, 0);
    if (threads > 1 && count > 1)
        run_region(&self, (int)threads);
    else
        work(&self);
    (void)atomic_load(&self.members);
    return atomic_load(&self.status);
}

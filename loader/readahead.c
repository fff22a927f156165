/* Where samples wait for storage, a few threads ask the kernel for the files of keys as they enter
 * the window. It is only a hint: what cannot be queued or started is left out. */
#include "loader/runtime.h"
#include "loader/source.h"
#include "sched/guest.h"

static void *read_ahead(void *argument) {
    hr_loader *loader = argument;
    hr_readahead *self = &loader->readahead;
    hr_thread_be_patient();
    hr_lock(loader);
    while (!loader->stopping) {
        if (self->taken == self->queued) {
            pthread_cond_wait(&self->wake, &loader->history->lock);
            continue;
        }
        int64_t key = self->keys[self->taken++ % HR_READAHEAD_KEYS];
        hr_unlock(loader);
        loader->source->prefetch(loader->source, key);
        hr_lock(loader);
    }
    hr_loader_leave(loader);
    return NULL;
}

static void start(hr_loader *loader) {
    hr_readahead *self = &loader->readahead;
    self->keys = calloc(HR_READAHEAD_KEYS, sizeof *self->keys);
    if (!self->keys || !hr_condition_init(&self->wake)) {
        free(self->keys);
        self->keys = NULL;
    }
    while (self->keys && self->thread_count < HR_READAHEAD_THREADS &&
           !hr_thread_start(&self->threads[self->thread_count], "headrace-ahead", read_ahead,
                            loader, NULL)) {
        self->thread_count++;
        loader->live_threads++;
    }
}

void hr_readahead_add(hr_loader *loader, const hr_group *group) {
    hr_readahead *self = &loader->readahead;
    if (!loader->source || !loader->source->prefetch || !hr_reads_ahead(&loader->history->costs))
        return;
    if (!self->keys)
        start(loader);
    for (size_t index = 0;
         self->keys && index < group->count && self->queued - self->taken < HR_READAHEAD_KEYS;
         index++)
        self->keys[self->queued++ % HR_READAHEAD_KEYS] = group->members[index]->key;
    hr_readahead_wake(self);
}

void hr_readahead_wake(hr_readahead *self) {
    if (self->keys)
        pthread_cond_broadcast(&self->wake);
}

void hr_readahead_free(hr_readahead *self) {
    if (self->keys)
        pthread_cond_destroy(&self->wake);
    free(self->keys);
}

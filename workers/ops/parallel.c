#include "workers/ops/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct team {
    size_t count;
    hr_piece *piece;
    void *context;
    hr_error *error;
    atomic_size_t members, next;
    _Atomic hr_status status;
} team;

/* OpenMP orders a team's accesses anyway, but ThreadSanitizer cannot see into libgomp. So this
 * orders them again after the caller's, and `members` orders them before its later ones. */
static atomic_uint regions;

__attribute__((noinline)) static void work(team *self) {
    (void)atomic_load(&regions);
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

static void *wait_for(void *lock) {
    if (!pthread_mutex_lock(lock))
        pthread_mutex_unlock(lock);
    return NULL;
}

static bool can_start(size_t count) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_t *threads = calloc(count, sizeof *threads);
    size_t started = 0;
    if (threads && !pthread_mutex_lock(&lock)) {
        while (started < count && !pthread_create(&threads[started], NULL, wait_for, &lock))
            started++;
        pthread_mutex_unlock(&lock);
    }
    for (size_t index = 0; index < started; index++)
        pthread_join(threads[index], NULL);
    free(threads);
    return started == count;
}

/* libgomp ends the process if it cannot start a thread. So a team, which then stays with its
 * caller, is formed only where twice as many could start, and one team at a time. */
static bool has_team(size_t threads) {
    static _Thread_local size_t formed, refused;
    static atomic_flag forming = ATOMIC_FLAG_INIT;
    if (threads != formed && threads != refused && !atomic_flag_test_and_set(&forming)) {
        *(can_start(2 * threads) ? &formed : &refused) = threads;
        team idle = {0};
        atomic_fetch_add(&regions, 1);
        if (threads == formed)
            run_region(&idle, (int)threads);
        (void)atomic_load(&idle.members);
        atomic_flag_clear(&forming);
    }
    return threads == formed;
}

hr_status hr_parallel(size_t count, size_t threads, hr_piece *piece, void *context,
                      hr_error *error) {
    team self = {.count = count, .piece = piece, .context = context, .error = error};
    atomic_fetch_add(&regions, 1);
    if (threads > 1 && count > 1 && has_team(threads))
        run_region(&self, (int)threads);
    else
        work(&self);
    (void)atomic_load(&self.members);
    return atomic_load(&self.status);
}

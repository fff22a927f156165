/* A daemon for the tests and the fuzzer. Its dataset's sample k is a row that repeats k. */
#ifndef HR_TESTS_SERVED_H
#define HR_TESTS_SERVED_H

#include <stdlib.h>

#include "loader/daemon/daemon.h"

#define SERVED_KEYS 70
#define SERVED_WIDTH 4200 /* so that rows travel in a batch's tail */

typedef struct served {
    hr_daemon *daemon;
    hr_loader *loaders[2];
} served;

static inline hr_status make_row(void *context, void **local, int64_t key, uint64_t seed,
                                 hr_sample *sample, hr_error *error) {
    (void)context, (void)seed;
    int64_t *row = *local = *local ? *local : calloc(SERVED_WIDTH, sizeof *row);
    if (!row)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a row");
    row[0] = row[SERVED_WIDTH - 1] = key;
    *sample =
        (hr_sample){{{row, {HR_SIGNED, 64}, 1, {SERVED_WIDTH}}, {row, {HR_SIGNED, 64}, 0, {0}}}, 2};
    return HR_OK;
}

/* It serves "free" and "strict". `stop_serving` is needed even if this fails. */
static inline hr_status start_serving(served *self, const hr_daemon_settings *given) {
    *self = (served){0};
    hr_source *source = NULL;
    hr_error error;
    hr_status status = hr_daemon_create(&self->daemon, given, &error);
    if (!status)
        status = hr_source_create(&source, &(hr_callbacks){make_row, free, NULL, NULL}, SERVED_KEYS,
                                  &error);
    for (size_t index = 0; !status && index < 2; index++) {
        hr_settings settings = hr_settings_default();
        settings.workers = 2;
        status = hr_loader_create(&self->loaders[index], source, &settings, &error);
        hr_served_dataset dataset = {.name = index ? "strict" : "free",
                                     .loader = self->loaders[index],
                                     .keys.count = SERVED_KEYS,
                                     .shuffled = true,
                                     .free_order = !index,
                                     .batch_size = 4,
                                     .max_delay = 3,
                                     .weight = 1};
        status = status ? status : hr_daemon_add(self->daemon, &dataset, &error);
    }
    hr_source_release(source);
    return status ? status : hr_daemon_start(self->daemon, &error);
}

static inline void stop_serving(served *self) {
    hr_daemon_destroy(self->daemon);
    hr_loader_destroy(self->loaders[0]);
    hr_loader_destroy(self->loaders[1]);
}

#endif

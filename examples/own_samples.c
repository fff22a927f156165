/* Samples from a function of your own, in batches, through Headrace's scheduler.
 *
 *     cc own_samples.c $(pkg-config --cflags --libs headrace) */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include <headrace/headrace.h>

#define SAMPLES 1000
#define BATCH 8

static hr_status make_square(void *context, void **local, int64_t key, uint64_t seed,
                             hr_sample *sample, hr_error *error) {
    (void)context, (void)seed;
    if (!*local && !(*local = malloc(sizeof(int64_t))))
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a sample");
    *(int64_t *)*local = key * key;
    sample->fields[0] = (hr_array){.data = *local, .dtype = {HR_SIGNED, 64}};
    sample->field_count = 1;
    return HR_OK;
}

static hr_status supply_keys(hr_loader *loader, int64_t *next, hr_error *error) {
    hr_status status = HR_OK;
    while (!status && *next < SAMPLES && hr_loader_wanted(loader)) {
        int64_t keys[BATCH];
        size_t count = 0;
        while (count < BATCH && *next < SAMPLES)
            keys[count++] = (*next)++;
        status = hr_loader_submit(loader, keys, count, error);
    }
    if (*next == SAMPLES)
        hr_loader_end_of_keys(loader);
    return status;
}

static hr_status sum_an_epoch(hr_loader *loader, int64_t *sum, hr_error *error) {
    hr_loader_begin_epoch(loader);
    for (int64_t next = 0;;) {
        hr_batch *batch = NULL;
        hr_status status = supply_keys(loader, &next, error);
        if (!status)
            status = hr_loader_next(loader, INFINITY, &batch, error);
        if (status)
            return status == HR_END ? HR_OK : status;
        hr_array squares;
        if (hr_batch_field(batch, 0, &squares))
            for (int64_t index = 0; index < squares.shape[0]; index++)
                *sum += ((const int64_t *)squares.data)[index];
        hr_batch_release(batch);
    }
}

int main(void) {
    hr_callbacks callbacks = {.make = make_square, .free_local = free};
    hr_settings settings = hr_settings_default();
    settings.workers = 4;
    settings.order = HR_ORDER_SAMPLES;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_error error;
    int64_t sum = 0;
    bool failed = hr_source_create(&source, &callbacks, SAMPLES, &error) ||
                  hr_loader_create(&loader, source, &settings, &error) ||
                  sum_an_epoch(loader, &sum, &error);
    hr_loader_destroy(loader);
    hr_source_release(source);
    if (failed)
        (void)fprintf(stderr, "%s\n", error.message);
    return failed || printf("%" PRId64 "\n", sum) < 0;
}

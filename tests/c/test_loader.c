/* The threaded runtime, through the public header alone. */
#include <math.h>
#include <stdatomic.h>

#include "headrace/headrace.h"
#include "tests/c/support.h"

#define KEYS 200
#define BATCH 8
#define WIDTH 5000 /* so that batches come from the buffer pool */
#define NO_KEY (-1)

typedef struct fixture {
    int64_t held, failing, misshapen;
    gate release, entered, freed;
    atomic_int made;
    hr_loader *loader;
    int64_t drawn;
} fixture;

#define FIXTURE                                                                                    \
    { NO_KEY, NO_KEY, NO_KEY, CLOSED_GATE, CLOSED_GATE, CLOSED_GATE, 0, NULL, 0 }

/* A row that repeats the key, and the seed. */
static hr_status make(void *context, void **local, int64_t key, uint64_t seed, hr_sample *sample,
                      hr_error *error) {
    fixture *self = context;
    atomic_fetch_add(&self->made, 1);
    if (key == self->held) {
        gate_open(&self->entered);
        gate_pass(&self->release);
    }
    if (key == self->failing)
        return HR_FAIL(error, HR_ERROR_DATA, "it is cursed");
    int64_t *row = *local = *local ? *local : zeroed(WIDTH + 1, sizeof *row);
    for (size_t index = 0; index < WIDTH; index++)
        row[index] = key;
    row[WIDTH] = (int64_t)seed;
    sample->fields[0] = (hr_array){row, {HR_SIGNED, 64}, 1, {WIDTH - (key == self->misshapen)}};
    sample->fields[1] = (hr_array){row + WIDTH, {HR_UNSIGNED, 64}, 0, {0}};
    sample->field_count = 2;
    return HR_OK;
}

static void note_freed(void *context) {
    gate_open(&((fixture *)context)->freed);
}

static void open_loader(fixture *self, hr_order order, size_t workers, uint64_t budget) {
    hr_source *source = NULL;
    hr_callbacks callbacks = {make, free, note_freed, self};
    assert_int_equal(hr_source_create(&source, &callbacks, KEYS, NULL), HR_OK);
    hr_settings settings = hr_settings_default();
    settings.order = order;
    settings.workers = workers;
    settings.memory_budget = budget;
    assert_int_equal(hr_loader_create(&self->loader, source, &settings, NULL), HR_OK);
    hr_source_release(source);
}

static void begin(fixture *self) {
    hr_loader_begin_epoch(self->loader);
    self->drawn = 0;
}

static hr_status next(fixture *self, double timeout, hr_batch **batch, hr_error *error) {
    while (hr_loader_wanted(self->loader)) {
        int64_t keys[BATCH];
        size_t count = 0;
        while (count < BATCH && self->drawn < KEYS)
            keys[count++] = self->drawn++;
        if (count)
            assert_int_equal(hr_loader_submit(self->loader, keys, count, NULL), HR_OK);
        else
            hr_loader_end_of_keys(self->loader);
    }
    return hr_loader_next(self->loader, timeout, batch, error);
}

/* Checks the batch against its keys, notes each key's seed, and releases it. */
static void consume(hr_batch *batch, uint64_t *seeds) {
    hr_array rows;
    hr_array seeded;
    require(hr_batch_field(batch, 0, &rows) && hr_batch_field(batch, 1, &seeded));
    assert_int_equal(rows.shape[0], hr_batch_size(batch));
    assert_int_equal(rows.shape[1], WIDTH);
    for (size_t index = 0; index < hr_batch_size(batch); index++) {
        int64_t key = hr_batch_key(batch, index);
        assert_int_equal(((int64_t *)rows.data)[index * WIDTH], key);
        assert_int_equal(((int64_t *)rows.data)[(index + 1) * WIDTH - 1], key);
        assert_int_equal(seeds[key], 0);
        seeds[key] = ((uint64_t *)seeded.data)[index];
    }
    assert_false(hr_batch_field(batch, 2, &rows));
    hr_batch_release(batch);
}

static void take(fixture *self, size_t batches, uint64_t *seeds) {
    for (hr_batch *batch = NULL; batches; batches--) {
        assert_int_equal(next(self, INFINITY, &batch, NULL), HR_OK);
        consume(batch, seeds);
    }
}

static void run_epoch(fixture *self, uint64_t *seeds) {
    begin(self);
    take(self, KEYS / BATCH, seeds);
    hr_batch *batch = NULL;
    assert_int_equal(next(self, INFINITY, &batch, NULL), HR_END);
}

static void scheduling_changes_no_sample(void **state) {
    (void)state;
    uint64_t expected[2][KEYS] = {0};
    for (size_t round = 0; round < 18; round++) {
        fixture self = FIXTURE;
        open_loader(&self, (hr_order)(round % 3), 1 + round / 3, round % 2);
        for (size_t epoch = 0; epoch < 2; epoch++) {
            uint64_t seeds[KEYS] = {0};
            run_epoch(&self, round ? seeds : expected[epoch]);
            if (round)
                assert_memory_equal(seeds, expected[epoch], sizeof seeds);
        }
        assert_int_equal(hr_loader_stats(self.loader).samples, 2 * KEYS);
        hr_loader_destroy(self.loader);
        assert_int_equal(self.made, 2 * KEYS);
    }
    assert_int_not_equal(expected[0][0], expected[0][1]);
    assert_int_not_equal(expected[0][0], expected[1][0]);
}

static void batches_pass_a_held_sample(void **state) {
    (void)state;
    for (hr_order order = HR_ORDER_STRICT; order <= HR_ORDER_SAMPLES; order++) {
        fixture self = FIXTURE;
        self.held = 3 * BATCH + 1;
        open_loader(&self, order, 3, 0);
        uint64_t seeds[KEYS] = {0};
        size_t before = order == HR_ORDER_STRICT ? 3 : KEYS / BATCH - 1;
        begin(&self);
        take(&self, before, seeds);
        hr_batch *batch = NULL;
        assert_int_equal(next(&self, 0.01, &batch, NULL), HR_AGAIN);
        assert_int_equal(seeds[self.held], 0);
        gate_open(&self.release);
        take(&self, KEYS / BATCH - before, seeds);
        assert_int_not_equal(seeds[self.held], 0);
        assert_int_equal(self.made, KEYS);
        hr_loader_destroy(self.loader);
    }
}

static void a_bad_sample_costs_its_batch_and_is_named(void **state) {
    (void)state;
    fixture self = FIXTURE;
    self.failing = BATCH + 2;
    self.misshapen = 2 * BATCH + 2;
    open_loader(&self, HR_ORDER_STRICT, 2, 0);
    uint64_t seeds[KEYS] = {0};
    begin(&self);
    take(&self, 1, seeds);
    hr_batch *batch = NULL;
    hr_error error;
    assert_int_equal(next(&self, INFINITY, &batch, &error), HR_ERROR_DATA);
    assert_string_equal(error.message, "sample 10: it is cursed");
    assert_int_equal(next(&self, INFINITY, &batch, &error), HR_ERROR_DATA);
    assert_non_null(strstr(error.message, "sample 16 has fields of different shapes"));
    take(&self, KEYS / BATCH - 3, seeds);
    hr_loader_destroy(self.loader);
}

static void an_abandoned_epoch_leaves_no_trace_and_a_batch_outlives_the_loader(void **state) {
    (void)state;
    fixture self = FIXTURE;
    open_loader(&self, HR_ORDER_SAMPLES, 4, 0);
    for (size_t taken = 0; taken < 12; taken++) {
        uint64_t seeds[2][KEYS] = {0};
        begin(&self);
        take(&self, taken, seeds[0]);
        run_epoch(&self, seeds[1]);
    }
    hr_batch *kept = NULL;
    begin(&self);
    assert_int_equal(next(&self, INFINITY, &kept, NULL), HR_OK);
    hr_loader_destroy(self.loader);
    uint64_t seeds[KEYS] = {0};
    consume(kept, seeds);
}

static void destroying_does_not_wait_for_a_stuck_sample(void **state) {
    (void)state;
    static fixture self = FIXTURE;
    self.held = 0;
    open_loader(&self, HR_ORDER_STRICT, 2, 0);
    begin(&self);
    hr_batch *batch = NULL;
    assert_int_equal(next(&self, 0, &batch, NULL), HR_AGAIN);
    gate_pass(&self.entered);
    hr_loader_destroy(self.loader);
    assert_false(self.freed.open);
    gate_open(&self.release);
    gate_pass(&self.freed);
}

static void wrong_calls_are_refused(void **state) {
    (void)state;
    fixture self = FIXTURE;
    hr_settings settings = hr_settings_default();
    assert_int_equal(hr_loader_create(&self.loader, NULL, &settings, NULL), HR_ERROR_ARGUMENT);
    open_loader(&self, HR_ORDER_STRICT, 1, 0);
    const int64_t key = 0;
    assert_int_equal(hr_loader_submit(self.loader, &key, 1, NULL), HR_ERROR_ARGUMENT);
    begin(&self);
    assert_int_equal(hr_loader_submit(self.loader, &key, 0, NULL), HR_ERROR_ARGUMENT);
    hr_batch *batch = NULL;
    assert_int_equal(hr_loader_next(self.loader, INFINITY, &batch, NULL), HR_AGAIN);
    hr_loader_destroy(self.loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(destroying_does_not_wait_for_a_stuck_sample),
        cmocka_unit_test(scheduling_changes_no_sample),
        cmocka_unit_test(batches_pass_a_held_sample),
        cmocka_unit_test(a_bad_sample_costs_its_batch_and_is_named),
        cmocka_unit_test(an_abandoned_epoch_leaves_no_trace_and_a_batch_outlives_the_loader),
        cmocka_unit_test(wrong_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

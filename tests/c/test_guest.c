/* Stolen time, slow disks and time-sliced GPUs. */
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader/history.h"
#include "loader/source.h"
#include "sched/state.h"
#include "tests/c/support.h"

#define KEYS 64

static void only_time_that_nothing_explains_is_stolen(void **state) {
    (void)state;
    const hr_stamp start = {10, 1, 0.5, 7};
    assert_true(hr_spent_between(start, (hr_stamp){11, 1.25, 0.75, 7}).stolen == 0.5);
    assert_true(hr_spent_between(start, (hr_stamp){11, 1.25, 0.75, 8}).stolen == 0);
    assert_true(hr_spent_between(start, (hr_stamp){11, 1.25, -1, 7}).stolen == 0);
    int clock = hr_queue_clock_open();
    hr_stamp before = hr_stamp_now(clock);
    usleep(2000);
    assert_true(hr_spent_between(before, hr_stamp_now(clock)).stolen == 0);
    close(clock);
}

static void a_sample_is_not_blamed_for_stolen_time(void **state) {
    (void)state;
    hr_history *history = hr_history_create(KEYS);
    require(history);
    for (int64_t key = 0; key < KEYS; key++)
        hr_history_observe(history, (hr_key){.number = key},
                           (hr_spent){key == 5   ? 1.01
                                      : key == 6 ? 0.1
                                                 : 0.01,
                                      0.01, 0, key == 5});
    hr_cost cost;
    assert_true(hr_costs_predict(&history->costs, 5, &cost) &&
                cost.wall < history->costs.slow_above);
    assert_int_equal(history->stats.slowest[0].key, 6);
    assert_true(history->stats.stolen_seconds == 1);
    hr_history_release(history);
}

static gate fetched[KEYS];

/* In the second half, a sample can be made only once it has been asked for ahead. */
static hr_status make(void *context, void **local, int64_t key, uint64_t seed, hr_sample *sample,
                      hr_error *error) {
    (void)local, (void)seed, (void)error;
    if (key < KEYS / 2)
        usleep(5000);
    else
        gate_pass(&fetched[key]);
    *sample = (hr_sample){{{context, {HR_UNSIGNED, 8}, 0, {0}}}, 1};
    return HR_OK;
}

static void prefetch(const hr_source *source, int64_t key) {
    (void)source;
    gate_open(&fetched[key]);
}

static void files_are_read_ahead_once_samples_have_waited(void **state) {
    (void)state;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_settings settings = hr_settings_default();
    for (size_t key = 0; key < KEYS; key++)
        fetched[key] = (gate)CLOSED_GATE;
    require(!hr_source_create(&source, &(hr_callbacks){.make = make, .context = "x"}, KEYS, NULL));
    source->prefetch = prefetch;
    require(!hr_loader_create(&loader, source, &settings, NULL));
    hr_loader_begin_epoch(loader);
    for (int64_t key = 0; key < KEYS; key++) {
        hr_batch *batch = NULL;
        require(!hr_loader_submit(loader, &key, 1, NULL) &&
                !hr_loader_next(loader, 60, &batch, NULL));
        hr_batch_release(batch);
        assert_true(key > 8 || !hr_loader_describe(loader).reads_ahead);
    }
    hr_loader_destroy(loader);
    hr_source_release(source);
}

static bool is_cached(void *page) {
    unsigned char state = 0;
    require(!mincore(page, 1, &state));
    return state & 1;
}

static void a_member_is_read_ahead_without_its_archive(void **state) {
    (void)state;
    const size_t part = (size_t)4 << 20;
    char path[] = "readahead-XXXXXX";
    int file = mkstemp(path);
    void *bytes = zeroed(part, 2);
    require(file >= 0 && write(file, bytes, 2 * part) == (ssize_t)(2 * part) && !fsync(file) &&
            !posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
    char *view = mmap(NULL, 2 * part, PROT_READ, MAP_SHARED, file, 0);
    require(view != MAP_FAILED);
    bool stays_in_memory = is_cached(view) || is_cached(view + part);
    hr_place_prefetch(&(hr_place){.path = path, .directory = AT_FDCWD, .offset = part, .size = 9});
    require(!unlink(path));
    for (double deadline = hr_now() + 60; !is_cached(view + part); usleep(1000))
        require(hr_now() < deadline);
    assert_true(stays_in_memory || !is_cached(view));
    munmap(view, 2 * part);
    close(file);
    free(bytes);
    if (stays_in_memory)
        skip();
}

static size_t burst_after(size_t period, size_t steps, hr_sched *sched) {
    sched->mean_step = 0.01;
    for (size_t step = 1; step <= steps; step++)
        hr_sched_note_step(sched, step % period ? 0.001 : 0.009 * (double)period + 0.001);
    return hr_sched_burst(sched);
}

static void the_queue_follows_the_trainers_bursts(void **state) {
    (void)state;
    hr_costs costs;
    hr_costs_init(&costs, 0);
    hr_sched *sched =
        hr_sched_create(&(hr_sched_settings){.workers = 2, .window = 4, .deepen = true}, &costs);
    require(sched);
    sched->batch_size = 4;
    size_t ahead = hr_sched_assemble_ahead(sched);
    size_t depth = hr_sched_depth(sched);
    assert_int_equal(burst_after(100, 300, sched), 0);
    assert_int_equal(burst_after(8, 8, sched), 0);
    assert_int_equal(burst_after(8, 8, sched), 7);
    assert_int_equal(hr_sched_assemble_ahead(sched), ahead + 7);
    assert_int_equal(hr_sched_depth(sched), depth + 7);
    assert_int_equal(burst_after(1, 1000, sched), 0);
    sched->settings.time_sliced = true;
    assert_int_equal(hr_sched_burst(sched), 3);
    assert_int_equal(burst_after(8, 16, sched), 7);
    hr_sched_destroy(sched);
    hr_costs_free(&costs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_time_that_nothing_explains_is_stolen),
        cmocka_unit_test(a_sample_is_not_blamed_for_stolen_time),
        cmocka_unit_test(files_are_read_ahead_once_samples_have_waited),
        cmocka_unit_test(a_member_is_read_ahead_without_its_archive),
        cmocka_unit_test(the_queue_follows_the_trainers_bursts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

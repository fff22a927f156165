/* The ring, against the stand-in for CUDA, on the loader's own threads. */
#include <math.h>

#include "loader/device/ring.h"
#include "loader/private.h"
#include "tests/c/support.h"
#include "tests/gpu/cudart.h"
#include "workers/collate.h"
#include "workers/thread.h"

#define BATCH 2
#define LONGEST 60000
#define MOST_BATCHES 60

/* Batches grow and shrink, so that slots of several sizes are made. */
static size_t length_of(int64_t key) {
    return 20000 + hr_scramble((uint64_t)key / BATCH / 3) % (LONGEST - 20000);
}

static hr_status make(void *context, void **local, int64_t key, uint64_t seed, hr_sample *sample,
                      hr_error *error) {
    (void)context, (void)seed, (void)error;
    *local = *local ? *local : zeroed(LONGEST, 2);
    memset(*local, (int)key + 1, 2 * length_of(key));
    *sample = (hr_sample){{{*local, {HR_SIGNED, 16}, 1, {(int64_t)length_of(key)}}}, 1};
    return HR_OK;
}

static void check(uint8_t *const *targets, size_t count) {
    for (size_t key = 0; key < count * BATCH; key++) {
        size_t size = 2 * length_of((int64_t)key);
        const uint8_t *sample = targets[key / BATCH] + key % BATCH * size;
        require(sample[0] == key + 1 && !memcmp(sample, sample + 1, size - 1));
    }
}

static hr_loader *start_loader(hr_supplier *ring, size_t batches) {
    hr_settings settings = hr_settings_default();
    settings.workers = 3;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_history *history = hr_history_create(0);
    require(!hr_source_create(&source, &(hr_callbacks){.make = make, .free_local = free}, 0, NULL));
    require(!hr_loader_create_with(&loader, source, &settings,
                                   &(hr_process_settings){.supplier = ring}, history, NULL));
    hr_history_release(history);
    hr_source_release(source);
    hr_loader_begin_epoch(loader);
    for (int64_t key = 0; key < (int64_t)(batches + 3) * BATCH; key += BATCH)
        require(!hr_loader_submit(loader, (int64_t[]){key, key + 1}, BATCH, NULL));
    return loader;
}

/* Whatever arrives without an error must be right. It ends with batches still on their way. */
static hr_status feed(size_t batches) {
    hr_supplier *ring = NULL;
    hr_error error;
    hr_status status = hr_ring_create(&ring, STAND_IN, 1, &error);
    hr_loader *loader = status ? NULL : start_loader(ring, batches);
    uint8_t *targets[MOST_BATCHES] = {0};
    size_t received = 0;
    while (!status && received < batches) {
        hr_batch *batch = NULL;
        hr_array field;
        size_t size = 0;
        require(!hr_loader_next(loader, INFINITY, &batch, NULL) &&
                hr_batch_field(batch, 0, &field) && hr_array_bytes(&field, &size));
        status = hr_ring_receive(ring, field.data, size, targets[received] = zeroed(size, 1), NULL,
                                 &error);
        hr_ring_end_batch(ring);
        received += !status;
        hr_batch_release(batch);
    }
    require(!status || (status == HR_ERROR_DEVICE && strstr(error.message, "cuda:1 failed to")));
    hr_supplier_release(ring);
    hr_loader_destroy(loader);
    stand_in_go_back(1);
    while (cudaStreamSynchronize(NULL))
        (void)cudaGetLastError();
    check(targets, received);
    for (size_t index = 0; index < MOST_BATCHES; index++)
        free(targets[index]);
    assert_int_equal(stand_in_read(STAND_IN_FAULTS), 0);
    return status;
}

static void each_way_delivers_and_gives_everything_back(void **state) {
    (void)state;
    const char *refused[] = {"nothing", "cudaHostRegister", "cudaHost", "cudaMalloc"};
    for (size_t way = 0; way < 2 * COUNT_OF(refused); way++) {
        stand_in_fail(refused[way / 2], way % 2 ? 2 : 0, 1000);
        assert_int_equal(feed(MOST_BATCHES), HR_OK);
        assert_int_equal(stand_in_read(STAND_IN_LIVE), 0);
        assert_int_equal(stand_in_read(STAND_IN_CONTEXTS), 1 << 1);
    }
}

static void a_thread_that_ends_a_ring_keeps_its_gpu(void **state) {
    (void)state;
    stand_in_fail("", 0, 0);
    stand_in_forget_contexts();
    hr_supplier *ring = NULL;
    require(!hr_ring_create(&ring, STAND_IN, 5, NULL));
    stand_in_go_back(0);
    hr_supplier_release(ring);
    int device = -1;
    assert_true(!cudaGetDevice(&device) && device == 0);
    assert_int_equal(stand_in_read(STAND_IN_CONTEXTS), 1 << 5);
}

static void a_graph_may_be_captured_meanwhile(void **state) {
    (void)state;
    stand_in_capture(true);
    hr_supplier *ring = NULL;
    require(!hr_ring_create(&ring, STAND_IN, 1, NULL));
    hr_loader *loader = start_loader(ring, 20);
    for (int left = 20; left; left--) {
        hr_batch *batch = NULL;
        require(!hr_loader_next(loader, INFINITY, &batch, NULL));
        hr_batch_release(batch);
    }
    hr_supplier_release(ring);
    hr_loader_destroy(loader);
    stand_in_capture(false);
    assert_int_equal(stand_in_read(STAND_IN_FAULTS), 0);
}

/* The host needs 4 ms to queue a step of 20 ms. */
static void the_gpu_is_never_drained_however_many_tensors_a_batch_has(void **state) {
    (void)state;
    static uint8_t source[1 << 20];
    static uint8_t target[sizeof source];
    for (int tensors = 1; tensors <= 12; tensors++) {
        hr_supplier *ring = NULL;
        require(!hr_ring_create(&ring, STAND_IN, 2, NULL));
        double ends[10];
        for (size_t step = 0; step < COUNT_OF(ends); step++) {
            for (int tensor = 0; tensor < tensors; tensor++)
                require(!hr_ring_receive(ring, source, sizeof source, target, NULL, NULL));
            hr_ring_end_batch(ring);
            stand_in_pass(0.004);
            ends[step] = stand_in_compute(0.02);
        }
        assert_true(ends[9] - ends[1] < 8 * 0.02 * 1.002);
        assert_int_equal(hr_ring_describe(ring).host_bytes, (size_t)tensors * sizeof source);
        hr_supplier_release(ring);
    }
}

static void any_call_may_fail(void **state) {
    (void)state;
    size_t errors = 0;
    for (long call = 0, failures = 1; failures; call++) {
        stand_in_fail("cuda", call, 1);
        errors += feed(3) != HR_OK;
        failures = stand_in_read(STAND_IN_FAILURES);
        assert_int_equal(stand_in_read(STAND_IN_LIVE), 0);
    }
    assert_true(errors > 40);
}

static void a_deep_queue_takes_little_of_the_gpu(void **state) {
    (void)state;
    const long size = 8 << 20;
    hr_supplier *ring = NULL;
    hr_buffer *slots[40];
    stand_in_fail("", 0, 0);
    require(!hr_ring_create(&ring, STAND_IN, 0, NULL));
    long before = stand_in_read(STAND_IN_ALLOCATED);
    for (size_t index = 0; index < COUNT_OF(slots); index++)
        require((slots[index] = hr_supplier_take(ring, (size_t)size)));
    assert_int_equal(stand_in_read(STAND_IN_ALLOCATED) - before, (256 << 20) + 4 * size);

    assert_true(hr_ring_describe(ring).is_capped && !hr_ring_describe(ring).lacks_twins);
    hr_buffer *last = slots[COUNT_OF(slots) - 1];
    uint8_t *target = zeroed((size_t)size, 1);
    memset(last->data, 7, (size_t)size);
    ring->filled(ring, last, (size_t)size);
    require(!hr_ring_receive(ring, last->data, (size_t)size, target, NULL, NULL) &&
            !cudaStreamSynchronize(NULL));
    assert_memory_equal(target, last->data, (size_t)size);
    for (size_t index = 0; index < COUNT_OF(slots); index++)
        hr_buffer_release(slots[index]);
    hr_supplier_release(ring);
    free(target);
}

static void a_missing_runtime_or_gpu_is_named(void **state) {
    (void)state;
    stand_in_fail("", 0, 0);
    const char *libraries[] = {"/nowhere/libcudart.so", "libm.so.6", STAND_IN};
    const char *causes[] = {"cannot be loaded", "lacks cudaGetErrorString", "no cuda:8 among 8"};
    for (size_t index = 0; index < COUNT_OF(causes); index++) {
        hr_supplier *ring = NULL;
        hr_error error;
        assert_int_equal(hr_ring_create(&ring, libraries[index], 8, &error), HR_ERROR_DEVICE);
        assert_non_null(strstr(error.message, causes[index]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_delivers_and_gives_everything_back),
        cmocka_unit_test(a_thread_that_ends_a_ring_keeps_its_gpu),
        cmocka_unit_test(a_graph_may_be_captured_meanwhile),
        cmocka_unit_test(the_gpu_is_never_drained_however_many_tensors_a_batch_has),
        cmocka_unit_test(any_call_may_fail),
        cmocka_unit_test(a_deep_queue_takes_little_of_the_gpu),
        cmocka_unit_test(a_missing_runtime_or_gpu_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

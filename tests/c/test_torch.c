/* Batches as tensors of the libtorch that HEADRACE_LIBTORCH names. */
#include <dlfcn.h>
#include <math.h>

#include "headrace/torch.h"
#include "loader/device/library.h"
#include "loader/private.h"
#include "tests/c/support.h"
#include "workers/collate.h"

static hr_status make(void *context, void **local, int64_t key, uint64_t seed, hr_sample *sample,
                      hr_error *error) {
    (void)local, (void)key, (void)seed, (void)error;
    *sample = (hr_sample){{{context, {HR_FLOAT, 32}, 3, {3, 2, 5}},
                           {context, {HR_BOOL, 8}, 0, {0}},
                           {context, {HR_SIGNED, 24}, 0, {0}}},
                          3};
    return HR_OK;
}

static hr_batch *make_batch(void) {
    static float values[30];
    hr_settings settings = hr_settings_default();
    settings.collation.channels_last = true;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_batch *batch = NULL;
    require(!hr_source_create(&source, &(hr_callbacks){.make = make, .context = values}, 0, NULL));
    require(!hr_loader_create(&loader, source, &settings, NULL));
    hr_loader_begin_epoch(loader);
    require(!hr_loader_submit(loader, (int64_t[]){0, 1}, 2, NULL) &&
            !hr_loader_next(loader, INFINITY, &batch, NULL));
    hr_loader_destroy(loader);
    hr_source_release(source);
    return batch;
}

static void *call(const char *path, const char *name, hr_tensor tensor) {
    int32_t (*function)(hr_tensor, void **) = NULL;
    void *result = NULL;
    hr_find_function(dlopen(path, RTLD_LAZY), name, &function, &(const char *){NULL});
    require(function && !function(tensor, &result));
    return result;
}

static void a_tensor_shares_the_batchs_memory_until_its_last_reference(void **state) {
    (void)state;
    const char *path = getenv("HEADRACE_LIBTORCH");
    hr_torch *torch = NULL;
    if (!path) {
        skip();
        return;
    }
    require(!hr_torch_open(&torch, path, NULL));
    hr_batch *batch = make_batch();
    hr_buffer *buffer = hr_buffer_retain(hr_batch_value(batch, &(bool){false})->buffers[0]);
    hr_tensor tensors[2];
    assert_int_equal(hr_batch_tensor(torch, batch, 2, tensors, NULL), HR_ERROR_ARGUMENT);
    assert_int_equal(hr_batch_tensor(torch, batch, 3, tensors, NULL), HR_ERROR_ARGUMENT);
    require(!hr_batch_tensor(torch, batch, 1, tensors, NULL));
    call(path, "aoti_torch_delete_tensor_object", tensors[0]);
    require(!hr_batch_tensor(torch, batch, 0, tensors, NULL));
    hr_batch_release(batch);
    hr_torch_close(torch);
    assert_ptr_equal(call(path, "aoti_torch_get_data_ptr", tensors[0]), buffer->data);
    assert_memory_equal(call(path, "aoti_torch_get_sizes", tensors[0]), ((int64_t[]){2, 3, 2, 5}),
                        32);
    assert_memory_equal(call(path, "aoti_torch_get_strides", tensors[0]),
                        ((int64_t[]){30, 1, 15, 3}), 32);
    tensors[1] = call(path, "aoti_torch_new_tensor_handle", tensors[0]);
    for (unsigned index = 0; index < 2; index++) {
        assert_int_equal(atomic_load(&buffer->references), 2);
        call(path, "aoti_torch_delete_tensor_object", tensors[index]);
    }
    assert_int_equal(atomic_load(&buffer->references), 1);
    hr_buffer_release(buffer);
}

static void an_absent_or_old_libtorch_is_named(void **state) {
    (void)state;
    hr_torch *torch = NULL;
    hr_error error;
    assert_int_equal(hr_torch_open(&torch, "/nowhere/libtorch_cpu.so", &error), HR_ERROR_SYSTEM);
    assert_non_null(strstr(error.message, "libtorch cannot be loaded"));
    assert_int_equal(hr_torch_open(&torch, "libm.so.6", &error), HR_ERROR_SYSTEM);
    assert_non_null(strstr(error.message, "libm.so.6 is not libtorch 2.11 or later"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_shares_the_batchs_memory_until_its_last_reference),
        cmocka_unit_test(an_absent_or_old_libtorch_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

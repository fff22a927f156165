/* Loads photos with the usual recipe for validation, and prints mean(relu(batch)) for each batch,
 * computed by libtorch on Headrace's own memory.
 *
 *     images_to_torch PHOTO... */
#include <math.h>
#include <stdlib.h>

#include <headrace/torch.h>

#define BATCH 4
#define LIBTORCH_2_11 ((uint64_t)2 << 56 | (uint64_t)11 << 48)

/* libtorch's own headers for these are C++. An operator takes over the handles that it is given,
 * and leaves its results in their place. */
typedef union torch_value {
    uint64_t bits;
    hr_tensor tensor;
} torch_value;
int32_t torch_call_dispatcher(const char *name, const char *overload, torch_value *stack,
                              uint64_t version);
int32_t aoti_torch_item_float32(hr_tensor tensor, float *value);
int32_t aoti_torch_delete_tensor_object(hr_tensor tensor);

static hr_status train_on(hr_tensor images, hr_error *error) {
    torch_value stack[] = {{.tensor = images}, {0}}; /* the second is mean's dtype: None */
    float mean = 0;
    if (torch_call_dispatcher("aten::relu", "", stack, LIBTORCH_2_11) ||
        torch_call_dispatcher("aten::mean", "", stack, LIBTORCH_2_11) ||
        aoti_torch_item_float32(stack[0].tensor, &mean) ||
        aoti_torch_delete_tensor_object(stack[0].tensor) || printf("%.8f\n", mean) < 0)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "a step has failed");
    return HR_OK;
}

static hr_status run_epoch(const hr_torch *torch, hr_loader *loader, const int64_t *keys,
                           size_t count, hr_error *error) {
    hr_status status = HR_OK;
    hr_loader_begin_epoch(loader);
    for (size_t first = 0; !status && first < count; first += BATCH)
        status = hr_loader_submit(loader, keys + first,
                                  count - first < BATCH ? count - first : BATCH, error);
    hr_loader_end_of_keys(loader);
    hr_batch *batch = NULL;
    while (!status && !(status = hr_loader_next(loader, INFINITY, &batch, error))) {
        hr_tensor images = NULL;
        status = hr_batch_tensor(torch, batch, 0, &images, error);
        hr_batch_release(batch); /* the tensor keeps its memory */
        if (!status)
            status = train_on(images, error);
    }
    return status == HR_END ? HR_OK : status;
}

int main(int argc, char **argv) {
    const hr_image_recipe recipe = {
        .steps = {{.kind = HR_STEP_RESIZE_SHORTER, .shorter = 256},
                  {.kind = HR_STEP_CENTER_CROP, .height = 224, .width = 224}},
        .step_count = 2,
        .mean = {0.485F, 0.456F, 0.406F},
        .deviation = {0.229F, 0.224F, 0.225F},
        .max_pixels = 100000000};
    hr_settings settings = hr_settings_default();
    settings.workers = 2;
    size_t count = (size_t)argc - 1;
    int64_t *keys = calloc(count + 1, sizeof *keys); /* they serve as the labels too */
    for (size_t key = 0; keys && key < count; key++)
        keys[key] = (int64_t)key;
    hr_torch *torch = NULL;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_error error = {HR_ERROR_MEMORY, "no memory for the keys"};
    bool failed = !keys || hr_torch_open(&torch, NULL, &error) ||
                  hr_source_create_images(&source, (const char *const *)argv + 1, keys, count,
                                          &recipe, &error) ||
                  hr_loader_create(&loader, source, &settings, &error) ||
                  run_epoch(torch, loader, keys, count, &error);
    if (failed)
        (void)fprintf(stderr, "%s\n", error.message);
    hr_loader_destroy(loader);
    hr_source_release(source);
    hr_torch_close(torch);
    free(keys);
    return failed;
}

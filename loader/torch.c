#include "loader/device/libtorch.h"
#include "loader/runtime.h"

#define NO_DEVICE_INDEX (-1)

struct hr_torch {
    void *library; /* never unloaded, since tensors may outlive this */
    HR_TORCH_FUNCTIONS(HR_DECLARE_FUNCTION)
};

hr_status hr_torch_open(hr_torch **torch, const char *path, hr_error *error) {
    *torch = NULL;
    const char *name = path ? path : "libtorch_cpu.so";
    void *library = dlopen(name, RTLD_LAZY);
    if (!library)
        return HR_FAIL(error, HR_ERROR_SYSTEM,
                       "libtorch cannot be loaded; link with it, or name its libtorch_cpu.so (%s)",
                       dlerror());
    hr_torch *table = calloc(1, sizeof *table);
    if (!table)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory to open libtorch");
    table->library = library;
    const char *missing = NULL;
    HR_TORCH_FUNCTIONS(HR_FIND_FUNCTION)
    if (!missing) {
        *torch = table;
        return HR_OK;
    }
    free(table);
    return HR_FAIL(error, HR_ERROR_SYSTEM, "%s is not libtorch 2.11 or later: it lacks %s", name,
                   missing);
}

void hr_torch_close(hr_torch *torch) {
    free(torch);
}

/* libtorch's number for the type, which it gives through a function for each; or -1. */
static int32_t type_number(const hr_torch *torch, hr_dtype dtype) {
    static const char *const kinds[] = {
        [HR_SIGNED] = "int",    [HR_UNSIGNED] = "uint",   [HR_FLOAT] = "float",
        [HR_BFLOAT] = "bfloat", [HR_COMPLEX] = "complex", [HR_BOOL] = "bool"};
    char name[48];
    if (dtype.number > HR_BOOL || !kinds[dtype.number] ||
        snprintf(name, sizeof name, "aoti_torch_dtype_%s%.0d", kinds[dtype.number],
                 dtype.number == HR_BOOL && dtype.bits == 8 ? 0 : dtype.bits) < 0)
        return -1;
    int32_t (*function)(void) = NULL;
    hr_find_function(torch->library, name, &function, &(const char *){NULL});
    return function ? function() : -1;
}

static void release(void *data, void *buffer) {
    (void)data;
    hr_buffer_release(buffer);
}

hr_status hr_batch_tensor(const hr_torch *torch, const hr_batch *batch, size_t index,
                          hr_tensor *tensor, hr_error *error) {
    *tensor = NULL;
    hr_node node;
    if (!hr_batch_node(batch, index, &node))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "the batch has no array %zu", index);
    int32_t type = type_number(torch, node.array.dtype);
    if (type < 0)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "libtorch has no type for array %zu", index);
    int64_t strides[HR_MAX_DIMENSIONS];
    hr_node_strides(&node, strides);
    hr_buffer *buffer = hr_buffer_retain(batch->value.buffers[index]);
    /* On failure libtorch may or may not have called `release`, so the buffer is left to it. */
    if (torch->torch_from_blob(buffer->data, node.array.dimensions, node.array.shape, strides, 0,
                               type, torch->aoti_torch_device_type_cpu(), NO_DEVICE_INDEX, tensor,
                               torch->aoti_torch_layout_strided(), NULL, 0, release, buffer))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "libtorch failed to make a tensor of array %zu",
                       index);
    return HR_OK;
}

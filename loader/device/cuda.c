#include "loader/device/cuda.h"

static void *find_runtime(void) {
    static const char *const names[] = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0",
                                        "libcudart.so"};
    const size_t count = sizeof names / sizeof *names;
    void *library = NULL;
    for (size_t index = 0; !library && index < 2 * count; index++)
        library = dlopen(names[index % count], RTLD_NOW | (index < count ? RTLD_NOLOAD : 0));
    return library;
}

hr_status hr_cuda_open(hr_cuda *table, const char *path, hr_error *error) {
    void *library = path ? dlopen(path, RTLD_NOW) : find_runtime();
    if (!library)
        return HR_FAIL(error, HR_ERROR_DEVICE, "the CUDA runtime cannot be loaded: %s", dlerror());
    const char *missing = NULL;
    HR_CUDA_FUNCTIONS(HR_FIND_FUNCTION)
    return missing ? HR_FAIL(error, HR_ERROR_DEVICE, "the CUDA runtime is too old: it lacks %s",
                             missing)
                   : HR_OK;
}

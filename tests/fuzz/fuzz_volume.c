/* The readers of .npy, NIfTI and gzip, and the cutting of patches. A file is its own mask. */
#include "tests/fuzz/routine.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size <= SETTINGS)
        return 0;
    hr_volume_recipe recipe = {
        {data[0] % 16, data[1] % 16, data[2] % 16}, 0.5, 0.5, 0.5, 0.5, {0, 2}, 1, data[3] % 2};
    hr_input input = {.place.body = {data + SETTINGS, size - SETTINGS}};
    if (data[3] & 2)
        input.mask.body = input.place.body;
    hr_routine *routine = NULL;
    (void)hr_volume_routine(&routine, &recipe, (hr_store_file){0}, NULL);
    run_and_release(routine, input, data[3]);
    (void)hr_volume_check_routine(&routine, NULL);
    run_and_release(routine, input, 0);
    return 0;
}

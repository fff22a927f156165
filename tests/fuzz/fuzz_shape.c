/* Polygons and run lengths. An input is the mask's two sides, the shape's kind, a spare byte, and
 * the shape. */
#include "tests/fuzz/target.h"
#include "workers/ops/masks.h"

#define SIDE 256
#define LONGEST 100 /* a far corner takes milliseconds */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 4 || size > LONGEST)
        return 0;
    static uint8_t pixels[SIDE * SIDE];
    int places[SIDE];
    for (int index = 0; index < SIDE; index++)
        places[index] = index;
    hr_mask mask = {0};
    size_t width = data[0] + 1U;
    size_t height = data[1] + 1U;
    insist(hr_mask_clear(&mask, (int)width, (int)height));
    if (hr_mask_add(&mask, (hr_shape_kind)(data[2] % 4), (hr_bytes){data + 4, size - 4}))
        hr_mask_write(&mask, places, width, places, height, pixels);
    /* Nothing may be left for the next object. */
    insist(hr_mask_clear(&mask, (int)width, (int)height));
    const uint8_t *memory = mask.memory.data;
    insist(!memory[0] && !memcmp(memory, memory + 1, (2 * height + 1) * width - 1));
    hr_scratch_free(&mask.memory);
    return 0;
}

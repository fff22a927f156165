/* What every libFuzzer target shares. seeds.py makes their first inputs. */
#ifndef HR_TESTS_FUZZ_TARGET_H
#define HR_TESTS_FUZZ_TARGET_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void insist(bool condition) {
    if (!condition)
        abort();
}

#endif

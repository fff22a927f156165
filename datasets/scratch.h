/* Memory that one thread reuses from sample to sample, so that it stays mapped and in cache. */
#ifndef HR_DATASETS_SCRATCH_H
#define HR_DATASETS_SCRATCH_H

#include <stdint.h>
#include <stdlib.h>

/* Vector kernels may read and write this far past the bytes that were asked for. */
#define HR_SCRATCH_SLACK 64
/* One huge image must not keep its memory for the rest of the run. */
#define HR_SCRATCH_KEEP ((size_t)32 << 20)

typedef struct hr_scratch {
    void *data;
    size_t capacity;
} hr_scratch;

static inline void hr_scratch_free(hr_scratch *scratch) {
    free(scratch->data);
    *scratch = (hr_scratch){0};
}

/* Room for count * size bytes, or NULL. What it held before is lost. */
static inline void *hr_scratch_reserve(hr_scratch *scratch, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        return NULL;
    if (scratch->data && bytes <= scratch->capacity &&
        (scratch->capacity <= HR_SCRATCH_KEEP || bytes >= scratch->capacity / 4))
        return scratch->data;
    hr_scratch_free(scratch);
    scratch->data = malloc(bytes + bytes / 4 + HR_SCRATCH_SLACK);
    scratch->capacity = scratch->data ? bytes + bytes / 4 : 0;
    return scratch->data;
}

#endif

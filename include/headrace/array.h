/* The array type that samples and batches are made of. */
#ifndef HEADRACE_ARRAY_H
#define HEADRACE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_MAX_DIMENSIONS 8

/* The values are DLPack's type codes. */
typedef enum hr_number {
    HR_SIGNED = 0,
    HR_UNSIGNED = 1,
    HR_FLOAT = 2,
    HR_BFLOAT = 4,
    HR_COMPLEX = 5,
    HR_BOOL = 6
} hr_number;

typedef struct hr_dtype {
    uint8_t number; /* an hr_number */
    uint8_t bits;   /* a multiple of 8 */
} hr_dtype;

/* A dense array in row-major order. It describes `data` and does not own it. Frozen; see the top of
 * headrace.h. */
typedef struct hr_array {
    void *data;
    hr_dtype dtype;
    int dimensions;
    int64_t shape[HR_MAX_DIMENSIONS];
} hr_array;

/* Stores the size of the array's data. False if the description is invalid or the size
 * overflows. */
static inline bool hr_array_bytes(const hr_array *array, size_t *bytes) {
    if (array->dimensions < 0 || array->dimensions > HR_MAX_DIMENSIONS || !array->dtype.bits ||
        array->dtype.bits % 8)
        return false;
    size_t total = array->dtype.bits / 8U;
    for (int axis = 0; axis < array->dimensions; axis++)
        if (array->shape[axis] < 0 || __builtin_mul_overflow(total, array->shape[axis], &total))
            return false;
    *bytes = total;
    return total <= PTRDIFF_MAX;
}

#endif

/* The two published layouts by which arrays cross to and from torch and NumPy. Declaring them here
 * spares the build both libraries' headers. */
#ifndef HR_BINDINGS_ARRAY_ABI_H
#define HR_BINDINGS_ARRAY_ABI_H

#include <stdint.h>

#define DLPACK_CAPSULE "dltensor"
#define DLPACK_CPU 1

/* DLPack's DLManagedTensor, with its nested structs written out. */
typedef struct dlpack_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t dimensions;
    uint8_t number, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; NULL for row-major */
    uint64_t byte_offset;
    void *owner;
    void (*release)(struct dlpack_tensor *self);
} dlpack_tensor;

#define NUMPY_NATIVE_BYTE_ORDER 0x200

/* The start of what NumPy's __array_struct__ points to. */
typedef struct numpy_array {
    int version, dimensions;
    char kind;
    int item_size, flags;
    intptr_t *shape, *strides; /* in bytes; NULL for row-major */
    void *data;
} numpy_array;

#endif

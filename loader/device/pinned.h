/* Host memory that a GPU can read by itself, as far as this machine allows that. */
#ifndef HR_LOADER_DEVICE_PINNED_H
#define HR_LOADER_DEVICE_PINNED_H

#include "loader/device/cuda.h"

/* From the best way to the worst. */
typedef enum hr_pinning {
    HR_PINNING_REGISTERED, /* our own huge pages, on the GPU's NUMA node */
    HR_PINNING_ALLOCATED,  /* by CUDA, for a guest that refuses the first */
    HR_PINNING_NONE
} hr_pinning;

typedef struct hr_pinned {
    void *data;
    size_t size;
    hr_pinning way;
    bool is_misplaced; /* the kernel has refused the node */
} hr_pinned;

/* Tries each way from `way` on. `node` may be -1. The data is NULL if memory is short. */
hr_pinned hr_pinned_take(const hr_cuda *cuda, size_t size, hr_pinning way, int node);
/* No copy may still read it. */
void hr_pinned_free(const hr_cuda *cuda, hr_pinned memory);

#endif

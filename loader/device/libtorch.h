/* The part of libtorch's stable C interface that hands over memory. Its own headers do not compile
 * as C; tests/gpu/prototypes.cc holds these declarations against them. */
#ifndef HR_LOADER_DEVICE_LIBTORCH_H
#define HR_LOADER_DEVICE_LIBTORCH_H

#include "headrace/torch.h"
#include "loader/device/library.h"

/* clang-format off */
#define HR_TORCH_FUNCTIONS(F) \
    F(int32_t, aoti_torch_device_type_cpu, (void)) \
    F(int32_t, aoti_torch_layout_strided, (void)) \
    F(int32_t, torch_from_blob, (void *, int64_t, const int64_t *, const int64_t *, int64_t, \
                                 int32_t, int32_t, int32_t, hr_tensor *, int32_t, const uint8_t *, \
                                 int64_t, void (*)(void *, void *), void *))
/* clang-format on */

#endif

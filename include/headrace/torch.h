/* Batches as libtorch's tensors, through its stable C interface. libtorch is opened at run time. */
#ifndef HEADRACE_TORCH_H
#define HEADRACE_TORCH_H

#include "headrace/headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_torch hr_torch;
/* What libtorch calls an AtenTensorHandle. */
typedef struct AtenTensorOpaque *hr_tensor;

/* `path` names libtorch_cpu.so, of libtorch 2.11 or later. With NULL it is the one that the program
 * is linked with, or else the one on the library path. */
HR_PUBLIC hr_status hr_torch_open(hr_torch **torch, const char *path, hr_error *error);
/* Tensors stay valid. */
HR_PUBLIC void hr_torch_close(hr_torch *torch);

/* The batch's array of that index, without a copy. The handle is the caller's, to pass on to an
 * operator or to aoti_torch_delete_tensor_object. The memory lives as long as the batch or any
 * reference to the tensor does. A channels-last batch has the shape (samples, channels, height,
 * width), as in torch. Any thread may call. */
HR_PUBLIC hr_status hr_batch_tensor(const hr_torch *torch, const hr_batch *batch, size_t index,
                                    hr_tensor *tensor, hr_error *error);

#ifdef __cplusplus
}
#endif

#endif

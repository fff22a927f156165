/* The way to a GPU: a ring of slots, each a pinned buffer with a twin in the GPU's memory.
 *
 * A tensor is collated into a slot and at once copied to the twin, on the ring's own stream. When
 * the trainer takes it, it is copied within the GPU, on the trainer's stream, into memory that the
 * trainer has allocated. So the ring never writes to memory that another stream may still be using,
 * and nobody else ever sees the ring's. Two events order a slot's uses:
 *
 *   sent   the pinned buffer has been read. The host waits for it before writing there again, and
 *          the trainer's stream before reading the twin.
 *   used   the twin has been read. The ring's stream waits for it before writing there again.
 *
 * Each wait is for work that is queued already, so none can deadlock. Where the GPU has no room for
 * a twin, the pinned buffer is copied on the trainer's stream instead.
 *
 * Any thread may call, and the ring's GPU is then that thread's current one: to go back would make
 * a context on the other, so that is left to the caller. Only releasing changes nothing. The ring's
 * lock is never held during a call of CUDA. After any other failure than a refused allocation, the
 * ring supplies nothing more and hr_ring_receive gives that error.
 */
#ifndef HR_LOADER_DEVICE_RING_H
#define HR_LOADER_DEVICE_RING_H

#include "loader/device/pinned.h"
#include "workers/buffer.h"

typedef struct hr_ring_state {
    char bus_id[32];
    hr_pinning pinning;          /* the worst that it has come to */
    bool lacks_twins, is_capped; /* for want of GPU memory; and for the ring's own limit */
    bool is_misplaced;           /* the kernel has refused the NUMA node */
    bool failed;
    size_t host_bytes;
} hr_ring_state;

/* `library` is as for hr_cuda_open. hr_supplier_release ends the ring. */
hr_status hr_ring_create(hr_supplier **supplier, const char *library, int device, hr_error *error);
/* The NUMA node for pinned memory from now on. */
void hr_ring_place(hr_supplier *supplier, int node);
hr_ring_state hr_ring_describe(hr_supplier *supplier);
/* Queues the copy of `size` bytes at `from` to the GPU's memory at `to`. They are a tensor that the
 * ring has supplied, or else any memory, which is free again on return. */
hr_status hr_ring_receive(hr_supplier *supplier, const void *from, size_t size, void *to,
                          hr_cuda_stream stream, hr_error *error);
/* Until this is called, no slot serves twice for other memory. */
void hr_ring_end_batch(hr_supplier *supplier);
/* Bytes a second, from a slot of that size to its twin. */
hr_status hr_ring_measure(hr_supplier *supplier, size_t size, double *speed, hr_error *error);

#endif

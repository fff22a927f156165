/* Bytes that are all 0 or 1, eight to a byte, the first in the lowest bit. */
#ifndef HR_WORKERS_OPS_BITS_H
#define HR_WORKERS_OPS_BITS_H

#include <stddef.h>
#include <stdint.h>

static inline size_t hr_packed_size(size_t count) {
    return count / 8 + (count % 8 != 0);
}

void hr_bits_pack(const uint8_t *from, size_t count, uint8_t *to);
void hr_bits_unpack(const uint8_t *from, size_t count, uint8_t *to);

#endif

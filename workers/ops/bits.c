/* Masks are mostly empty, so both ways pass over zeros 64 at a time. */
#include "workers/ops/bits.h"

#include <string.h>

#define RUN 64

static uint64_t word_at(const uint8_t *from) {
    uint64_t word = 0;
    memcpy(&word, from, sizeof word);
    return word;
}

void hr_bits_pack(const uint8_t *from, size_t count, uint8_t *to) {
    memset(to, 0, hr_packed_size(count));
    size_t done = 0;
    for (; done + RUN <= count; done += RUN) {
        uint64_t any = 0;
        for (size_t at = 0; at < RUN; at += 8)
            any |= word_at(from + done + at);
        /* The product has byte n's lowest bit in its bit 56 + n. */
        for (size_t at = done; any && at < done + RUN; at += 8)
            to[at / 8] = (uint8_t)(word_at(from + at) * 0x0102040810204080U >> 56);
    }
    for (; done < count; done++)
        to[done / 8] |= (uint8_t)(from[done] << done % 8);
}

void hr_bits_unpack(const uint8_t *from, size_t count, uint8_t *to) {
    memset(to, 0, count);
    size_t done = 0;
    for (; done + RUN <= count; done += RUN) {
        uint64_t bits = word_at(from + done / 8);
        for (size_t at = done; bits; at += 8, bits >>= 8) {
            /* Byte n keeps bit n of its copy, which the sum then carries to its top. */
            uint64_t kept = (bits & 255) * 0x0101010101010101U & 0x8040201008040201U;
            uint64_t bytes = (kept + 0x7f7f7f7f7f7f7f7fU) >> 7 & 0x0101010101010101U;
            memcpy(to + at, &bytes, sizeof bytes);
        }
    }
    for (; done < count; done++)
        to[done] = from[done / 8] >> done % 8 & 1;
}

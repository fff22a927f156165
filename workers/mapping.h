/* One process's view of the arena's file. The file is a row of segments, each twice the size of
 * the one before, so an offset alone says what to map, and nothing that is mapped ever moves. */
#ifndef HR_WORKERS_MAPPING_H
#define HR_WORKERS_MAPPING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_FIRST_SEGMENT ((uint64_t)16 << 20)
#define HR_SEGMENTS 20

typedef struct hr_mapping {
    int file; /* owned; -1 for none */
    bool read_only;
    uint8_t *segments[HR_SEGMENTS];
} hr_mapping;

/* NULL if the range is not within one segment, or cannot be mapped. */
void *hr_mapping_at(hr_mapping *mapping, uint64_t offset, uint64_t size);
void hr_mapping_close(hr_mapping *mapping);

static inline unsigned hr_segment_of(uint64_t offset) {
    return 63U - (unsigned)__builtin_clzll(offset / HR_FIRST_SEGMENT + 1);
}

static inline uint64_t hr_segment_start(unsigned segment) {
    return (HR_FIRST_SEGMENT << segment) - HR_FIRST_SEGMENT;
}

#endif

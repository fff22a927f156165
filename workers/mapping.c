#include "workers/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

void *hr_mapping_at(hr_mapping *mapping, uint64_t offset, uint64_t size) {
    unsigned segment = hr_segment_of(offset);
    if (segment >= HR_SEGMENTS || size > hr_segment_start(segment + 1) - offset)
        return NULL;
    uint64_t start = hr_segment_start(segment);
    if (!mapping->segments[segment]) {
        size_t length = HR_FIRST_SEGMENT << segment;
        void *data = mmap(NULL, length, mapping->read_only ? PROT_READ : PROT_READ | PROT_WRITE,
                          MAP_SHARED, mapping->file, (off_t)start);
        if (data == MAP_FAILED)
            return NULL;
        /* A child of the trainer would otherwise keep the arena alive after the loader is gone.
         * Where the hint is refused, that is all that happens. */
        (void)madvise(data, length, MADV_DONTFORK);
        mapping->segments[segment] = data;
    }
    return mapping->segments[segment] + (offset - start);
}

void hr_mapping_close(hr_mapping *mapping) {
    for (unsigned segment = 0; segment < HR_SEGMENTS; segment++)
        if (mapping->segments[segment])
            munmap(mapping->segments[segment], HR_FIRST_SEGMENT << segment);
    if (mapping->file >= 0)
        close(mapping->file);
    *mapping = (hr_mapping){.file = -1};
}

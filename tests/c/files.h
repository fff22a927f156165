/* Made-up files in memory, each with a path. */
#ifndef HR_TESTS_FILES_H
#define HR_TESTS_FILES_H

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/c/support.h"

typedef struct named_file {
    int descriptor;
    char path[32];
} named_file;

static inline named_file name_bytes(const void *data, size_t size, bool compressed) {
    named_file file = {(int)syscall(SYS_memfd_create, "test", 0), ""};
    require(snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor) > 0);
    gzFile stream = gzopen(file.path, compressed ? "wb1" : "wbT");
    require(stream && gzwrite(stream, data, (unsigned)size) == (int)size && !gzclose(stream));
    return file;
}

/* A cube of bytes from 0 to 3, as .npy. */
static inline named_file make_cube(size_t side, bool fortran, bool compressed) {
    size_t size = 128 + side * side * side;
    uint8_t *data = zeroed(size, 1);
    memcpy(data, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, 118}, 9);
    require(snprintf((char *)data + 10, 118,
                     "{'descr': '|u1', 'fortran_order': %s, 'shape': (%zu, %zu, %zu)}",
                     fortran ? "True" : "False", side, side, side) > 0);
    for (size_t index = 0; index < size - 128; index++) {
        size_t ends[] = {index / side / side, index % side};
        size_t voxel = (ends[fortran] * side + index / side % side) * side + ends[!fortran];
        data[128 + index] = hr_scramble(voxel) % 4;
    }
    named_file file = name_bytes(data, size, compressed);
    free(data);
    return file;
}

#endif

/* The bytes of one sample: a file, a member of an archive, or memory. No error repeats the path. */
#ifndef HR_DATASETS_FILE_H
#define HR_DATASETS_FILE_H

#include <stdbool.h>

#include "datasets/scratch.h"
#include "headrace/error.h"

/* A larger file is refused unread, where it would have to be read whole. */
#define HR_MAX_FILE_BYTES ((size_t)1 << 30)
#define HR_WHOLE_FILE UINT64_MAX

typedef struct hr_bytes {
    const uint8_t *data;
    size_t size;
} hr_bytes;

typedef struct hr_place {
    const char *path; /* NULL for memory */
    int directory;    /* of a relative path */
    uint64_t offset, size;
    uint64_t stamp;      /* of the file in which the offset was found, or 0 if any will do */
    hr_bytes head, body; /* in memory, one after the other */
} hr_place;

/* What changes when a place's bytes do. */
typedef struct hr_identity {
    uint64_t device, inode, modified, changed, offset, size;
    uint64_t aspect; /* for the caller, to tell apart things that it derives from one file */
} hr_identity;

typedef struct hr_file {
    hr_place place; /* whose size is the true one */
    int descriptor;
    hr_identity identity; /* unless it is in memory */
    uint64_t total;       /* the size of the whole archive */
} hr_file;

/* Only for a place that has a path. */
hr_status hr_place_identify(const hr_place *place, hr_identity *identity, hr_error *error);
/* A file's times advance in ticks, so two versions of it from one tick have the same identity.
 * This waits for the end of the tick. Call it before reading what is to be kept under `identity`.
 */
void hr_identity_await_tick(const hr_identity *identity);
/* A number that changes when the file does. It is not 0, and every machine that mounts the file
 * gets the same. It awaits the tick. Sets errno and gives 0 if there is no such file. */
uint64_t hr_stamp_of(const char *path);
/* Has the kernel start to read a place that has a path, unless it is large. */
void hr_place_prefetch(const hr_place *place);
/* All its bytes, in `scratch` unless they are a body alone. */
hr_status hr_place_read(const hr_place *place, hr_scratch *scratch, hr_bytes *bytes,
                        hr_error *error);

/* A file of settings, of a MiB at most, which may be a pipe. The caller frees the text, which ends
 * with a zero byte. This error does name the path. */
hr_status hr_read_text(const char *path, char **text, size_t *size, hr_error *error);

/* hr_file_close may be called even if this fails, and more than once. */
hr_status hr_file_open(hr_file *file, const hr_place *place, hr_error *error);
/* Exactly that many bytes. Several threads may read at once. */
hr_status hr_file_read(const hr_file *file, uint64_t offset, void *to, size_t size,
                       hr_error *error);
/* Fails if the file has been written to since it was opened. */
hr_status hr_file_check_unchanged(const hr_file *file, hr_error *error);
void hr_file_close(hr_file *file);

static inline hr_status hr_short_of_memory(hr_error *error) {
    return HR_FAIL(error, HR_ERROR_MEMORY, "needs more memory than there is");
}

#endif

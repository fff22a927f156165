/* A list of labelled files, held in three allocations however long it is. It may be read from any
 * thread once it is filled. */
#ifndef HR_DATASETS_FILES_H
#define HR_DATASETS_FILES_H

#include "datasets/scratch.h"
#include "headrace/error.h"

/* A larger file is refused unread. */
#define HR_MAX_FILE_BYTES ((size_t)1 << 30)

typedef struct hr_files {
    size_t count;
    int64_t *labels;
    size_t *starts;
    char *names;
    int directory; /* relative paths stay relative to where the list was made */
} hr_files;

/* Copies the paths and labels. hr_files_free is needed even if this fails. */
hr_status hr_files_init(hr_files *files, const char *const *paths, const int64_t *labels,
                        size_t count, hr_error *error);
void hr_files_free(hr_files *files);
const char *hr_files_path(const hr_files *files, size_t index);
/* Reads a regular file into `into->data`. The error does not repeat the path. */
hr_status hr_file_read(int directory, const char *path, hr_scratch *into, size_t *size,
                       hr_error *error);

#endif

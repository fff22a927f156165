/* The files below a folder, with the order and the labels that headrace.datasets.Folder gives them.
 */
#ifndef HR_DATASETS_FOLDER_H
#define HR_DATASETS_FOLDER_H

#include <stddef.h>
#include <stdint.h>

#include "headrace/error.h"

typedef struct hr_listed {
    char *path;
    int64_t label; /* the place of its folder among those in the root, or -1 */
} hr_listed;

typedef struct hr_listing {
    hr_listed *files;
    size_t count, capacity;
} hr_listing;

/* `extensions` ends with NULL. It is an error if there are no files, or if only some are in a
 * class's folder. hr_listing_free is needed even if this fails. */
hr_status hr_list_folder(hr_listing *listing, const char *root, const char *const *extensions,
                         hr_error *error);
void hr_listing_free(hr_listing *listing);

#endif

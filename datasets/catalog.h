/* A list of labelled samples, held in two allocations however long it is. Any thread may read it.
 */
#ifndef HR_DATASETS_CATALOG_H
#define HR_DATASETS_CATALOG_H

#include "datasets/file.h"

typedef enum hr_label_kind {
    HR_LABEL_INTEGER,
    HR_LABEL_REAL,
    HR_LABEL_TEXT, /* the detail, in UTF-8 */
    HR_LABEL_NONE  /* the detail is for whatever makes the sample */
} hr_label_kind;

typedef struct hr_entry {
    uint64_t path, member; /* in the heap, each ended by a zero byte */
    uint64_t offset, size; /* of the member within its archive, or 0 and HR_WHOLE_FILE */
    uint64_t detail, detail_size;
    int64_t label; /* or the bits of a double */
} hr_entry;

typedef struct hr_catalog {
    hr_entry *entries;
    size_t count;
    char *heap; /* with one more zero byte at its end */
    hr_label_kind label_kind;
    int directory; /* relative paths stay relative to where the catalog was made */
} hr_catalog;

/* Both copy what they are given. hr_catalog_free is needed even if they fail. */
hr_status hr_catalog_copy(hr_catalog *catalog, hr_bytes entries, hr_bytes heap,
                          hr_label_kind label_kind, hr_error *error);
hr_status hr_catalog_of_paths(hr_catalog *catalog, const char *const *paths, const int64_t *labels,
                              size_t count, hr_error *error);
void hr_catalog_free(hr_catalog *catalog);

static inline hr_place hr_catalog_place(const hr_catalog *catalog, const hr_entry *entry) {
    return (hr_place){.path = catalog->heap + entry->path,
                      .directory = catalog->directory,
                      .offset = entry->offset,
                      .size = entry->size};
}

#endif

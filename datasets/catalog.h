/* A list of labelled samples, held in two allocations however long it is. Any thread may read it.
 */
#ifndef HR_DATASETS_CATALOG_H
#define HR_DATASETS_CATALOG_H

#include <limits.h>
#include <stddef.h>
#include <string.h>

#include "datasets/file.h"

typedef enum hr_label_kind {
    HR_LABEL_INTEGER,
    HR_LABEL_REAL,
    HR_LABEL_TEXT, /* the detail, in UTF-8 */
    HR_LABEL_NONE  /* the detail is for whatever makes the sample; a volume's is its mask's path */
} hr_label_kind;

typedef struct hr_entry {
    uint64_t path, member; /* in the heap, each ended by a zero byte */
    uint64_t offset, size; /* of the member within its archive, or 0 and HR_WHOLE_FILE */
    uint64_t detail, detail_size;
    int64_t label;   /* or the bits of a double */
    uint64_t folder; /* in the heap: what goes before a relative path, with its last slash */
    uint64_t stamp;  /* as in hr_place */
} hr_entry;

#define HR_ENTRY_FIELDS (sizeof(hr_entry) / sizeof(uint64_t))
#define HR_ENTRY_FIELD(name) (1U << offsetof(hr_entry, name) / sizeof(uint64_t))

/* Most fields are the same in all entries, and are kept once. */
typedef struct hr_entries {
    hr_entry common;
    unsigned own;    /* the HR_ENTRY_FIELD of each field that differs */
    hr_bytes values; /* those fields, for one entry after another */
} hr_entries;

typedef struct hr_catalog {
    hr_entry common;
    unsigned own;
    uint64_t *values;
    size_t count;
    char *heap; /* with one more zero byte at its end */
    hr_label_kind label_kind;
    int directory; /* relative paths stay relative to where the catalog was made */
} hr_catalog;

/* Both copy what they are given. hr_catalog_free is needed even if they fail. */
hr_status hr_catalog_copy(hr_catalog *catalog, const hr_entries *entries, hr_bytes heap,
                          hr_label_kind label_kind, hr_error *error);
hr_status hr_catalog_of_paths(hr_catalog *catalog, const char *const *paths, const int64_t *labels,
                              size_t count, hr_error *error);
void hr_catalog_free(hr_catalog *catalog);

static inline bool hr_is_url(const char *path) {
    size_t scheme = strspn(path, "abcdefghijklmnopqrstuvwxyz3");
    return scheme && !strncmp(path + scheme, "://", 3);
}

hr_entry hr_catalog_entry(const hr_catalog *catalog, size_t index);
/* The place points to `path`. A path that is cut to fit is still too long to be opened. */
hr_place hr_catalog_place(const hr_catalog *catalog, const hr_entry *entry,
                          char path[static PATH_MAX + 1]);

#endif

#include "datasets/catalog.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static size_t width_of(unsigned own) {
    return (size_t)__builtin_popcount(own);
}

static hr_status allocate(hr_catalog *catalog, const hr_entries *entries, size_t count,
                          size_t heap_size, hr_error *error) {
    /* If `open` fails, only relative paths are affected, and each of them says so. */
    *catalog = (hr_catalog){.common = entries->common,
                            .own = entries->own,
                            .count = count,
                            .directory = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC)};
    if (!entries->own || entries->own >> HR_ENTRY_FIELDS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a catalog's entries have no such fields");
    catalog->values = calloc(count ? count : 1, width_of(entries->own) * sizeof(uint64_t));
    catalog->heap = heap_size < PTRDIFF_MAX ? calloc(heap_size + 1, 1) : NULL;
    if (!catalog->values || !catalog->heap)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a list of %zu files", count);
    return HR_OK;
}

hr_entry hr_catalog_entry(const hr_catalog *catalog, size_t index) {
    hr_entry entry = catalog->common;
    const uint64_t *value = catalog->values + index * width_of(catalog->own);
    for (unsigned left = catalog->own; left; left &= left - 1)
        memcpy((char *)&entry + (size_t)__builtin_ctz(left) * sizeof *value, value++,
               sizeof *value);
    return entry;
}

hr_place hr_catalog_place(const hr_catalog *catalog, const hr_entry *entry,
                          char path[static PATH_MAX + 1]) {
    const char *own = catalog->heap + entry->path;
    (void)snprintf(path, PATH_MAX + 1, "%s%s",
                   *own == '/' || hr_is_url(own) ? "" : catalog->heap + entry->folder, own);
    return (hr_place){.path = path,
                      .directory = catalog->directory,
                      .offset = entry->offset,
                      .size = entry->size,
                      .stamp = entry->stamp};
}

hr_status hr_catalog_copy(hr_catalog *catalog, const hr_entries *entries, hr_bytes heap,
                          hr_label_kind label_kind, hr_error *error) {
    size_t size = width_of(entries->own) * sizeof(uint64_t);
    hr_status status =
        allocate(catalog, entries, size ? entries->values.size / size : 0, heap.size, error);
    if (status)
        return status;
    catalog->label_kind = label_kind;
    memcpy(catalog->values, entries->values.data, catalog->count * size);
    memcpy(catalog->heap, heap.data, heap.size);
    for (size_t index = 0; index < catalog->count; index++) {
        hr_entry entry = hr_catalog_entry(catalog, index);
        if (entry.folder > heap.size || entry.path > heap.size || entry.member > heap.size ||
            entry.detail > heap.size || entry.detail_size > heap.size - entry.detail)
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "entry %zu lies outside its catalog", index);
    }
    return HR_OK;
}

hr_status hr_catalog_of_paths(hr_catalog *catalog, const char *const *paths, const int64_t *labels,
                              size_t count, hr_error *error) {
    size_t total = 1; /* for the empty string that the other fields point to */
    for (size_t index = 0; index < count; index++)
        if (__builtin_add_overflow(total, strlen(paths[index]) + 1, &total))
            total = SIZE_MAX;
    const hr_entries entries = {.common.size = HR_WHOLE_FILE,
                                .own = HR_ENTRY_FIELD(path) | HR_ENTRY_FIELD(label)};
    hr_status status = allocate(catalog, &entries, count, total, error);
    for (size_t index = 0, start = 1; !status && index < count; index++) {
        size_t size = strlen(paths[index]) + 1;
        memcpy(catalog->heap + start, paths[index], size);
        catalog->values[2 * index] = start;
        catalog->values[2 * index + 1] = (uint64_t)labels[index];
        start += size;
    }
    return status;
}

void hr_catalog_free(hr_catalog *catalog) {
    if (catalog->directory >= 0)
        close(catalog->directory);
    free(catalog->values);
    free(catalog->heap);
    *catalog = (hr_catalog){.directory = -1};
}

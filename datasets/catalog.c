#include "datasets/catalog.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static hr_status allocate(hr_catalog *catalog, size_t count, size_t heap_size, hr_error *error) {
    /* If `open` fails, only relative paths are affected, and each of them says so. */
    *catalog =
        (hr_catalog){.count = count, .directory = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC)};
    catalog->entries = calloc(count ? count : 1, sizeof *catalog->entries);
    catalog->heap = heap_size < PTRDIFF_MAX ? calloc(heap_size + 1, 1) : NULL;
    if (!catalog->entries || !catalog->heap)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a list of %zu files", count);
    return HR_OK;
}

hr_status hr_catalog_copy(hr_catalog *catalog, hr_bytes entries, hr_bytes heap,
                          hr_label_kind label_kind, hr_error *error) {
    hr_status status = allocate(catalog, entries.size / sizeof(hr_entry), heap.size, error);
    if (status)
        return status;
    catalog->label_kind = label_kind;
    memcpy(catalog->entries, entries.data, catalog->count * sizeof(hr_entry));
    memcpy(catalog->heap, heap.data, heap.size);
    for (size_t index = 0; index < catalog->count; index++) {
        const hr_entry *entry = &catalog->entries[index];
        if (entry->path > heap.size || entry->member > heap.size || entry->detail > heap.size ||
            entry->detail_size > heap.size - entry->detail)
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "entry %zu lies outside its catalog", index);
    }
    return HR_OK;
}

hr_status hr_catalog_of_paths(hr_catalog *catalog, const char *const *paths, const int64_t *labels,
                              size_t count, hr_error *error) {
    size_t total = 0;
    for (size_t index = 0; index < count; index++)
        if (__builtin_add_overflow(total, strlen(paths[index]) + 1, &total))
            total = SIZE_MAX;
    hr_status status = allocate(catalog, count, total, error);
    for (size_t index = 0, start = 0; !status && index < count; index++) {
        size_t size = strlen(paths[index]) + 1;
        memcpy(catalog->heap + start, paths[index], size);
        catalog->entries[index] = (hr_entry){
            .path = start, .member = total, .size = HR_WHOLE_FILE, .label = labels[index]};
        start += size;
    }
    return status;
}

void hr_catalog_free(hr_catalog *catalog) {
    if (catalog->directory >= 0)
        close(catalog->directory);
    free(catalog->entries);
    free(catalog->heap);
    *catalog = (hr_catalog){.directory = -1};
}

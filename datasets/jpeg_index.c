#include "datasets/jpeg_index.h"

#include "datasets/store.h"

#define LEAST_BYTES 64 /* for each file: four marks, with which 16 million files fit into a GiB */
#define MOST_BYTES 4096
#define SMALLEST_FILE 4096
#define FILE_OVER_MARKS 32 /* in bytes */
#define LEAST_STRIDE 4

static _Atomic(hr_store *) opened;
static _Atomic uint64_t most_files = 1;

void hr_jpeg_index_open(int file, size_t size, uint64_t files) {
    uint64_t before = atomic_load(&most_files);
    while (files > before && !atomic_compare_exchange_weak(&most_files, &before, files))
        continue;
    hr_store *none = NULL;
    hr_store *store = atomic_load(&opened) ? NULL : malloc(sizeof *store);
    if (!store || (!hr_store_map(store, file, size, NULL) &&
                   atomic_compare_exchange_strong(&opened, &none, store)))
        return;
    hr_store_unmap(store);
    free(store);
}

static size_t smaller(size_t first, size_t second) {
    return first < second ? first : second;
}

/* A dataset's files share a quarter of the index, unless that would leave them next to nothing. */
static size_t most_marks(const hr_store *store, size_t file_size) {
    size_t bytes = smaller(store->size / 4 / atomic_load(&most_files),
                           smaller(file_size / FILE_OVER_MARKS, MOST_BYTES));
    bytes = bytes > LEAST_BYTES ? bytes : LEAST_BYTES;
    return (bytes - HR_STORE_OVERHEAD - sizeof(hr_marks)) / sizeof(uint64_t);
}

hr_marks *hr_jpeg_index_marks(hr_bytes file, size_t mcus) {
    const hr_store *store = atomic_load(&opened);
    if (!store || file.size < SMALLEST_FILE || mcus <= LEAST_STRIDE)
        return NULL;
    hr_identity identity = hr_identity_of_content(file);
    hr_marks *marks = (hr_marks *)hr_store_find(store, &identity);
    if (marks)
        return marks;
    size_t stride = mcus / (most_marks(store, file.size) + 1) + 1;
    stride = stride > LEAST_STRIDE ? stride : LEAST_STRIDE;
    size_t count = (mcus - 1) / stride;
    marks = hr_store_reserve(store, sizeof *marks + count * sizeof marks->at[0]);
    if (marks) {
        marks->stride = (uint32_t)stride;
        marks->count = (uint32_t)count;
        hr_store_publish(store, marks, &identity);
    }
    return marks;
}

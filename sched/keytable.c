#include "sched/keytable.h"

#include <stdbool.h>
#include <stdlib.h>

struct hr_keytable_entry {
    int64_t key;
    uint32_t state;
    bool used;
};

void hr_keytable_init(hr_keytable *table, uint64_t dense_count) {
    /* A dataset that claims to be larger is sampled sparsely, if at all. */
    *table = (hr_keytable){.dense_count = dense_count <= HR_KEYTABLE_MAX_DENSE ? dense_count : 0};
}

void hr_keytable_clear(hr_keytable *table) {
    free(table->dense);
    free(table->sparse);
    hr_keytable_init(table, table->dense_count);
}

static bool is_dense(const hr_keytable *table, int64_t key) {
    return (uint64_t)key < table->dense_count;
}

static struct hr_keytable_entry *probe(struct hr_keytable_entry *entries, size_t capacity,
                                       int64_t key) {
    size_t index = hr_scramble((uint64_t)key) & (capacity - 1);
    while (entries[index].used && entries[index].key != key)
        index = (index + 1) & (capacity - 1);
    return &entries[index];
}

static bool grow(hr_keytable *table) {
    size_t capacity = table->sparse_capacity ? 2 * table->sparse_capacity : 256;
    struct hr_keytable_entry *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return false;
    for (size_t index = 0; table->sparse && index < table->sparse_capacity; index++)
        if (table->sparse[index].used)
            *probe(entries, capacity, table->sparse[index].key) = table->sparse[index];
    free(table->sparse);
    table->sparse = entries;
    table->sparse_capacity = capacity;
    return true;
}

uint32_t hr_keytable_get(const hr_keytable *table, int64_t key) {
    if (is_dense(table, key))
        return table->dense ? table->dense[key] : 0;
    return table->sparse ? probe(table->sparse, table->sparse_capacity, key)->state : 0;
}

void hr_keytable_list_sparse(const hr_keytable *table, int64_t *keys, uint32_t *states) {
    for (size_t index = 0; index < table->sparse_capacity; index++) {
        if (!table->sparse[index].used)
            continue;
        *keys++ = table->sparse[index].key;
        *states++ = table->sparse[index].state;
    }
}

uint32_t *hr_keytable_slot(hr_keytable *table, int64_t key) {
    if (is_dense(table, key)) {
        if (!table->dense)
            table->dense = calloc(table->dense_count, sizeof *table->dense);
        return table->dense ? &table->dense[key] : NULL;
    }
    if (!table->sparse && !grow(table))
        return NULL;
    struct hr_keytable_entry *entry = probe(table->sparse, table->sparse_capacity, key);
    if (entry->used)
        return &entry->state;
    if (table->sparse_count == HR_KEYTABLE_MAX_SPARSE)
        return NULL;
    if (table->sparse_count >= table->sparse_capacity / 4 * 3) {
        if (!grow(table))
            return NULL;
        entry = probe(table->sparse, table->sparse_capacity, key);
    }
    *entry = (struct hr_keytable_entry){.key = key, .used = true};
    table->sparse_count++;
    return &entry->state;
}

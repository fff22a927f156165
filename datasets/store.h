/* Bounded memory for what has been derived from files, shared by all threads and processes that
 * map it.
 *
 * Nothing is evicted: in a shuffled epoch every file is as likely as any other to come next, so
 * replacing one gains nothing. There is no lock. An item becomes visible by one atomic write and
 * never changes after that, so a process may die at any instant and waste only its item's room. */
#ifndef HR_DATASETS_STORE_H
#define HR_DATASETS_STORE_H

#include "datasets/file.h"

#define HR_SMALLEST_STORE 4096
#define HR_STORE_OVERHEAD 24 /* bytes for each item */

typedef struct hr_store {
    uint8_t *memory; /* NULL for a store that holds nothing */
    size_t size;
} hr_store;

/* The file starts out as zeros, and may be closed afterwards. With -1, only forks share it. */
hr_status hr_store_map(hr_store *store, int file, size_t size, hr_error *error);
void hr_store_unmap(hr_store *store);

/* The item, or NULL. */
const void *hr_store_find(const hr_store *store, const hr_identity *identity);
/* The size of the largest item that would still fit. */
size_t hr_store_room(const hr_store *store);
/* Room for an item, aligned to 8 bytes; or NULL. */
void *hr_store_reserve(const hr_store *store, size_t size);
void hr_store_publish(const hr_store *store, void *item, const hr_identity *identity);

/* For bytes that may have come from anywhere. */
hr_identity hr_identity_of_content(hr_bytes content);

#endif

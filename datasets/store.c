/* The memory holds the count of bytes used, the heads of a hash table's chains, and the items. */
#include "datasets/store.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#define ALIGNMENT ((size_t)64)
#define BYTES_FOR_EACH_CHAIN 8192

/* It stands just before its item. */
typedef struct tag {
    hr_identity identity;
    uint64_t next;
} tag;

_Static_assert(sizeof(tag) == ALIGNMENT, "items are aligned");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "a lock would not be shared between processes");

static size_t aligned(size_t size) {
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static size_t chains(const hr_store *store) {
    return store->size / BYTES_FOR_EACH_CHAIN + 1;
}

static _Atomic uint64_t *word(const hr_store *store, size_t index) {
    return (_Atomic uint64_t *)store->memory + index;
}

static _Atomic uint64_t *chain_of(const hr_store *store, const hr_identity *identity) {
    const uint64_t parts[] = {identity->inode, identity->offset, identity->aspect};
    uint64_t hash = 0;
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++)
        hash = (hash ^ hash >> 29 ^ parts[index]) * 0x9e3779b97f4a7c15U;
    return word(store, 1 + (hash >> 20) % chains(store));
}

static size_t first_item(const hr_store *store) {
    return aligned((1 + chains(store)) * sizeof(uint64_t));
}

static size_t room_after(const hr_store *store, uint64_t used) {
    size_t taken = first_item(store) + used + sizeof(tag) + HR_SCRATCH_SLACK;
    return taken < store->size ? (store->size - taken) / ALIGNMENT * ALIGNMENT : 0;
}

hr_status hr_store_map(hr_store *store, int file, size_t size, hr_error *error) {
    *store = (hr_store){0};
    if (size < HR_SMALLEST_STORE)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a cache needs %d bytes", HR_SMALLEST_STORE);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        return HR_FAIL(error, HR_ERROR_MEMORY, "cannot map a cache of %zu bytes: %m", size);
    (void)madvise(memory, size, MADV_DONTDUMP); /* a core dump would fill in all of it */
    *store = (hr_store){memory, size};
    return HR_OK;
}

void hr_store_unmap(hr_store *store) {
    if (store->memory)
        munmap(store->memory, store->size);
    *store = (hr_store){0};
}

const void *hr_store_find(const hr_store *store, const hr_identity *identity) {
    if (!store->memory)
        return NULL;
    /* Pairs with the release in hr_store_publish, of this item and of all older ones. */
    uint64_t offset = atomic_load_explicit(chain_of(store, identity), memory_order_acquire);
    while (offset) {
        const tag *found = (const tag *)(store->memory + offset);
        if (!memcmp(&found->identity, identity, sizeof *identity))
            return found + 1;
        offset = found->next;
    }
    return NULL;
}

size_t hr_store_room(const hr_store *store) {
    return store->memory ? room_after(store, atomic_load(word(store, 0))) : 0;
}

void *hr_store_reserve(const hr_store *store, size_t size) {
    if (!store->memory)
        return NULL;
    uint64_t used = atomic_load(word(store, 0));
    do {
        if (!size || size > room_after(store, used))
            return NULL;
    } while (!atomic_compare_exchange_weak(word(store, 0), &used,
                                           used + sizeof(tag) + aligned(size) + HR_SCRATCH_SLACK));
    return store->memory + first_item(store) + used + sizeof(tag);
}

void hr_store_publish(const hr_store *store, void *item, const hr_identity *identity) {
    tag *own = (tag *)item - 1;
    _Atomic uint64_t *head = chain_of(store, identity);
    own->identity = *identity;
    own->next = atomic_load(head);
    while (!atomic_compare_exchange_weak_explicit(head, &own->next,
                                                  (uint64_t)((uint8_t *)own - store->memory),
                                                  memory_order_release, memory_order_relaxed))
        continue;
}

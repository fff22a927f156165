/* The memory holds the count of bytes used, the heads of a hash table's chains, and the items. */
#include "datasets/store.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <xxhash.h>

#define ALIGNMENT sizeof(uint64_t)
#define PAGE_ALIGNMENT ((size_t)4096)
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* since Linux 5.14 */
#endif
#define BYTES_FOR_EACH_CHAIN 8192

/* It stands just before its item. */
typedef struct tag {
    XXH128_hash_t digest; /* of its identity */
    uint64_t next;
} tag;

_Static_assert(sizeof(tag) == HR_STORE_OVERHEAD, "as the header says");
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

static _Atomic uint64_t *chain_of(const hr_store *store, XXH128_hash_t digest) {
    return word(store, 1 + digest.low64 % chains(store));
}

static size_t first_item(const hr_store *store) {
    return aligned((1 + chains(store)) * sizeof(uint64_t));
}

static size_t room_after(const hr_store *store, uint64_t used) {
    size_t taken = first_item(store) + used + sizeof(tag);
    return taken < store->size ? (store->size - taken) / ALIGNMENT * ALIGNMENT : 0;
}

hr_status hr_store_map(hr_store *store, int file, size_t size, hr_error *error) {
    *store = (hr_store){0};
    if (size < HR_SMALLEST_STORE)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a cache needs %d bytes", HR_SMALLEST_STORE);
    int kind = file < 0 ? MAP_ANONYMOUS | MAP_NORESERVE : 0;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | kind, file, 0);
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
    XXH128_hash_t digest = XXH3_128bits(identity, sizeof *identity);
    /* Pairs with the release in hr_store_publish, of this item and of all older ones. */
    uint64_t offset = atomic_load_explicit(chain_of(store, digest), memory_order_acquire);
    while (offset) {
        const tag *found = (const tag *)(store->memory + offset);
        if (XXH128_isEqual(found->digest, digest))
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
    } while (
        !atomic_compare_exchange_weak(word(store, 0), &used, used + sizeof(tag) + aligned(size)));
    uint8_t *item = store->memory + first_item(store) + used + sizeof(tag);
    size_t into_page = (uintptr_t)item % PAGE_ALIGNMENT;
    if (size >= PAGE_ALIGNMENT) /* only a hint, that saves a fault for each page */
        (void)madvise(item - into_page, size + into_page, MADV_POPULATE_WRITE);
    return item;
}

void hr_store_publish(const hr_store *store, void *item, const hr_identity *identity) {
    tag *own = (tag *)item - 1;
    own->digest = XXH3_128bits(identity, sizeof *identity);
    _Atomic uint64_t *head = chain_of(store, own->digest);
    own->next = atomic_load(head);
    while (!atomic_compare_exchange_weak_explicit(head, &own->next,
                                                  (uint64_t)((uint8_t *)own - store->memory),
                                                  memory_order_release, memory_order_relaxed))
        continue;
}

hr_identity hr_identity_of_content(hr_bytes content) {
    XXH128_hash_t digest = XXH3_128bits(content.data, content.size);
    return (hr_identity){.device = digest.high64, .inode = digest.low64, .size = content.size};
}

/* Four bytes of state for each key, zero at first. The keys 0 to dense_count - 1 index an array;
 * others go to a hash table that stops growing at HR_KEYTABLE_MAX_SPARSE keys, so that an endless
 * stream of new keys cannot exhaust memory. */
#ifndef HR_SCHED_KEYTABLE_H
#define HR_SCHED_KEYTABLE_H

#include <stddef.h>
#include <stdint.h>

#define HR_KEYTABLE_MAX_DENSE ((size_t)1 << 28)
#define HR_KEYTABLE_MAX_SPARSE ((size_t)3 << 20)

typedef struct hr_keytable {
    uint32_t *dense;
    size_t dense_count;
    struct hr_keytable_entry *sparse;
    size_t sparse_count, sparse_capacity;
} hr_keytable;

/* Allocates nothing until a key is stored. */
void hr_keytable_init(hr_keytable *table, uint64_t dense_count);
/* Frees the memory and forgets every key. The table stays usable. */
void hr_keytable_clear(hr_keytable *table);
uint32_t hr_keytable_get(const hr_keytable *table, int64_t key);
/* Writes the `sparse_count` keys that are not dense, and their states. */
void hr_keytable_list_sparse(const hr_keytable *table, int64_t *keys, uint32_t *states);
/* The key's state, valid until the next call; NULL if the table is full or memory is short. */
uint32_t *hr_keytable_slot(hr_keytable *table, int64_t key);

/* A bijection in which every input bit affects every output bit (SplitMix64's finaliser). */
static inline uint64_t hr_scramble(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

static inline uint64_t hr_mix(uint64_t seed, uint64_t part) {
    return hr_scramble(seed + 0x9e3779b97f4a7c15U + hr_scramble(part));
}

#endif

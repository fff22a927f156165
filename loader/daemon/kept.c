/* The samples of a dataset that is the same in every epoch. The first that fit stay for good: with
 * any kind of eviction, epochs that pass through all keys would find none. */
#include "loader/daemon/state.h"

#define KEPT_SHARE                                                                                 \
    0.75 /* of the dataset's budget; the rest is for the samples that pass through                 \
          */

bool hr_kept_find(const hr_dataset *dataset, hr_good *good) {
    uint32_t place = hr_keytable_get(&dataset->kept.places, good->key);
    if (place)
        good->product = dataset->kept.products[place - 1];
    good->is_kept = good->was_taken = place > 0;
    return good->is_kept;
}

static bool make_room(hr_kept *kept) {
    if (kept->count < kept->capacity)
        return true;
    size_t capacity = 2 * kept->capacity + 64;
    hr_product *products =
        capacity <= UINT32_MAX ? reallocarray(kept->products, capacity, sizeof *products) : NULL;
    if (!products)
        return false;
    kept->products = products;
    kept->capacity = capacity;
    return true;
}

void hr_kept_offer(hr_dataset *dataset, hr_good *good, uint64_t bytes) {
    hr_kept *kept = &dataset->kept;
    uint64_t *budget = &dataset->share.settings.budget;
    if (!dataset->served.keep || good->has_failed ||
        (double)(kept->bytes + bytes) > KEPT_SHARE * (double)(kept->bytes + *budget))
        return;
    uint32_t *place = make_room(kept) ? hr_keytable_slot(&kept->places, good->key) : NULL;
    if (!place || *place)
        return;
    kept->products[kept->count++] = good->product;
    *place = (uint32_t)kept->count;
    kept->bytes += bytes;
    *budget -= bytes;
    good->is_kept = true;
}

void hr_kept_free(hr_kept *kept) {
    hr_keytable_clear(&kept->places);
    free(kept->products);
}

#include "datasets/cache.h"

#include <string.h>

/* An image is kept at each size that it is decoded at, with its halvings for the aspect. */
typedef struct item {
    hr_header header;
    uint8_t pixels[];
} item;

typedef struct filling {
    const hr_store *store;
    const hr_decoding *asked;
    hr_header header;
    hr_part part; /* that is wanted */
    bool whole;   /* is decoded instead */
} filling;

static hr_region whole_of(const hr_header *header, int halvings) {
    return (hr_region){0, 0, hr_halved(header->width, halvings),
                       hr_halved(header->height, halvings)};
}

static size_t size_of(hr_region whole) {
    return sizeof(item) + 3 * (size_t)whole.width * (size_t)whole.height + HR_SCRATCH_SLACK;
}

static hr_pixels part_of(uint8_t *data, size_t stride, hr_region region) {
    return (hr_pixels){data + (size_t)region.top * stride + 3 * (size_t)region.left, stride,
                       region.width, region.height};
}

static const item *find(const hr_store *store, hr_identity identity, int halvings) {
    identity.aspect = (uint64_t)halvings;
    return hr_store_find(store, &identity);
}

static hr_status look_up(const hr_store *store, hr_identity identity, hr_decoding *decoding,
                         bool *borrowed, hr_error *error) {
    const item *found = NULL;
    for (int halvings = 0; !found && halvings <= HR_MAX_HALVINGS; halvings++)
        found = find(store, identity, halvings);
    hr_part part;
    hr_status status =
        found ? decoding->choose(decoding->context, &found->header, &part, error) : HR_OK;
    found = found && !status ? find(store, identity, part.halvings) : NULL;
    *borrowed = found != NULL;
    if (found)
        decoding->pixels =
            part_of((uint8_t *)found->pixels,
                    3 * (size_t)whole_of(&found->header, part.halvings).width, part.region);
    return status;
}

static hr_status choose_whole(void *context, const hr_header *header, hr_part *part,
                              hr_error *error) {
    filling *self = context;
    hr_status status = self->asked->choose(self->asked->context, header, part, error);
    if (status)
        return status;
    self->header = *header;
    self->part = *part;
    self->whole = size_of(whole_of(header, part->halvings)) <= hr_store_room(self->store);
    if (self->whole)
        part->region = whole_of(header, part->halvings);
    return HR_OK;
}

static void keep(const filling *self, hr_identity identity, const hr_pixels *pixels) {
    item *kept =
        hr_store_reserve(self->store, size_of(whole_of(&self->header, self->part.halvings)));
    if (!kept)
        return;
    kept->header = self->header;
    size_t stride = 3 * (size_t)pixels->width;
    for (size_t row = 0; row < (size_t)pixels->height; row++)
        memcpy(kept->pixels + row * stride, pixels->data + row * pixels->stride, stride);
    identity.aspect = (uint64_t)self->part.halvings;
    hr_store_publish(self->store, kept, &identity);
}

static hr_status decode_and_keep(const hr_store *store, hr_identity identity, hr_decoding *decoding,
                                 hr_error *error) {
    filling self = {.store = store, .asked = decoding};
    hr_decoding whole = *decoding;
    whole.choose = choose_whole;
    whole.context = &self;
    hr_status status = hr_decode(&whole, error);
    decoding->pixels = whole.pixels;
    if (!self.whole)
        return status;
    if (status) /* the damage may lie outside the part */
        return hr_decode(decoding, error);
    keep(&self, identity, &whole.pixels);
    decoding->pixels = part_of(whole.pixels.data, whole.pixels.stride, self.part.region);
    return HR_OK;
}

hr_status hr_cache_decode(const hr_store *store, const hr_place *place, hr_scratch *file,
                          hr_decoding *decoding, bool *borrowed, hr_error *error) {
    bool caching = store->memory && place->path;
    hr_identity identity = {0};
    *borrowed = false;
    hr_status status = caching ? hr_place_identify(place, &identity, error) : HR_OK;
    if (!status && caching)
        status = look_up(store, identity, decoding, borrowed, error);
    if (status || *borrowed)
        return status;
    if (caching)
        hr_identity_await_tick(&identity);
    status = hr_place_read(place, file, &decoding->file, error);
    if (status)
        return status;
    return caching ? decode_and_keep(store, identity, decoding, error) : hr_decode(decoding, error);
}

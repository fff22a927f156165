#include "workers/ops/foreground.h"

#include <string.h>

#define CLASSES 256
#define MOST_VOXELS 1024 /* of a class; a large one keeps about half as many, or more */
#define ASPECT 1

/* A voxel's place is its three indices, of 16 bits each. */
typedef struct sample {
    int level; /* the leading bits of a hash that must be zero */
    size_t count;
    uint64_t places[MOST_VOXELS + 1];
} sample;

typedef struct scan {
    const hr_volume *mask;
    sample *samples[HR_MOST_VOLUME_THREADS][CLASSES];
} scan;

typedef struct summary {
    size_t classes;
    uint32_t starts[CLASSES]; /* of each class that is present, and the end of the last */
    uint64_t places[];
} summary;

static bool qualifies(uint64_t place, int level) {
    place = (place + 1) * 0x9e3779b97f4a7c15U;
    place = (place ^ place >> 32) * 0xd6e8feb86659fd93U;
    return !(place >> 1 >> (63 - level));
}

static void raise_level(sample *self, int level) {
    size_t kept = 0;
    for (size_t index = 0; index < self->count; index++)
        if (qualifies(self->places[index], level))
            self->places[kept++] = self->places[index];
    self->count = kept;
    self->level = level;
}

static void consider(sample *self, uint64_t place) {
    if (qualifies(place, self->level))
        self->places[self->count++] = place;
    while (self->count > MOST_VOXELS)
        raise_level(self, self->level + 1);
}

static bool is_background(const hr_volume *mask, const hr_voxel_row *row) {
    size_t size = row->count * row->step;
    return mask->intercept == 0 && !row->stored[0] &&
           !memcmp(row->stored, row->stored + 1, size - 1);
}

static hr_status scan_row(void *context, const hr_voxel_row *row, hr_error *error) {
    scan *self = context;
    if (is_background(self->mask, row))
        return HR_OK;
    const uint8_t *classes = NULL;
    hr_status status = hr_row_classes(self->mask, row, &classes, error);
    bool reversed = self->mask->reversed;
    uint64_t start = (uint64_t)row->slab << (reversed ? 0 : 32) | (uint64_t)row->row << 16;
    for (size_t index = 0; !status && index < row->count; index++) {
        if (!classes[index])
            continue;
        sample **own = &self->samples[row->thread][classes[index]];
        if (!*own && !(*own = calloc(1, sizeof **own)))
            return hr_short_of_memory(error);
        consider(*own, start | (uint64_t)index << (reversed ? 32 : 0));
    }
    return status;
}

static int compare_places(const void *first, const void *second) {
    uint64_t left = *(const uint64_t *)first;
    uint64_t right = *(const uint64_t *)second;
    return (left > right) - (left < right);
}

/* Leaves all threads' voxels of the class in one sample, sorted; NULL if there are none. */
static const sample *merge(const scan *self, size_t label) {
    sample *all = NULL;
    for (size_t thread = 0; thread < HR_MOST_VOLUME_THREADS; thread++) {
        sample *part = self->samples[thread][label];
        if (all && part && part->level > all->level)
            raise_level(all, part->level);
        for (size_t index = 0; all && part && index < part->count; index++)
            consider(all, part->places[index]);
        all = all ? all : part;
    }
    if (all)
        qsort(all->places, all->count, sizeof(uint64_t), compare_places);
    return all && all->count ? all : NULL;
}

static size_t size_of(const summary *self) {
    return sizeof *self + self->starts[self->classes] * sizeof(uint64_t);
}

static const summary *summarise(const scan *self, hr_scratch *work) {
    summary *result =
        hr_scratch_reserve(work, 1, sizeof *result + sizeof(uint64_t) * CLASSES * MOST_VOXELS);
    if (!result)
        return NULL;
    *result = (summary){0};
    for (size_t label = 1; label < CLASSES; label++) {
        const sample *voxels = merge(self, label);
        if (!voxels)
            continue;
        uint32_t start = result->starts[result->classes++];
        memcpy(result->places + start, voxels->places, voxels->count * sizeof(uint64_t));
        result->starts[result->classes] = start + (uint32_t)voxels->count;
    }
    return result;
}

static hr_status survey(hr_volume *mask, size_t threads, hr_scratch *work, const summary **result,
                        hr_error *error) {
    scan self = {.mask = mask};
    hr_box whole = {{0}, {mask->sides[0], mask->sides[1], mask->sides[2]}};
    hr_status status = hr_slabs_read(mask, &whole, threads, work, scan_row, &self, error);
    if (!status && !(*result = summarise(&self, work)))
        status = hr_short_of_memory(error);
    for (size_t thread = 0; thread < HR_MOST_VOLUME_THREADS; thread++)
        for (size_t label = 0; label < CLASSES; label++)
            free(self.samples[thread][label]);
    return status;
}

hr_status hr_foreground_pick(hr_volume *mask, const hr_store *store, size_t threads,
                             hr_scratch *work, hr_random *random, int voxel[3], hr_error *error) {
    bool is_file = mask->reader.file.place.path != NULL;
    hr_identity identity = mask->reader.file.identity;
    identity.aspect = ASPECT;
    const summary *known = is_file ? hr_store_find(store, &identity) : NULL;
    if (!known) {
        hr_status status = survey(mask, threads, work, &known, error);
        if (status)
            return status;
        void *kept = is_file ? hr_store_reserve(store, size_of(known)) : NULL;
        if (kept)
            hr_store_publish(store, memcpy(kept, known, size_of(known)), &identity);
    }
    voxel[0] = -1;
    if (!known->classes)
        return HR_OK;
    const uint32_t *span = known->starts + hr_random_below(random, (int)known->classes);
    uint64_t place =
        known->places[span[0] + (uint32_t)hr_random_below(random, (int)(span[1] - span[0]))];
    for (int axis = 0; axis < 3; axis++)
        voxel[axis] = (int)(place >> (32 - 16 * axis) & 0xffff);
    return HR_OK;
}

#include "workers/ops/patch.h"

#include <math.h>

#include "workers/ops/parallel.h"
#include "workers/ops/vector.h"

#define ROWS_AHEAD 3 /* a patch is larger than the caches, so its lines are asked for early */
#define LINE_GAP 16  /* floats, so that threads share no line of the cache */

typedef struct cut {
    const hr_volume *volume;
    const hr_patch *patch;
    size_t size;
    hr_box inside; /* the part of the box that is in the volume */
    uint8_t *to;
    /* A reversed file's part is staged as it is stored, and then read across. */
    uint8_t *staged;
    size_t staged_size, staged_slab;
    float *lines; /* two for each thread */
} cut;

HR_INLINE uint32_t stir(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return bits ^ bits >> 16;
}

/* Box and Muller's method, on a hash of the voxel's number, so that any thread can make any row. */
HR_INLINE float normal(uint32_t number, uint32_t first_key, uint32_t second_key) {
    uint32_t bits = stir(stir(number ^ first_key) + second_key);
    float radius = sqrtf(-2 * hr_log((float)(int32_t)(bits >> 1 | 1) * 0x1p-31F));
    float angle = (float)(int32_t)stir(bits + 0x9e3779b9U) * (float)(M_PI * 0x1p-32);
    float square = angle * angle;
    float series = 1.0F / 120 + square * (-1.0F / 5040 + square * (1.0F / 362880));
    return radius * angle * (1 + square * (-1.0F / 6 + square * series));
}

HR_INLINE void change_reals_body(const hr_patch *patch, const float *restrict from, size_t count,
                                 uint32_t number, float *restrict to) {
    const hr_patch local = *patch;
    if (local.flips[2])
        for (size_t index = 0; index < count; index++)
            to[index] = from[count - 1 - index] * local.gain;
    else
        for (size_t index = 0; index < count; index++)
            to[index] = from[index] * local.gain;
    if (local.deviation != 0)
#pragma omp simd
        for (uint32_t index = 0; index < (uint32_t)count; index++)
            to[index] +=
                local.deviation * normal(number + index, local.noise_key[0], local.noise_key[1]);
}

HR_FOR_EACH_CPU(change_reals,
                (const hr_patch *patch, const float *from, size_t count, uint32_t number,
                 float *to),
                (patch, from, count, number, to))

HR_INLINE void store_halves_body(const float *restrict from, size_t count, uint16_t *restrict to) {
#pragma omp simd
    for (size_t index = 0; index < count; index++)
        to[index] = hr_half(from[index]);
}

HR_FOR_EACH_CPU(store_halves, (const float *from, size_t count, uint16_t *to), (from, count, to))

HR_INLINE void store_reversed_body(const uint8_t *restrict from, size_t count,
                                   uint8_t *restrict to) {
    for (size_t index = 0; index < count; index++)
        to[index] = from[count - 1 - index];
}

HR_FOR_EACH_CPU(store_reversed, (const uint8_t *from, size_t count, uint8_t *to), (from, count, to))

static float *line_of(const cut *self, size_t thread, size_t which) {
    return self->lines + (2 * thread + which) * ((size_t)self->inside.sides[2] + LINE_GAP);
}

/* `values` are classes or floats: a line along the last axis, inside. */
static void store_line(const cut *self, size_t thread, size_t channel, int first, int second,
                       const void *values) {
    const hr_box *box = &self->patch->box;
    const int places[] = {first, second, self->patch->flips[2] ? self->inside.sides[2] - 1 : 0};
    size_t number = channel;
    for (size_t axis = 0; axis < 3; axis++) {
        int place = self->inside.start[axis] - box->start[axis] + places[axis];
        number = number * (size_t)box->sides[axis] +
                 (size_t)(self->patch->flips[axis] ? box->sides[axis] - 1 - place : place);
    }
    size_t count = (size_t)self->inside.sides[2];
    uint8_t *to = self->to + number * self->size;
    if (second + ROWS_AHEAD < self->inside.sides[1] && !self->staged) {
        ptrdiff_t row = (ptrdiff_t)self->size * box->sides[2];
        const uint8_t *later = to + (self->patch->flips[1] ? -row : row) * ROWS_AHEAD;
        for (size_t byte = 0; byte < count * self->size; byte += 64)
            __builtin_prefetch(later + byte, 1);
    }
    float *reals = self->size == sizeof(float) ? (float *)to : line_of(self, thread, 1);
    if (self->size > 1)
        change_reals(self->patch, values, count, (uint32_t)number, reals);
    else if (self->patch->flips[2])
        store_reversed(values, count, to);
    else
        memcpy(to, values, count);
    if (self->size == 2)
        store_halves(reals, count, (uint16_t *)to);
}

static uint8_t *staged_row(const cut *self, size_t channel, size_t slab, size_t row) {
    const int *sides = self->inside.sides;
    return self->staged + (channel * (size_t)sides[2] + slab) * self->staged_slab +
           row * (size_t)sides[0] * self->staged_size;
}

static bool holds_floats(const hr_volume *volume, const hr_voxel_row *row) {
    return volume->dtype.number == HR_FLOAT && volume->dtype.bits == 32 &&
           row->step == sizeof(float) && !volume->swapped && !hr_volume_is_scaled(volume);
}

static hr_status take_row(void *context, const hr_voxel_row *row, hr_error *error) {
    const cut *self = context;
    const uint8_t *values = (const uint8_t *)row->spare;
    hr_status status = self->size == 1 ? hr_row_classes(self->volume, row, &values, error) : HR_OK;
    if (status)
        return status;
    if (self->size > 1 && holds_floats(self->volume, row))
        values = row->stored;
    else if (self->size > 1)
        hr_volume_convert(self->volume, row->stored, row->step, row->count, row->spare);
    if (self->staged)
        memcpy(staged_row(self, (size_t)row->channel, (size_t)row->slab, (size_t)row->row), values,
               row->count * self->staged_size);
    else
        store_line(self, row->thread, (size_t)row->channel, row->slab, row->row, values);
    return HR_OK;
}

/* One index of the middle axis, in one channel. */
static hr_status turn_plane(void *context, size_t index, size_t thread, hr_error *error) {
    (void)error;
    const cut *self = context;
    const int *sides = self->inside.sides;
    size_t channel = index / (size_t)sides[1];
    size_t row = index % (size_t)sides[1];
    size_t count = (size_t)sides[2];
    size_t stride = self->staged_slab;
    float *line = line_of(self, thread, 0);
    const uint8_t *from = staged_row(self, channel, 0, row);
    for (int first = 0; first < sides[0]; first++, from += self->staged_size) {
        if (self->size == 1)
            for (size_t slab = 0; slab < count; slab++)
                ((uint8_t *)line)[slab] = from[slab * stride];
        else
            for (size_t slab = 0; slab < count; slab++)
                memcpy(line + slab, from + slab * stride, sizeof *line);
        store_line(self, thread, channel, first, (int)row, line);
    }
    return HR_OK;
}

static bool prepare_stage(cut *self, size_t threads, hr_scratch *scratch) {
    const int *sides = self->inside.sides;
    self->staged_size = self->size == 1 ? 1 : sizeof(float);
    /* An odd number of cache lines apart, or all slabs would compete for the same few. */
    size_t slab = (size_t)sides[0] * (size_t)sides[1] * self->staged_size;
    self->staged_slab = ((slab + 63) / 64 | 1) * 64;
    size_t staged = self->volume->reversed
                        ? (size_t)self->volume->channels * (size_t)sides[2] * self->staged_slab
                        : 0;
    uint8_t *memory = hr_scratch_reserve(
        scratch, 1, staged + 2 * threads * ((size_t)sides[2] + LINE_GAP) * sizeof(float));
    self->staged = staged ? memory : NULL;
    self->lines = memory ? (float *)(memory + staged) : NULL;
    return memory != NULL;
}

hr_status hr_patch_cut(hr_volume *volume, const hr_patch *patch, size_t size, size_t threads,
                       hr_patch_memory *memory, void *to, hr_error *error) {
    cut self = {.volume = volume, .patch = patch, .size = size, .to = to};
    size_t bytes = (size_t)volume->channels * size;
    for (size_t axis = 0; axis < 3; axis++) {
        int start = patch->box.start[axis];
        int end = start + patch->box.sides[axis];
        self.inside.start[axis] = start > 0 ? start : 0;
        self.inside.sides[axis] =
            (end < volume->sides[axis] ? end : volume->sides[axis]) - self.inside.start[axis];
        bytes *= (size_t)patch->box.sides[axis];
    }
    if (memcmp(&self.inside, &patch->box, sizeof self.inside) != 0)
        memset(to, 0, bytes);
    if (!prepare_stage(&self, threads, &memory->staged))
        return hr_short_of_memory(error);
    hr_status status =
        hr_slabs_read(volume, &self.inside, threads, &memory->reading, take_row, &self, error);
    if (status || !self.staged)
        return status;
    return hr_parallel((size_t)volume->channels * (size_t)self.inside.sides[1], threads, turn_plane,
                       &self, error);
}

#include "workers/ops/slabs.h"

#include <math.h>

#include "workers/ops/parallel.h"

/* Reading a gap of up to this size costs less than another system call. */
#define WIDEST_GAP 4096
#define ROUNDING 1e-3 /* of a class that has been scaled and scaled back */
#define BYTES_AT_ONCE ((size_t)256 << 10)

typedef struct reading {
    hr_volume *volume;
    int start[3], sides[3]; /* of the box, from the file's slowest axis to its fastest */
    size_t step, row_bytes, used_bytes, rows_at_once;
    uint64_t slab_bytes, channel_bytes;
    uint8_t *memory;
    size_t share; /* of it for each thread */
    hr_row_taker *take;
    void *context;
} reading;

static hr_status read_slab(void *context, size_t index, size_t thread, hr_error *error) {
    const reading *self = context;
    hr_voxel_row row = {.thread = thread,
                        .channel = (int)(index / (size_t)self->sides[0]),
                        .slab = (int)(index % (size_t)self->sides[0]),
                        .step = self->step,
                        .count = (size_t)self->sides[2],
                        .spare = (float *)(self->memory + thread * self->share)};
    uint8_t *buffer = (uint8_t *)(row.spare + row.count);
    uint64_t corner = self->volume->start + (uint64_t)row.channel * self->channel_bytes +
                      (uint64_t)(self->start[0] + row.slab) * self->slab_bytes +
                      (uint64_t)self->start[2] * self->step;
    hr_status status = HR_OK;
    while (!status && row.row < self->sides[1]) {
        size_t rows = (size_t)(self->sides[1] - row.row);
        rows = rows < self->rows_at_once ? rows : self->rows_at_once;
        status = hr_file_reader_read(
            &self->volume->reader, corner + (uint64_t)(self->start[1] + row.row) * self->row_bytes,
            buffer, (rows - 1) * self->row_bytes + self->used_bytes, error);
        for (size_t done = 0; !status && done < rows; done++, row.row++) {
            row.stored = buffer + done * self->row_bytes;
            status = self->take(self->context, &row, error);
        }
    }
    return status;
}

hr_status hr_slabs_read(hr_volume *volume, const hr_box *box, size_t threads, hr_scratch *work,
                        hr_row_taker *take, void *context, hr_error *error) {
    reading self = {.volume = volume, .take = take, .context = context};
    size_t whole[3];
    for (int rank = 0; rank < 3; rank++) {
        self.start[rank] = box->start[hr_volume_axis(volume, rank)];
        self.sides[rank] = box->sides[hr_volume_axis(volume, rank)];
        whole[rank] = (size_t)volume->sides[hr_volume_axis(volume, rank)];
    }
    size_t size = volume->dtype.bits / 8U;
    self.step = volume->interleaved ? size * (size_t)volume->channels : size;
    self.row_bytes = whole[2] * self.step;
    self.slab_bytes = whole[1] * self.row_bytes;
    self.channel_bytes = volume->interleaved ? size : whole[0] * self.slab_bytes;
    self.used_bytes = (size_t)(self.sides[2] - 1) * self.step + size;
    self.rows_at_once =
        self.row_bytes - self.used_bytes > WIDEST_GAP ? 1 : BYTES_AT_ONCE / self.row_bytes + 1;
    self.share = (size_t)self.sides[2] * sizeof(float) + (self.rows_at_once - 1) * self.row_bytes +
                 self.used_bytes;
    self.share += 64 - self.share % 64;
    threads = volume->reader.inflater ? 1 : threads;
    self.memory = hr_scratch_reserve(work, threads, self.share);
    if (!self.memory)
        return hr_short_of_memory(error);
    return hr_parallel((size_t)volume->channels * (size_t)self.sides[0], threads, read_slab, &self,
                       error);
}

hr_status hr_row_classes(const hr_volume *mask, const hr_voxel_row *row, const uint8_t **classes,
                         hr_error *error) {
    *classes = row->stored;
    if (row->step == 1 && mask->dtype.number == HR_UNSIGNED && !hr_volume_is_scaled(mask))
        return HR_OK;
    hr_volume_convert(mask, row->stored, row->step, row->count, row->spare);
    uint8_t *bytes = (uint8_t *)row->spare;
    /* nibabel stretches floats over the range of the file's type, so each is off by half a step. */
    bool is_stepped = mask->dtype.number != HR_FLOAT && fabs(mask->slope) < 1;
    float doubt = (float)(ROUNDING + (is_stepped ? fabs(mask->slope) / 2 : 0));
    for (size_t index = 0; index < row->count; index++) {
        float value = row->spare[index];
        int nearest = value > -0.5F && value < 255.5F ? (int)(value + 0.5F) : -1;
        if (nearest < 0 || fabsf(value - (float)nearest) > doubt)
            return HR_FAIL(error, HR_ERROR_DATA,
                           "holds %g, and a mask's classes are whole numbers from 0 to 255",
                           (double)value);
        bytes[index] = (uint8_t)nearest;
    }
    *classes = bytes;
    return HR_OK;
}

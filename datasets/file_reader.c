#include "datasets/file_reader.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#define WINDOW 32768
#define BUFFER 65536
#define GZIP_FORMAT (16 + MAX_WBITS)
#define TRAILER_BYTES 8
#define MOST_POINTS 32
#define LEAST_SPACING ((uint64_t)1 << 20)
#define MOST_SURPLUS ((uint64_t)16 << 20) /* past this, the checksum is not waited for */
#define BEST_COMPRESSION 1032             /* that deflate can reach */

/* The start of a deflate block. */
typedef struct point {
    uint64_t input, output;
    int bits; /* of the byte before `input` that belong to the block */
    unsigned window_size;
    uint8_t window[WINDOW];
} point;

typedef struct points {
    size_t count;
    point at[];
} points;

typedef struct hr_inflater {
    z_stream zlib;
    uint64_t input, output; /* bytes read from the file, and bytes given */
    bool raw;               /* it began at a point, so zlib does not expect a trailer */
    bool ended;
    const points *known;
    points *found; /* owned */
    uint8_t compressed[BUFFER], skipped[BUFFER];
} inflater;

static hr_status damaged(const inflater *self, int code, hr_error *error) {
    if (code == Z_MEM_ERROR)
        return hr_short_of_memory(error);
    return HR_FAIL(error, HR_ERROR_DATA, "is a damaged gzip file: %s",
                   self->zlib.msg ? self->zlib.msg : zError(code));
}

hr_status hr_file_reader_open(hr_file_reader *reader, const hr_place *place, hr_error *error) {
    *reader = (hr_file_reader){0};
    uint8_t magic[2] = {0};
    hr_status status = hr_file_open(&reader->file, place, error);
    if (!status && !reader->file.place.size)
        return HR_FAIL(error, HR_ERROR_DATA, "is empty");
    if (!status && place->path)
        hr_identity_await_tick(&reader->file.identity);
    if (!status)
        status = hr_file_read(&reader->file, 0, magic, sizeof magic, error);
    if (status || magic[0] != 0x1f || magic[1] != 0x8b)
        return status;
    inflater *self = calloc(1, sizeof *self);
    if (!self || inflateInit2(&self->zlib, GZIP_FORMAT) != Z_OK) {
        free(self);
        return hr_short_of_memory(error);
    }
    reader->inflater = self;
    return HR_OK;
}

void hr_file_reader_close(hr_file_reader *reader) {
    if (reader->inflater) {
        inflateEnd(&reader->inflater->zlib);
        free(reader->inflater->found);
        free(reader->inflater);
    }
    reader->inflater = NULL;
    hr_file_close(&reader->file);
}

/* With NULL, from the beginning. */
static hr_status start_at(hr_file_reader *reader, const point *from, hr_error *error) {
    inflater *self = reader->inflater;
    self->zlib.avail_in = 0;
    self->input = from ? from->input : 0;
    self->output = from ? from->output : 0;
    self->raw = from != NULL;
    self->ended = false;
    int code = inflateReset2(&self->zlib, from ? -MAX_WBITS : GZIP_FORMAT);
    if (!code && from && from->bits) {
        uint8_t byte = 0;
        hr_status status = hr_file_read(&reader->file, from->input - 1, &byte, 1, error);
        if (status)
            return status;
        code = inflatePrime(&self->zlib, from->bits, byte >> (8 - from->bits));
    }
    if (!code && from)
        code = inflateSetDictionary(&self->zlib, from->window, from->window_size);
    return code ? damaged(self, code, error) : HR_OK;
}

/* A gzip file may be several, one after another. Anything else after one is ignored, as by gzip. */
static hr_status next_member(hr_file_reader *reader, hr_error *error) {
    inflater *self = reader->inflater;
    uint64_t next = self->input - self->zlib.avail_in + (self->raw ? TRAILER_BYTES : 0);
    uint8_t magic[2] = {0};
    hr_status status = next + sizeof magic <= reader->file.place.size
                           ? hr_file_read(&reader->file, next, magic, sizeof magic, error)
                           : HR_OK;
    if (self->raw) {
        self->input = next;
        self->zlib.avail_in = 0;
    }
    self->raw = false;
    self->ended = magic[0] != 0x1f || magic[1] != 0x8b;
    int code = status || self->ended ? Z_OK : inflateReset2(&self->zlib, GZIP_FORMAT);
    return code ? damaged(self, code, error) : status;
}

/* Gives up to `size` bytes, and perhaps none. */
static hr_status advance(hr_file_reader *reader, uint8_t *to, uint64_t size, int flush,
                         hr_error *error) {
    inflater *self = reader->inflater;
    if (self->ended)
        return HR_FAIL(error, HR_ERROR_DATA, "is truncated");
    if (!self->zlib.avail_in) {
        uint64_t left = reader->file.place.size - self->input;
        self->zlib.next_in = self->compressed;
        self->zlib.avail_in = left < BUFFER ? (uInt)left : BUFFER;
        hr_status status =
            hr_file_read(&reader->file, self->input, self->compressed, self->zlib.avail_in, error);
        if (status)
            return status;
        self->input += self->zlib.avail_in;
    }
    uint64_t most = to ? 1U << 30 : BUFFER;
    uInt wanted = (uInt)(size < most ? size : most);
    self->zlib.next_out = to ? to : self->skipped;
    self->zlib.avail_out = wanted;
    bool drained = !self->zlib.avail_in;
    int code = inflate(&self->zlib, flush);
    self->output += wanted - self->zlib.avail_out;
    if (code == Z_STREAM_END)
        return next_member(reader, error);
    if (code == Z_BUF_ERROR)
        return drained ? HR_FAIL(error, HR_ERROR_DATA, "is a truncated gzip file") : HR_OK;
    return code ? damaged(self, code, error) : HR_OK;
}

hr_status hr_file_reader_read(hr_file_reader *reader, uint64_t offset, void *to, size_t size,
                              hr_error *error) {
    inflater *self = reader->inflater;
    if (!self)
        return hr_file_read(&reader->file, offset, to, size, error);
    const point *best = NULL;
    for (size_t index = 0; self->known && index < self->known->count; index++)
        best = self->known->at[index].output <= offset ? &self->known->at[index] : best;
    hr_status status = HR_OK;
    if (offset < self->output || (best && best->output > self->output))
        status = start_at(reader, best, error);
    while (!status && self->output < offset)
        status = advance(reader, NULL, offset - self->output, Z_NO_FLUSH, error);
    while (!status && self->output - offset < size)
        status = advance(reader, (uint8_t *)to + (self->output - offset),
                         size - (self->output - offset), Z_NO_FLUSH, error);
    return status;
}

static hr_status read_through(hr_file_reader *reader, uint64_t size, hr_error *error) {
    inflater *self = reader->inflater;
    uint64_t spacing = size / MOST_POINTS > LEAST_SPACING ? size / MOST_POINTS : LEAST_SPACING;
    size_t most = size / spacing;
    points *found = self->found = malloc(sizeof *found + most * sizeof(point));
    if (!found)
        return hr_short_of_memory(error);
    found->count = 0;
    hr_status status = start_at(reader, NULL, error);
    while (!status && !self->ended && self->output < size + MOST_SURPLUS) {
        status = advance(reader, NULL, BUFFER, Z_BLOCK, error);
        /* zlib's flags: 128 between blocks, and 64 once the last one has begun. */
        if (status || (self->zlib.data_type & 192) != 128 || !self->zlib.total_in ||
            found->count == most || self->output < (found->count + 1) * spacing)
            continue;
        point *next = &found->at[found->count];
        next->input = self->input - self->zlib.avail_in;
        next->output = self->output;
        next->bits = self->zlib.data_type & 7;
        found->count += inflateGetDictionary(&self->zlib, next->window, &next->window_size) == Z_OK;
    }
    self->known = found;
    return status;
}

/* The last quarter of the store is left for small items, such as that a file is sound. */
static void keep(const hr_file_reader *reader, const hr_store *store) {
    const points *found = reader->inflater->found;
    size_t count = hr_store_room(store) > store->size / 4 ? found->count : 0;
    points *kept = hr_store_reserve(store, sizeof *kept + count * sizeof(point));
    if (!kept)
        return;
    kept->count = count;
    memcpy(kept->at, found->at, count * sizeof(point));
    hr_store_publish(store, kept, &reader->file.identity);
}

static hr_status too_short(uint64_t has, uint64_t needs, hr_error *error) {
    return HR_FAIL(error, HR_ERROR_DATA,
                   "is truncated: it holds %" PRIu64 " bytes, and its header calls for %" PRIu64,
                   has, needs);
}

hr_status hr_file_reader_expect(hr_file_reader *reader, uint64_t size, const hr_store *store,
                                hr_error *error) {
    inflater *self = reader->inflater;
    const hr_place *place = &reader->file.place;
    if (place->size < (self ? size / BEST_COMPRESSION : size))
        return too_short(place->size, size, error);
    if (!self || (place->path && (self->known = hr_store_find(store, &reader->file.identity))))
        return HR_OK;
    hr_status status = read_through(reader, size, error);
    if (!status && self->output < size)
        return too_short(self->output, size, error);
    if (!status && place->path)
        keep(reader, store);
    return status;
}

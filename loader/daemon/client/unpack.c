/* From a batch's frame to the job's own batch. Each job collates for itself, out of memory that it
 * can only read, so none can change another's batch. Nothing in the frame is trusted. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader/daemon/client/state.h"

typedef struct contents {
    hr_batch_head head;
    const uint64_t *items;
    const int64_t *keys;
    const hr_span *spans;
    const uint8_t *enclosed;
} contents;

static hr_status read_tail(hr_tail *tail, void *to, size_t size) {
    hr_unpacker *self = (hr_unpacker *)tail;
    if (size > self->tail_left)
        return HR_ERROR_DATA;
    self->tail_left -= size;
    return hr_transport_receive(self->transport, to, size, &self->tail_error);
}

/* -1 where the daemon is in another namespace, or hides its descriptors. nng cannot pass one. */
static int open_arena(const hr_transport *transport, const hr_welcome *welcome) {
    char path[64];
    struct stat found;
    if (!transport->is_local || transport->peer <= 0 ||
        snprintf(path, sizeof path, "/proc/%d/fd/%" PRIu64, transport->peer, welcome->descriptor) <
            0)
        return -1;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 || (!fstat(file, &found) && S_ISREG(found.st_mode) &&
                     found.st_dev == welcome->device && found.st_ino == welcome->inode))
        return file;
    close(file);
    return -1;
}

hr_status hr_unpacker_init(hr_unpacker *self, hr_transport *transport, const hr_welcome *welcome,
                           hr_buffer_pool *buffers, hr_error *error) {
    *self = (hr_unpacker){.tail = {read_tail},
                          .transport = transport,
                          .buffers = buffers,
                          .arena = {.file = open_arena(transport, welcome), .read_only = true}};
    if (welcome->collation > HR_COLLATE_LISTED || welcome->multiple > UINT16_MAX ||
        !welcome->batch_size || welcome->batch_size > HR_MAX_BATCH_SIZE ||
        welcome->batches > UINT32_MAX + (uint64_t)1)
        return hr_malformed(error, "its terms are out of range");
    self->collation = (hr_collation){(hr_collation_kind)welcome->collation,
                                     (uint16_t)welcome->multiple, welcome->channels_last != 0};
    return HR_OK;
}

void hr_unpacker_free(hr_unpacker *self) {
    hr_mapping_close(&self->arena);
    hr_scratch_free(&self->body);
}

void hr_arrival_free(hr_arrival *arrival) {
    if (arrival)
        hr_batch_release(arrival->batch);
    free(arrival);
}

static bool is_consistent(const hr_batch_head *head, uint64_t size, bool has_arena) {
    uint64_t records = head->form == HR_FORM_SAMPLES ? head->keys : head->form == HR_FORM_WHOLE;
    return head->form <= HR_FORM_SKIPPED && head->mapped <= has_arena && head->items &&
           head->items <= HR_MAX_BATCH_SIZE && head->keys <= head->items &&
           head->records == records && head->enclosed <= size && head->tail <= size &&
           (head->form != HR_FORM_ERROR || head->enclosed <= HR_MAX_TEXT) &&
           size == sizeof *head + (head->items + head->keys) * sizeof(uint64_t) +
                       records * sizeof(hr_span) + head->enclosed + head->tail;
}

static hr_status receive_contents(hr_unpacker *self, uint64_t size, contents *got,
                                  hr_error *error) {
    hr_batch_head *head = &got->head;
    hr_status status = hr_transport_receive(self->transport, head, sizeof *head, error);
    if (status)
        return status;
    if (!is_consistent(head, size, self->arena.file >= 0))
        return hr_malformed(error, "a batch's sizes do not agree");
    size -= sizeof *head + head->tail;
    uint64_t *body = hr_memory_fits(size) ? hr_scratch_reserve(&self->body, size, 1) : NULL;
    if (!body)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a batch of %" PRIu64 " bytes", size);
    got->items = body;
    got->keys = (const int64_t *)(body + head->items);
    got->spans = (const hr_span *)(got->keys + head->keys);
    got->enclosed = (const uint8_t *)(got->spans + head->records);
    self->tail_left = head->tail;
    return hr_transport_receive(self->transport, body, size, error);
}

static bool lies_within(hr_span span, uint64_t size) {
    return span.offset % 8 == 0 && span.offset <= size && span.size <= size - span.offset;
}

/* NULL if it is not there. */
static const uint8_t *locate(hr_unpacker *self, const contents *got, hr_span span) {
    if (!got->head.mapped)
        return lies_within(span, got->head.enclosed) ? got->enclosed + span.offset : NULL;
    struct stat arena;
    if (!lies_within(span, self->arena_size) && !fstat(self->arena.file, &arena))
        self->arena_size = (uint64_t)arena.st_size;
    return lies_within(span, self->arena_size) ? hr_mapping_at(&self->arena, span.offset, span.size)
                                               : NULL;
}

static hr_status collate(hr_unpacker *self, const contents *got, hr_value *value) {
    size_t count = got->head.records;
    hr_reader *readers = calloc(count + 1, sizeof *readers);
    hr_status status = readers ? HR_OK : HR_ERROR_MEMORY;
    for (size_t index = 0; !status && index < count; index++) {
        readers[index] =
            (hr_reader){locate(self, got, got->spans[index]), got->spans[index].size, 0};
        if (!readers[index].data || !hr_record_is_plain(readers[index]))
            status = HR_ERROR_DATA;
    }
    if (!status)
        status = hr_collate_with_tail(readers, count,
                                      got->head.form == HR_FORM_WHOLE ? NULL : &self->collation,
                                      &self->tail, self->buffers, value);
    free(readers);
    return status;
}

static hr_status make_batch(hr_unpacker *self, const contents *got, hr_batch **batch) {
    hr_key *keys = calloc(got->head.keys + 1, sizeof *keys);
    for (size_t index = 0; keys && index < got->head.keys; index++)
        keys[index].number = got->keys[index];
    *batch = keys ? hr_batch_create(keys, got->head.keys) : NULL;
    free(keys);
    if (!*batch)
        return HR_ERROR_MEMORY;
    if (got->head.form == HR_FORM_ERROR)
        return hr_batch_fail(*batch, got->enclosed, got->head.enclosed);
    return collate(self, got, &(*batch)->value);
}

hr_status hr_unpack(hr_unpacker *self, uint64_t size, hr_arrival **arrival, hr_error *error) {
    *arrival = NULL;
    contents got;
    hr_status status = receive_contents(self, size, &got, error);
    if (status)
        return status;
    hr_arrival *made = calloc(1, sizeof *made + got.head.items * sizeof *got.items);
    status = !made                              ? HR_ERROR_MEMORY
             : got.head.form == HR_FORM_SKIPPED ? HR_OK
                                                : make_batch(self, &got, &made->batch);
    if (!status && !self->tail_left) {
        made->mark = got.head.mark;
        made->count = got.head.items;
        memcpy(made->items, got.items, made->count * sizeof *got.items);
        *arrival = made;
        return HR_OK;
    }
    hr_arrival_free(made);
    if (status == HR_ERROR_MEMORY)
        return HR_FAIL(error, status, "no memory for a batch of %" PRIu64 " samples",
                       got.head.items);
    if (!status || status == HR_ERROR_DATA)
        return hr_malformed(error, "a batch is not made of plain records that fit together");
    return HR_FAIL(error, status, "%s", self->tail_error.message);
}

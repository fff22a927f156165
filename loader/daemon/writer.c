/* Sending a job its batches. A batch that is ready no longer changes, so it is read without the
 * lock. */
#include <math.h>
#include <string.h>

#include "loader/daemon/state.h"

#define BUFFER_BYTES ((size_t)128 << 10)
/* A larger array goes from the arena to the transport, and from there into the job's batch. */
#define LARGE ((size_t)32 << 10)

/* Without a transport, it only counts. */
typedef struct sender {
    hr_transport *transport;
    uint8_t *buffer;
    size_t used;
    uint64_t total;
    hr_status status;
} sender;

static void flush(sender *self) {
    if (!self->status)
        self->status = hr_transport_send(self->transport, self->buffer, self->used, NULL);
    self->used = 0;
}

static void put(sender *self, const void *data, size_t size) {
    self->total += size;
    if (!self->transport || !size)
        return;
    if (size >= LARGE || size > BUFFER_BYTES - self->used)
        flush(self);
    if (size < LARGE) {
        memcpy(self->buffer + self->used, data, size);
        self->used += size;
    } else if (!self->status) {
        self->status = hr_transport_send(self->transport, data, size, NULL);
    }
}

static void put_number(sender *self, uint64_t number) {
    put(self, &number, sizeof number);
}

typedef struct shipment {
    const hr_outgoing_batch *batch;
    hr_batch_head head;
    const hr_product *const *records;
    bool has_tail;
    hr_reader *readers; /* one for each record, if it has a tail */
} shipment;

static bool goes_in_tail(const hr_node *node) {
    return (node->kind == HR_KIND_TENSOR || node->kind == HR_KIND_NDARRAY) && node->count >= LARGE;
}

static void put_record(sender *self, const shipment *load, hr_reader reader) {
    size_t start = 0;
    hr_node node;
    for (size_t before = 0; load->has_tail && hr_read(&reader, &node); before = reader.offset) {
        if (!goes_in_tail(&node))
            continue;
        uint8_t layout[256];
        hr_writer writer = {layout, sizeof layout, 0};
        node.detached = true;
        hr_write(&writer, &node);
        put(self, reader.data + start, before - start);
        put(self, layout, writer.size);
        start = reader.offset;
    }
    put(self, reader.data + start, reader.size - start);
}

/* Records that can be stacked have the same nodes, so they are read in step. */
static void put_tail(sender *self, const shipment *load) {
    for (size_t index = 0; load->has_tail && index < load->head.records; index++)
        load->readers[index] = load->records[index]->record;
    hr_node node;
    for (size_t turn = 0; load->has_tail && hr_read(&load->readers[turn], &node);
         turn = turn + 1 < load->head.records ? turn + 1 : 0)
        if (goes_in_tail(&node))
            put(self, node.array.data, node.count);
}

static void put_spans(sender *self, const shipment *load) {
    sender counter = {0};
    for (size_t index = 0; index < load->head.records; index++) {
        hr_span span = load->records[index]->stored.span;
        if (!load->head.mapped) {
            span.offset = counter.total;
            put_record(&counter, load, load->records[index]->record);
            span.size = counter.total - span.offset;
        }
        put(self, &span, sizeof span);
    }
}

static void put_enclosed(sender *self, const shipment *load) {
    for (size_t index = 0; !load->head.mapped && index < load->head.records; index++)
        put_record(self, load, load->records[index]->record);
    if (load->head.form == HR_FORM_ERROR)
        put(self, load->batch->problem.data, load->batch->problem.size);
}

static void put_body(sender *self, const shipment *load) {
    const hr_outgoing_batch *batch = load->batch;
    put(self, &load->head, sizeof load->head);
    for (size_t index = 0; index < batch->count; index++)
        put_number(self, batch->versions[index]->item);
    for (size_t index = 0; index < batch->present; index++)
        put_number(self, (uint64_t)batch->samples[index]->key);
    put_spans(self, load);
    put_enclosed(self, load);
    put_tail(self, load);
}

static uint64_t measure(const shipment *load, void (*part)(sender *, const shipment *)) {
    sender counter = {0};
    part(&counter, load);
    return counter.total;
}

static void put_batch(sender *self, const hr_outgoing_batch *batch, hr_collation how, bool mapped) {
    bool is_whole = batch->form == HR_FORM_WHOLE;
    shipment load = {
        .batch = batch,
        .head = {.form = batch->form,
                 .mapped = mapped,
                 .items = batch->count,
                 .keys = batch->present,
                 .records = batch->form == HR_FORM_SAMPLES ? batch->present : is_whole},
        .records = is_whole ? &batch->whole : batch->samples};
    for (size_t index = 0; index < batch->count; index++)
        if (batch->versions[index]->serial >= load.head.mark)
            load.head.mark = batch->versions[index]->serial + 1;
    if (!mapped && load.head.records &&
        (is_whole || (how.kind == HR_COLLATE_STACKED && !how.channels_last)))
        load.readers = calloc(load.head.records, sizeof *load.readers);
    load.has_tail = load.readers != NULL;
    load.head.enclosed = measure(&load, put_enclosed);
    load.head.tail = measure(&load, put_tail);
    hr_frame frame = hr_frame_of(HR_FRAME_BATCH, measure(&load, put_body));
    put(self, &frame, sizeof frame);
    put_body(self, &load);
    flush(self);
    free(load.readers);
}

/* Called and left with the lock. */
static void send_outgoing(hr_connection *job, sender *self, hr_outgoing_batch *batch) {
    hr_dataset *dataset = job->dataset;
    bool mapped = job->maps && batch->count;
    job->sent += batch->count > 0;
    pthread_mutex_unlock(&job->daemon->lock);
    if (batch->count)
        put_batch(self, batch, dataset->factory.collation, mapped);
    else
        self->status = hr_frame_send(job->transport, HR_FRAME_BEGUN, &batch->begun,
                                     sizeof batch->begun, NULL, 0, NULL);
    pthread_mutex_lock(&job->daemon->lock);
    if (mapped && batch->number >= job->finished) {
        hr_list_remove(&batch->link);
        hr_list_append(&job->lent, &batch->link);
        return;
    }
    hr_outgoing_batch_free(dataset, batch);
    hr_supply(dataset);
}

/* Likewise. A job that is not waiting does not read. */
static void send_pulse(hr_connection *job, sender *self) {
    bool expects = hr_first_cursor(&job->taker) || !hr_list_empty(&job->outbox);
    if (!job->drawing && !(expects && job->sent < job->granted))
        return;
    hr_error text;
    hr_explain_wait(job, &text);
    pthread_mutex_unlock(&job->daemon->lock);
    self->status = hr_frame_send(job->transport, HR_FRAME_PULSE, NULL, 0, text.message,
                                 strlen(text.message), NULL);
    pthread_mutex_lock(&job->daemon->lock);
}

void *hr_write_to_job(void *argument) {
    hr_connection *job = argument;
    hr_daemon *daemon = job->daemon;
    uint8_t buffer[BUFFER_BYTES];
    sender self = {.transport = job->transport, .buffer = buffer};
    hr_thread_be_patient();
    pthread_mutex_lock(&daemon->lock);
    for (double pulse = hr_now() + HR_PULSE_SECONDS; !job->ending && !self.status;) {
        hr_outgoing_batch *batch = HR_LIST_FIRST(&job->outbox, hr_outgoing_batch, link);
        if (!(batch && batch->ready) && hr_now() < pulse) {
            hr_condition_wait(&job->wake, &daemon->lock, pulse);
            continue;
        }
        job->is_sending = true;
        if (batch && batch->ready)
            send_outgoing(job, &self, batch);
        else
            send_pulse(job, &self);
        job->is_sending = false;
        pulse = hr_now() + HR_PULSE_SECONDS;
    }
    pthread_cond_broadcast(&daemon->changed);
    pthread_mutex_unlock(&daemon->lock);
    return NULL;
}

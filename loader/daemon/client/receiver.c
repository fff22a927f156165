/* The client's thread: it connects, asks for epochs and batches, and queues what arrives. */
#include <math.h>
#include <string.h>

#include "loader/daemon/client/state.h"
#include "sched/items.h"

#define FIRST_REST 0.02
#define LONGEST_REST 0.5
#define LEAST_SILENCE (3 * HR_PULSE_SECONDS) /* after which a connection counts as lost */
#define MOST_SILENCE 10.0
#define KEPT_BATCHES (HR_CLIENT_DEPTH + 3)

typedef struct session {
    hr_client *client;
    hr_transport *transport;
    hr_unpacker unpacker;
    uint64_t requested; /* the last epoch */
    bool begun;         /* the daemon has begun `received` on this connection */
    uint64_t finished;
    hr_credit told;
    double told_at;
    size_t largest_batch;
} session;

/* Called and left with the lock, like all below that take a session. HR_END if it is outdated. */
static hr_status relock(session *self, hr_status status) {
    hr_client *client = self->client;
    pthread_mutex_lock(&client->lock);
    client->reads_arena = false;
    return client->closing || client->generation != client->received_generation ? HR_END : status;
}

static hr_status tell_credit(session *self, hr_credit credit, hr_error *error) {
    self->told = credit;
    self->told_at = hr_now();
    pthread_mutex_unlock(&self->client->lock);
    return relock(self, hr_frame_send(self->transport, HR_FRAME_CREDIT, &credit, sizeof credit,
                                      NULL, 0, error));
}

static hr_status request_epoch(session *self, uint64_t epoch, hr_error *error) {
    hr_client *client = self->client;
    const hr_progress *from =
        epoch == client->received.epoch ? &client->received : &(hr_progress){0};
    hr_epoch_request request = {epoch, from->mark, from->checksum, self->unpacker.arena.file >= 0};
    size_t size = hr_set_words(from->items) * sizeof *from->had;
    self->requested = epoch;
    client->has_requested = true;
    pthread_mutex_unlock(&client->lock);
    return relock(self, hr_frame_send(self->transport, HR_FRAME_EPOCH, &request, sizeof request,
                                      from->had, size, error));
}

static hr_status receive_start(session *self, hr_arrival **arrival, hr_error *error) {
    const hr_progress *received = &self->client->received;
    hr_begun begun;
    hr_status status = hr_transport_receive(self->transport, &begun, sizeof begun, error);
    if (status)
        return status;
    if (begun.epoch != received->epoch || begun.items > HR_MAX_ITEMS || begun.due > begun.items ||
        (received->had && begun.items != received->items) ||
        (received->known && begun.due != received->left))
        return hr_malformed(error, "that is not the epoch that was asked for");
    if (!(*arrival = calloc(1, sizeof **arrival)))
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for an epoch");
    (*arrival)->begun = begun;
    return HR_OK;
}

/* Takes over the arrival. */
static hr_status enqueue(session *self, hr_arrival *arrival, hr_error *error) {
    hr_client *client = self->client;
    hr_progress *received = &client->received;
    hr_status status = HR_OK;
    bool is_news = arrival->count || !received->known;
    if (arrival->count && !hr_progress_note(received, arrival))
        status = hr_malformed(error, "a batch repeats a sample, or has one that is not due");
    else if (!arrival->count && !hr_progress_begin(received, &arrival->begun))
        status = HR_FAIL(error, HR_ERROR_MEMORY, "no memory for an epoch");
    self->begun = received->left > 0;
    if (status || !is_news) {
        hr_arrival_free(arrival);
        return status;
    }
    if (!received->left)
        hr_progress_go_on(received);
    if (arrival->batch && arrival->batch->value.bytes > self->largest_batch) {
        self->largest_batch = arrival->batch->value.bytes;
        hr_buffer_pool_limit(client->buffers,
                             KEPT_BATCHES * (self->largest_batch + self->largest_batch / 8));
    }
    self->finished += arrival->count > 0;
    client->queued += arrival->count > 0;
    hr_list_append(&client->queue, &arrival->link);
    pthread_cond_signal(&client->for_trainer);
    return HR_OK;
}

static hr_status receive_frame(session *self, hr_error *error) {
    hr_client *client = self->client;
    hr_arrival *arrival = NULL;
    hr_frame frame = {0};
    pthread_mutex_unlock(&client->lock);
    hr_status status = relock(self, hr_frame_receive(self->transport, &frame, error));
    if (status)
        return status;
    client->reads_arena = frame.type == HR_FRAME_BATCH && self->unpacker.arena.file >= 0;
    pthread_mutex_unlock(&client->lock);
    if (frame.type == HR_FRAME_PULSE || frame.type == HR_FRAME_REFUSAL)
        status = hr_receive_text(self->transport, &frame, error);
    else if (frame.type == HR_FRAME_BEGUN && !self->begun)
        status = receive_start(self, &arrival, error);
    else if (frame.type == HR_FRAME_BATCH && self->begun)
        status = hr_unpack(&self->unpacker, frame.size, &arrival, error);
    else
        status = hr_malformed(error, "it is out of place");
    if ((status = relock(self, status))) {
        hr_arrival_free(arrival);
        return status;
    }
    /* A daemon that only ever starts does not count as being there. */
    client->heard_at = frame.type == HR_FRAME_BEGUN ? client->heard_at : hr_now();
    if (arrival)
        return enqueue(self, arrival, error);
    client->news = *error;
    return HR_OK;
}

static hr_status step(session *self, hr_error *error) {
    hr_client *client = self->client;
    double now = hr_now();
    double waited = client->waited + (client->asked_at > 0 ? now - client->asked_at : 0);
    hr_credit credit = {self->finished + HR_CLIENT_DEPTH - client->queued, self->finished,
                        client->samples, (uint64_t)(waited * 1e9)};
    if (credit.granted != self->told.granted || credit.finished != self->told.finished ||
        now >= self->told_at + HR_PULSE_SECONDS / 2)
        return tell_credit(self, credit, error);
    uint64_t next =
        self->requested < client->received.epoch ? client->received.epoch : self->requested + 1;
    bool may_ask = next == client->received.epoch || next != client->refused_epoch;
    if (client->iterating && next <= client->delivered.epoch + 1 && may_ask)
        return request_epoch(self, next, error);
    if (self->requested >= client->received.epoch && credit.granted > credit.finished)
        return receive_frame(self, error);
    hr_condition_wait(&client->for_receiver, &client->lock, self->told_at + HR_PULSE_SECONDS);
    return HR_OK;
}

static hr_status converse(session *self, hr_error *error) {
    hr_client *client = self->client;
    hr_status status = HR_OK;
    while (!client->closing && (!status || (status == HR_END && !self->requested))) {
        if (client->generation != client->received_generation) {
            if (self->requested)
                return HR_END;
            if (!hr_progress_copy(&client->received, &client->delivered))
                return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for an epoch");
            client->received_generation = client->generation;
        }
        status = step(self, error);
    }
    return client->closing ? HR_END : status;
}

static hr_status accept_terms(hr_client *client, const hr_welcome *welcome, hr_error *error) {
    if (client->welcomed && welcome->identity != client->welcome.identity)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "it now serves another dataset, order or seed than when this job began");
    if (!client->welcomed) {
        client->welcome = *welcome;
        client->contact.hello.batch_size = welcome->batch_size;
        client->contact.hello.drop_last = welcome->drop_last ? HR_WISH_YES : HR_WISH_NO;
    }
    client->welcomed = client->connected = true;
    client->news = (hr_error){HR_OK, "it has not yet said why"};
    pthread_cond_signal(&client->for_trainer);
    return HR_OK;
}

static hr_status use_transport(hr_client *client, hr_transport *transport, hr_error *error) {
    session self = {.client = client, .transport = transport, .unpacker.arena.file = -1};
    hr_frame frame;
    hr_welcome welcome = {0};
    pthread_mutex_unlock(&client->lock);
    hr_status status = hr_greet(transport, &client->contact.hello, HR_FRAME_HELLO, HR_FRAME_WELCOME,
                                &frame, error);
    if (!status)
        status = hr_transport_receive(transport, &welcome, sizeof welcome, error);
    if (!status)
        status = hr_unpacker_init(&self.unpacker, transport, &welcome, client->buffers, error);
    hr_transport_limit(transport, INFINITY,
                       fmin(fmax(client->timeout, LEAST_SILENCE), MOST_SILENCE));
    pthread_mutex_lock(&client->lock);
    if (!status)
        status = accept_terms(client, &welcome, error);
    if (!status)
        status = converse(&self, error);
    client->connected = client->has_requested = false;
    hr_unpacker_free(&self.unpacker);
    if (status == HR_ERROR_ARGUMENT && self.requested > client->received.epoch) {
        client->refused_epoch = self.requested;
        return HR_AGAIN;
    }
    return status == HR_ERROR_SYSTEM && self.finished ? HR_AGAIN : status;
}

/* HR_END or HR_AGAIN if the next connection is to follow at once. */
static hr_status run_connection(hr_client *client, hr_error *error) {
    hr_transport *transport = NULL;
    pthread_mutex_unlock(&client->lock);
    hr_status status =
        hr_dial(&transport, &client->contact.address, client->contact.authority, error);
    pthread_mutex_lock(&client->lock);
    if (status)
        return status;
    client->transport = transport;
    status = client->closing ? HR_END : use_transport(client, transport, error);
    client->transport = NULL;
    transport->destroy(transport);
    return status;
}

void *hr_receive(void *argument) {
    hr_client *client = argument;
    hr_thread_be_patient();
    pthread_mutex_lock(&client->lock);
    for (double rest = FIRST_REST; !client->closing;) {
        hr_error error;
        hr_status status = run_connection(client, &error);
        if (status == HR_END || status == HR_AGAIN) {
            rest = FIRST_REST;
            continue;
        }
        *(status == HR_ERROR_SYSTEM ? &client->news : &client->failure) = error;
        pthread_cond_signal(&client->for_trainer);
        for (double until = hr_now() + rest;
             !client->closing && (client->failure.status || hr_now() < until);)
            hr_condition_wait(&client->for_receiver, &client->lock,
                              client->failure.status ? INFINITY : until);
        rest = fmin(2 * rest, LONGEST_REST);
    }
    pthread_mutex_unlock(&client->lock);
    return NULL;
}

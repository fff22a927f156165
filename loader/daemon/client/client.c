/* A client's life, and the trainer's side of it. */
#include <math.h>
#include <unistd.h>

#include "loader/daemon/client/state.h"

#define USUAL_TIMEOUT 60

hr_client_settings hr_client_settings_default(void) {
    return (hr_client_settings){.drop_last = -1, .world_size = 1, .timeout = USUAL_TIMEOUT};
}

static hr_arrival *first_arrival(const hr_client *client) {
    return HR_LIST_FIRST(&client->queue, hr_arrival, link);
}

static void drop_first(hr_client *client) {
    hr_arrival *arrival = first_arrival(client);
    client->queued -= arrival->count > 0;
    hr_list_remove(&arrival->link);
    hr_arrival_free(arrival);
    pthread_cond_signal(&client->for_receiver);
}

static void empty_queue(hr_client *client) {
    while (first_arrival(client))
        drop_first(client);
}

static void free_client(hr_client *client) {
    empty_queue(client);
    hr_buffer_pool_close(client->buffers);
    pthread_cond_destroy(&client->for_receiver);
    pthread_cond_destroy(&client->for_trainer);
    pthread_mutex_destroy(&client->lock);
    free(client->delivered.had);
    free(client->received.had);
    free(client);
}

static hr_client *new_client(void) {
    hr_client *self = calloc(1, sizeof *self);
    if (self && hr_condition_init(&self->for_receiver)) {
        if (hr_monitor_init(&self->lock, &self->for_trainer))
            return self;
        pthread_cond_destroy(&self->for_receiver);
    }
    free(self);
    return NULL;
}

hr_status hr_client_start(hr_client **client, const char *url, const hr_client_settings *settings,
                          hr_supplier *supplier, hr_error *error) {
    *client = NULL;
    if (!(settings->timeout > 0))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "the timeout should be above 0");
    hr_client *self = new_client();
    if (!self)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a client");
    hr_list_init(&self->queue);
    self->process = getpid();
    self->timeout = settings->timeout;
    self->delivered.epoch = self->received.epoch = 1;
    self->heard_at = hr_now();
    self->buffers = hr_buffer_pool_create(hr_memory_fits, supplier);
    hr_status status = hr_contact_init(&self->contact, url, settings, error);
    if (!status && !self->buffers)
        status = HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a client");
    if (!status)
        status = hr_thread_start(&self->receiver, "headrace-client", hr_receive, self, error);
    if (status)
        free_client(self);
    else
        *client = self;
    return status;
}

static void hang_up(hr_client *client) {
    if (client->transport && !client->reads_arena)
        client->transport->close(client->transport);
}

void hr_client_close(hr_client *client) {
    if (!client || client->process != getpid()) /* a forked child has no thread to stop */
        return;
    pthread_mutex_lock(&client->lock);
    client->closing = true;
    hang_up(client);
    pthread_cond_signal(&client->for_receiver);
    pthread_mutex_unlock(&client->lock);
    pthread_join(client->receiver, NULL);
    free_client(client);
}

static void stop_waiting(hr_client *client) {
    client->waited += client->asked_at > 0 ? hr_now() - client->asked_at : 0;
    client->asked_at = 0;
}

/* Sleeps until there is news. HR_AGAIN if the deadline has passed. */
static hr_status wait_for_news(hr_client *client, double deadline, hr_error *error) {
    double now = hr_now();
    double given_up = !client->connected && client->news.status
                          ? fmax(client->asked_at, client->heard_at) + client->timeout
                          : INFINITY;
    hr_error cause = client->failure;
    if (!cause.status && now >= given_up)
        hr_error_set(&cause, HR_ERROR_CONNECTION, "not reached for %g seconds: %s", client->timeout,
                     client->news.message);
    if (cause.status) {
        client->failure.status = HR_OK;
        pthread_cond_signal(&client->for_receiver);
        stop_waiting(client);
        return hr_contact_explain(&client->contact, &cause, error);
    }
    if (now >= deadline)
        return HR_FAIL(error, HR_AGAIN, "%s%s",
                       client->connected ? "" : "there is no connection: ", client->news.message);
    hr_condition_wait(&client->for_trainer, &client->lock, fmin(deadline, given_up));
    return HR_OK;
}

hr_status hr_client_await(hr_client *client, double timeout, hr_error *error) {
    double deadline = hr_now() + timeout;
    hr_status status = HR_OK;
    pthread_mutex_lock(&client->lock);
    while (!client->welcomed && !status)
        status = wait_for_news(client, deadline, error);
    pthread_mutex_unlock(&client->lock);
    return status;
}

hr_status hr_client_connect(hr_client **client, const char *url, const hr_client_settings *settings,
                            hr_error *error) {
    hr_status status = hr_client_start(client, url, settings, NULL, error);
    if (!status && (status = hr_client_await(*client, INFINITY, error))) {
        hr_client_close(*client);
        *client = NULL;
    }
    return status;
}

uint64_t hr_client_length(const hr_client *client) {
    return client->welcome.batches;
}

uint64_t hr_client_batch_size(const hr_client *client) {
    return client->welcome.batch_size;
}

/* The daemon forgets a job's requests with its connection. */
static void drop_requests(hr_client *client) {
    empty_queue(client);
    client->generation++;
    client->failure.status = HR_OK;
    if (client->has_requested)
        hang_up(client);
    pthread_cond_signal(&client->for_receiver);
}

static bool is_complete(const hr_progress *progress) {
    return progress->known && !progress->left;
}

void hr_client_begin_epoch(hr_client *client) {
    hr_client_begin_epoch_at(client, 0);
}

void hr_client_begin_epoch_at(hr_client *client, uint64_t epoch) {
    pthread_mutex_lock(&client->lock);
    bool jumps = epoch && epoch != client->delivered.epoch + client->iterating;
    if (jumps || (client->iterating && !is_complete(&client->delivered)))
        drop_requests(client);
    if (jumps || client->iterating)
        hr_progress_go_on(&client->delivered);
    if (jumps)
        client->delivered.epoch = epoch;
    client->iterating = true;
    client->over = false;
    client->asked_at = 0;
    pthread_cond_signal(&client->for_receiver);
    pthread_mutex_unlock(&client->lock);
}

/* Returns the batch, if the first arrival has one. */
static hr_batch *deliver_first(hr_client *client) {
    hr_arrival *arrival = first_arrival(client);
    hr_batch *batch = arrival->batch;
    arrival->batch = NULL;
    (void)hr_progress_note(&client->delivered, arrival); /* the receiver has checked it */
    client->samples += arrival->count;
    drop_first(client);
    return batch;
}

static hr_status peek(hr_client *client, double deadline, hr_batch **batch, hr_error *error) {
    if (!client->iterating)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "no epoch has begun");
    client->asked_at = client->asked_at > 0 ? client->asked_at : hr_now();
    for (hr_status status = HR_OK; !(client->over = is_complete(&client->delivered));) {
        hr_arrival *first = first_arrival(client);
        if (!first && (status = wait_for_news(client, deadline, error)))
            return status;
        if (!first)
            continue;
        if ((*batch = first->batch))
            return HR_OK;
        if (!first->count && !hr_progress_begin(&client->delivered, &first->begun))
            return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for an epoch");
        (void)deliver_first(client);
    }
    return HR_END;
}

hr_status hr_client_peek(hr_client *client, double timeout, hr_batch **batch, hr_error *error) {
    *batch = NULL;
    pthread_mutex_lock(&client->lock);
    hr_status status = peek(client, hr_now() + fmax(timeout, 0), batch, error);
    if (status != HR_AGAIN)
        stop_waiting(client);
    pthread_mutex_unlock(&client->lock);
    return status;
}

hr_batch *hr_client_accept(hr_client *client) {
    pthread_mutex_lock(&client->lock);
    const hr_arrival *first = first_arrival(client);
    hr_batch *batch = first && first->batch ? deliver_first(client) : NULL;
    pthread_mutex_unlock(&client->lock);
    return batch;
}

hr_status hr_client_next(hr_client *client, double timeout, hr_batch **batch, hr_error *error) {
    hr_status status = hr_client_peek(client, timeout, batch, error);
    if (status)
        return status;
    *batch = hr_client_accept(client);
    return hr_batch_unless_failed(batch, error);
}

size_t hr_client_save(hr_client *client, void *state, size_t capacity) {
    pthread_mutex_lock(&client->lock);
    size_t size = hr_progress_save(client, state, capacity);
    pthread_mutex_unlock(&client->lock);
    return size;
}

hr_status hr_client_restore(hr_client *client, const void *state, size_t size, hr_error *error) {
    hr_progress progress;
    pthread_mutex_lock(&client->lock);
    hr_status status = hr_progress_load(client, state, size, &progress, error);
    if (!status) {
        drop_requests(client);
        free(client->delivered.had);
        client->delivered = progress;
        client->iterating = client->over = false;
    }
    pthread_mutex_unlock(&client->lock);
    return status;
}

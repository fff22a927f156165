/* A connection, from its start until it is known to be a job's, and its end. */
#include <math.h>
#include <string.h>

#include "loader/daemon/state.h"

#define SECONDS_TO_GREET 10
#define SECONDS_TO_LINGER 1
#define MOST_STRANGERS 64

/* In a time that tells nothing about the token. */
static bool is_token(const hr_daemon *daemon, const char *given) {
    volatile unsigned difference = 0;
    for (size_t index = 0; index < HR_TOKEN_BYTES; index++)
        difference |= (unsigned char)(daemon->token[index] ^ given[index]);
    return !difference;
}

static hr_status authorise(const hr_connection *self, hr_error *error) {
    const hr_hello *hello = &self->hello;
    if (self->transport->is_local && !hr_transport_is_owners(self->transport))
        return HR_FAIL(error, HR_ERROR_DENIED, "the socket is for its owner only");
    if (!self->transport->is_local && *self->daemon->token && !is_token(self->daemon, hello->token))
        return HR_FAIL(error, HR_ERROR_DENIED, "%s",
                       *hello->token ? "the token is wrong"
                                     : "it needs a token; set HEADRACE_TOKEN");
    if (hello->dataset[HR_NAME_BYTES - 1] || hello->name[HR_NAME_BYTES - 1])
        return hr_malformed(error, "a name has no end");
    return HR_OK;
}

static hr_status converse(hr_connection *self, hr_error *error) {
    hr_frame frame;
    hr_status status = hr_frame_receive(self->transport, &frame, error);
    if (status)
        return status;
    if (frame.type != HR_FRAME_HELLO && frame.type != HR_FRAME_STATUS)
        return hr_malformed(error, "a connection starts with a greeting");
    status = hr_transport_receive(self->transport, &self->hello, sizeof self->hello, error);
    if (!status)
        status = authorise(self, error);
    explicit_bzero(self->hello.token, sizeof self->hello.token);
    if (status)
        return status;
    return frame.type == HR_FRAME_HELLO ? hr_serve_job(self, error)
                                        : hr_send_report(self->daemon, self->transport, error);
}

double hr_grace(const hr_connection *connection, hr_status status, double seconds) {
    return connection->maps && status != HR_ERROR_CONNECTION ? INFINITY : seconds;
}

/* To close first could destroy what the other end has not yet read. */
static void linger(hr_transport *transport, double seconds) {
    hr_transport_limit(transport, seconds, INFINITY);
    for (char rest[256]; !hr_transport_receive(transport, rest, sizeof rest, NULL);)
        continue;
}

void hr_refuse(hr_connection *connection, const hr_error *error) {
    uint64_t reason = error->status == HR_ERROR_DENIED       ? HR_REFUSAL_DENIED
                      : error->status == HR_ERROR_ARGUMENT   ? HR_REFUSAL_ARGUMENT
                      : error->status == HR_ERROR_CONNECTION ? HR_REFUSAL_MALFORMED
                                                             : HR_REFUSAL_FOR_NOW;
    pthread_mutex_lock(&connection->daemon->lock);
    if (hr_may_complain(connection->daemon))
        hr_log("refused a job: %s", error->message);
    pthread_mutex_unlock(&connection->daemon->lock);
    double seconds = hr_grace(connection, error->status, SECONDS_TO_LINGER);
    hr_transport_limit(connection->transport, seconds, INFINITY);
    (void)hr_frame_send(connection->transport, HR_FRAME_REFUSAL, &reason, sizeof reason,
                        error->message, strlen(error->message), NULL);
    linger(connection->transport, seconds);
}

static void end(hr_connection *self) {
    hr_daemon *daemon = self->daemon;
    pthread_mutex_lock(&daemon->lock);
    hr_list_remove(&self->link);
    pthread_mutex_unlock(&daemon->lock);
    self->transport->destroy(self->transport);
    pthread_cond_destroy(&self->wake);
    free(self);
    pthread_mutex_lock(&daemon->lock);
    daemon->readers--;
    pthread_cond_broadcast(&daemon->changed);
    pthread_mutex_unlock(&daemon->lock);
}

static void *run_reader(void *argument) {
    hr_connection *self = argument;
    hr_error error;
    hr_thread_be_patient();
    hr_transport_limit(self->transport, SECONDS_TO_GREET, INFINITY);
    hr_status status = converse(self, &error);
    if (!status)
        linger(self->transport, SECONDS_TO_LINGER);
    else if (status != HR_ERROR_SYSTEM)
        hr_refuse(self, &error);
    end(self);
    return NULL;
}

/* The oldest gives way, so that idle connections cannot keep a job out. */
static void limit_strangers(hr_daemon *daemon) {
    size_t strangers = 0;
    for (hr_link *link = daemon->connections.previous; link != &daemon->connections;
         link = link->previous) {
        hr_connection *other = HR_OWNER(link, hr_connection, link);
        if (!other->dataset && ++strangers >= MOST_STRANGERS)
            other->transport->close(other->transport);
    }
}

void hr_admit(hr_daemon *daemon, hr_transport *transport) {
    hr_connection *self = calloc(1, sizeof *self);
    if (!self || !hr_condition_init(&self->wake)) {
        free(self);
        transport->destroy(transport);
        return;
    }
    self->daemon = daemon;
    self->transport = transport;
    hr_list_init(&self->outbox);
    hr_list_init(&self->lent);
    pthread_mutex_lock(&daemon->lock);
    limit_strangers(daemon);
    hr_list_append(&daemon->connections, &self->link);
    daemon->readers++;
    pthread_mutex_unlock(&daemon->lock);
    pthread_t reader;
    if (hr_thread_start(&reader, "headrace-reader", run_reader, self, NULL))
        end(self);
    else
        pthread_detach(reader);
}

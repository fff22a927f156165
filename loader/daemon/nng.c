/* Every call of nng.
 *
 * In release 1.5, an operation that starts on a closed stream never ends, and one on TLS may not
 * heed a timeout. So none starts once `closed` is set, and one that is overdue is ended by closing.
 * Each operation ends exactly once, in `finish`, and its caller waits for that. */
#include <errno.h>
#include <math.h>
#include <nng/nng.h>
#include <nng/supplemental/tls/tls.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader/daemon/transport.h"
#include "workers/thread.h"

typedef struct operation {
    struct link *owner;
    nng_aio *aio;
    pthread_cond_t ended;
    bool has_condition, running;
} operation;

typedef struct link {
    hr_transport transport;
    nng_stream *inner;
    nng_stream_dialer *dialer; /* must outlive what it has dialled */
    pthread_mutex_t lock;
    bool closed;
    atomic_bool has_moved;   /* a byte, so any handshake has succeeded */
    operation operations[2]; /* to receive and to send */
} link_transport;

struct hr_listener {
    nng_stream_listener *inner;
    nng_aio *aio;
    bool is_local;
};

static hr_status claim_nng(hr_error *error) {
    static _Atomic pid_t user;
    pid_t first = 0;
    if (atomic_compare_exchange_strong(&user, &first, getpid()) || first == getpid())
        return HR_OK;
    return HR_FAIL(error, HR_ERROR_CONNECTION,
                   "this process was forked from one that used TLS; start it by spawning");
}

static void finish(void *argument) {
    operation *self = argument;
    pthread_mutex_lock(&self->owner->lock);
    self->running = false;
    pthread_cond_signal(&self->ended);
    pthread_mutex_unlock(&self->owner->lock);
}

static void close_with_lock(link_transport *self) {
    if (!self->closed && self->inner)
        nng_stream_close(self->inner);
    self->closed = true;
}

static void shut(hr_transport *transport) {
    link_transport *self = (link_transport *)transport;
    pthread_mutex_lock(&self->lock);
    close_with_lock(self);
    pthread_mutex_unlock(&self->lock);
}

static hr_status move(hr_transport *transport, bool sending, void *data, size_t *size,
                      hr_error *error) {
    link_transport *self = (link_transport *)transport;
    operation *own = &self->operations[sending];
    bool overdue = false;
    pthread_mutex_lock(&self->lock);
    int code = self->closed ? NNG_ECLOSED : nng_aio_set_iov(own->aio, 1, &(nng_iov){data, *size});
    own->running = !code;
    if (!code)
        (sending ? nng_stream_send : nng_stream_recv)(self->inner, own->aio);
    while (own->running) {
        overdue |= hr_now() >= hr_transport_due(transport);
        if (overdue)
            close_with_lock(self);
        hr_condition_wait(&own->ended, &self->lock,
                          overdue ? INFINITY : hr_transport_due(transport));
    }
    pthread_mutex_unlock(&self->lock);
    if (overdue)
        return HR_AGAIN;
    code = code ? code : nng_aio_result(own->aio);
    *size = nng_aio_count(own->aio);
    if ((code == NNG_EPEERAUTH || code == NNG_ECRYPTO) && self->dialer && !self->has_moved)
        return HR_FAIL(error, HR_ERROR_DENIED,
                       "its certificate is not trusted, has expired or is for another host name, "
                       "or it does not use TLS");
    if (code || !*size)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "%s", nng_strerror(code ? code : NNG_ECONNSHUT));
    self->has_moved = true;
    return HR_OK;
}

static void destroy(hr_transport *transport) {
    link_transport *self = (link_transport *)transport;
    shut(transport);
    for (operation *own = self->operations; own < self->operations + 2; own++) {
        nng_aio_free(own->aio); /* waits for `finish` to return */
        if (own->has_condition)
            pthread_cond_destroy(&own->ended);
    }
    nng_stream_free(self->inner);
    nng_stream_dialer_free(self->dialer);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* Takes over both, even on failure. */
static hr_status wrap(hr_transport **transport, nng_stream *inner, nng_stream_dialer *dialer,
                      bool is_local, hr_error *error) {
    link_transport *self = calloc(1, sizeof *self);
    if (!self || pthread_mutex_init(&self->lock, NULL)) {
        free(self);
        nng_stream_free(inner);
        nng_stream_dialer_free(dialer);
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a connection");
    }
    self->transport = (hr_transport){.move = move, .close = shut, .destroy = destroy};
    self->inner = inner;
    self->dialer = dialer;
    uint64_t user = 0;
    int code = is_local ? nng_stream_get_uint64(inner, NNG_OPT_IPC_PEER_UID, &user)
                        : nng_stream_set_bool(inner, NNG_OPT_TCP_NODELAY, true);
    self->transport.is_local = is_local;
    self->transport.peer_user = (uid_t)user;
    for (operation *own = self->operations; !code && own < self->operations + 2; own++) {
        own->owner = self;
        own->has_condition = hr_condition_init(&own->ended);
        code = own->has_condition ? nng_aio_alloc(&own->aio, finish, own) : NNG_ENOMEM;
    }
    if (!code) {
        *transport = &self->transport;
        return HR_OK;
    }
    destroy(&self->transport);
    return HR_FAIL(error, HR_ERROR_SYSTEM, "%s", nng_strerror(code));
}

static const char *system_authorities(void) {
    static const char *const files[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt"};
    return files[access(files[0], R_OK) && !access(files[1], R_OK)];
}

static hr_status configure_dialer(nng_stream_dialer *dialer, const hr_address *address,
                                  const char *authority, hr_error *error) {
    nng_tls_config *tls = NULL;
    int code = nng_tls_config_alloc(&tls, NNG_TLS_MODE_CLIENT);
    if (code)
        return HR_FAIL(error, HR_ERROR_CONNECTION, "nng has no TLS: %s", nng_strerror(code));
    bool failed = (code = nng_tls_config_ca_file(tls, authority)) ||
                  (code = nng_tls_config_server_name(tls, address->place)) ||
                  (code = nng_tls_config_auth_mode(tls, NNG_TLS_AUTH_MODE_REQUIRED)) ||
                  (code = nng_stream_dialer_set_ptr(dialer, NNG_OPT_TLS_CONFIG, tls));
    nng_tls_config_free(tls);
    if (failed)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "cannot read PEM certificates from %s: %s",
                       authority, nng_strerror(code));
    return HR_OK;
}

hr_status hr_dial_tls(hr_transport **transport, const hr_address *address, const char *authority,
                      hr_error *error) {
    hr_status status = claim_nng(error);
    if (status)
        return status;
    nng_stream_dialer *dialer = NULL;
    nng_stream *inner = NULL;
    nng_aio *aio = NULL;
    int code = nng_stream_dialer_alloc(&dialer, address->url);
    if (!code)
        status =
            configure_dialer(dialer, address, *authority ? authority : system_authorities(), error);
    if (!code && !status && !(code = nng_aio_alloc(&aio, NULL, NULL))) {
        nng_aio_set_timeout(aio, 1000 * HR_DIAL_SECONDS);
        nng_stream_dialer_dial(dialer, aio);
        nng_aio_wait(aio);
        code = nng_aio_result(aio);
        inner = nng_aio_get_output(aio, 0);
        nng_aio_free(aio);
    }
    if (!code && !status)
        return wrap(transport, inner, dialer, false, error);
    nng_stream_dialer_free(dialer);
    return status ? status : (hr_status)HR_FAIL(error, HR_ERROR_SYSTEM, "%s", nng_strerror(code));
}

static hr_status configure_listener(nng_stream_listener *listener, const char *certificates,
                                    const char *key, hr_error *error) {
    nng_tls_config *tls = NULL;
    int code = nng_tls_config_alloc(&tls, NNG_TLS_MODE_SERVER);
    if (!code && !(code = nng_tls_config_own_cert(tls, certificates, key, NULL)))
        code = nng_stream_listener_set_ptr(listener, NNG_OPT_TLS_CONFIG, tls);
    if (tls)
        nng_tls_config_free(tls);
    if (code)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "the TLS certificate and key should be PEM, without a password: %s",
                       nng_strerror(code));
    return HR_OK;
}

hr_status hr_listen(hr_listener **listener, hr_address *address, const char *certificates,
                    const char *key, hr_error *error) {
    *listener = NULL;
    bool is_local = address->scheme == HR_SCHEME_IPC;
    struct stat found;
    /* nng would delete it, as a socket that nobody listens on. */
    if (is_local && !lstat(address->place, &found) && !S_ISSOCK(found.st_mode))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s exists and is no socket", address->place);
    hr_status status = claim_nng(error);
    if (status)
        return status;
    hr_listener *self = calloc(1, sizeof *self);
    int code = self ? nng_stream_listener_alloc(&self->inner, address->url) : NNG_ENOMEM;
    if (!code && is_local)
        code = nng_stream_listener_set_int(self->inner, NNG_OPT_IPC_PERMISSIONS, S_IRUSR | S_IWUSR);
    if (!code && address->scheme == HR_SCHEME_TLS)
        status = configure_listener(self->inner, certificates, key, error);
    int port = 0;
    if (code || status || (code = nng_aio_alloc(&self->aio, NULL, NULL)) ||
        (code = nng_stream_listener_listen(self->inner)) ||
        (!is_local &&
         (code = nng_stream_listener_get_int(self->inner, NNG_OPT_TCP_BOUND_PORT, &port)))) {
        hr_listener_free(self);
        if (status)
            return status;
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot listen on %s: %s", address->url,
                       code == NNG_ENOENT ? "its folder does not exist" : nng_strerror(code));
    }
    if (!is_local)
        hr_address_set_port(address, (unsigned)port);
    self->is_local = is_local;
    *listener = self;
    return HR_OK;
}

hr_status hr_listener_accept(hr_listener *listener, hr_transport **transport, hr_error *error) {
    nng_stream_listener_accept(listener->inner, listener->aio);
    nng_aio_wait(listener->aio);
    int code = nng_aio_result(listener->aio);
    if (code == NNG_ECLOSED)
        return HR_END;
    if (code)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "%s", nng_strerror(code));
    return wrap(transport, nng_aio_get_output(listener->aio, 0), NULL, listener->is_local, error);
}

void hr_listener_close(hr_listener *listener) {
    nng_stream_listener_close(listener->inner);
}

void hr_listener_free(hr_listener *listener) {
    if (!listener)
        return;
    nng_aio_free(listener->aio);
    nng_stream_listener_free(listener->inner);
    free(listener);
}

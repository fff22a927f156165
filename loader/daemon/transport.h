/* A transport carries one connection's bytes. One thread may send while another receives, and any
 * thread may close. HR_ERROR_SYSTEM means that a connection is lost or cannot be made, and so is
 * worth another try. After any error a transport is closed.
 *
 * It uses nng's streams and not its messages, which are held whole and so copied twice more. A job
 * dials ipc:// and tcp:// with a plain socket: nng aborts in a forked child, and starts threads for
 * each core. */
#ifndef HR_LOADER_DAEMON_TRANSPORT_H
#define HR_LOADER_DAEMON_TRANSPORT_H

#include <stdatomic.h>
#include <sys/types.h>

#include "loader/daemon/address.h"

#define HR_DIAL_SECONDS 3

/* A kind of transport embeds this as its first member. */
typedef struct hr_transport {
    /* Moves at least one byte, unless it fails or hr_transport_due passes. */
    hr_status (*move)(struct hr_transport *self, bool sending, void *data, size_t *size,
                      hr_error *error);
    void (*close)(struct hr_transport *self);
    void (*destroy)(struct hr_transport *self);
    _Atomic double deadline, patience; /* the latter for a byte to move, either way */
    _Atomic double moved_at;
    bool is_local;
    uid_t peer_user; /* if it is local */
    pid_t peer;      /* if it is local, and was dialled; 0 in another namespace */
} hr_transport;

/* ---- transport.c ---- */

/* From now on; either may be INFINITY. */
void hr_transport_limit(hr_transport *transport, double seconds, double patience);
double hr_transport_due(hr_transport *transport);
hr_status hr_transport_send(hr_transport *transport, const void *data, size_t size,
                            hr_error *error);
hr_status hr_transport_receive(hr_transport *transport, void *data, size_t size, hr_error *error);
/* Whether the other end of a local transport is this process's user, or root. */
bool hr_transport_is_owners(const hr_transport *transport);

/* ---- socket.c ---- */

/* `authority` is a file of certificates, or empty for the system's. */
hr_status hr_dial(hr_transport **transport, const hr_address *address, const char *authority,
                  hr_error *error);

/* ---- nng.c ---- */

typedef struct hr_listener hr_listener;

hr_status hr_dial_tls(hr_transport **transport, const hr_address *address, const char *authority,
                      hr_error *error);
/* The certificates and the key are PEM texts. A port of 0 is replaced by the real one. */
hr_status hr_listen(hr_listener **listener, hr_address *address, const char *certificates,
                    const char *key, hr_error *error);
/* HR_END once it is closed. */
hr_status hr_listener_accept(hr_listener *listener, hr_transport **transport, hr_error *error);
void hr_listener_close(hr_listener *listener);
void hr_listener_free(hr_listener *listener);

#endif

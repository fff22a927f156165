/* A job's transport on a plain socket. */
#include <errno.h>
#include <math.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "loader/daemon/transport.h"
#include "workers/thread.h"

typedef struct socket_transport {
    hr_transport transport;
    int descriptor;
} socket_transport;

/* False, with errno set, if the time passes or poll fails. */
static bool await(int descriptor, bool sending, double due) {
    struct pollfd wanted = {descriptor, sending ? POLLOUT : POLLIN, 0};
    for (;;) {
        double left = due - hr_now();
        int count = poll(&wanted, 1, (int)ceil(1e3 * fmin(fmax(left, 0), 60)));
        if (count > 0 || (count < 0 && errno != EINTR))
            return count > 0;
        errno = ETIMEDOUT;
        if (left <= 0)
            return false;
    }
}

static hr_status move(hr_transport *transport, bool sending, void *data, size_t *size,
                      hr_error *error) {
    int descriptor = ((socket_transport *)transport)->descriptor;
    ssize_t moved = 0;
    while ((moved = sending ? send(descriptor, data, *size, MSG_NOSIGNAL)
                            : recv(descriptor, data, *size, 0)) < 0)
        if ((errno != EAGAIN && errno != EINTR) ||
            !await(descriptor, sending, hr_transport_due(transport)))
            return errno == ETIMEDOUT ? HR_AGAIN : (hr_status)HR_FAIL(error, HR_ERROR_SYSTEM, "%m");
    *size = (size_t)moved;
    if (!moved)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "it has closed the connection");
    return HR_OK;
}

/* Unlike closing, this reaches the daemon even if a forked child holds a copy. It fails only if the
 * connection has ended. */
static void shut(hr_transport *transport) {
    (void)shutdown(((socket_transport *)transport)->descriptor, SHUT_RDWR);
}

static void destroy(hr_transport *transport) {
    shut(transport);
    close(((socket_transport *)transport)->descriptor);
    free(transport);
}

/* A descriptor, or -1 with errno set. */
static int connect_to(const void *place, socklen_t size) {
    int family = ((const struct sockaddr *)place)->sa_family;
    int descriptor = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor < 0)
        return -1;
    int code = connect(descriptor, (const struct sockaddr *)place, size) ? errno : 0;
    if (code == EINPROGRESS &&
        (!await(descriptor, true, hr_now() + HR_DIAL_SECONDS) ||
         getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code})))
        code = errno;
    if (!code && family != AF_UNIX &&
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)))
        code = errno;
    if (code)
        close(descriptor);
    errno = code;
    return code ? -1 : descriptor;
}

static hr_status dial_locally(socket_transport *self, const hr_address *address, hr_error *error) {
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    memcpy(place.sun_path, address->place, sizeof place.sun_path - 1);
    struct ucred peer = {0};
    self->descriptor = connect_to(&place, sizeof place);
    if (self->descriptor < 0 && errno == EACCES)
        return HR_FAIL(error, HR_ERROR_DENIED, "the socket is for its owner only");
    if (self->descriptor < 0 ||
        getsockopt(self->descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "%m");
    self->transport.is_local = true;
    self->transport.peer = peer.pid;
    self->transport.peer_user = peer.uid;
    if (geteuid() && !hr_transport_is_owners(&self->transport))
        return HR_FAIL(error, HR_ERROR_DENIED, "it is run by another user, %u", peer.uid);
    return HR_OK;
}

static hr_status dial_host(socket_transport *self, const hr_address *address, hr_error *error) {
    struct addrinfo *list = NULL;
    hr_status status = hr_address_resolve(address, &list, error);
    if (status)
        return status;
    for (const struct addrinfo *next = list; next && self->descriptor < 0; next = next->ai_next)
        self->descriptor = connect_to(next->ai_addr, next->ai_addrlen);
    if (self->descriptor < 0)
        status = HR_FAIL(error, HR_ERROR_SYSTEM, "%m");
    freeaddrinfo(list);
    return status;
}

hr_status hr_dial(hr_transport **transport, const hr_address *address, const char *authority,
                  hr_error *error) {
    *transport = NULL;
    if (address->scheme == HR_SCHEME_TLS)
        return hr_dial_tls(transport, address, authority, error);
    socket_transport *self = malloc(sizeof *self);
    if (!self)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a connection");
    *self = (socket_transport){{.move = move, .close = shut, .destroy = destroy}, -1};
    hr_status status =
        (address->scheme == HR_SCHEME_IPC ? dial_locally : dial_host)(self, address, error);
    if (!status) {
        *transport = &self->transport;
        return HR_OK;
    }
    if (self->descriptor >= 0)
        close(self->descriptor);
    free(self);
    return status;
}

#include "loader/daemon/transport.h"

#include <math.h>
#include <unistd.h>

#include "workers/thread.h"

#define MOST_AT_ONCE ((size_t)1 << 30) /* nng counts in an int */

void hr_transport_limit(hr_transport *transport, double seconds, double patience) {
    transport->moved_at = hr_now();
    transport->deadline = transport->moved_at + seconds;
    transport->patience = patience;
}

double hr_transport_due(hr_transport *transport) {
    return fmin(transport->deadline, transport->moved_at + transport->patience);
}

static hr_status move_all(hr_transport *transport, bool sending, char *data, size_t size,
                          hr_error *error) {
    transport->moved_at = hr_now();
    for (size_t moved = 0; size; data += moved, size -= moved) {
        moved = size < MOST_AT_ONCE ? size : MOST_AT_ONCE;
        hr_status status = hr_now() < transport->deadline
                               ? transport->move(transport, sending, data, &moved, error)
                               : HR_AGAIN;
        if (status == HR_AGAIN)
            status = HR_FAIL(error, HR_ERROR_SYSTEM, "it does not answer");
        if (status) {
            transport->close(transport);
            return status;
        }
        transport->moved_at = hr_now();
    }
    return HR_OK;
}

hr_status hr_transport_send(hr_transport *transport, const void *data, size_t size,
                            hr_error *error) {
    return move_all(transport, true, (void *)data, size, error);
}

hr_status hr_transport_receive(hr_transport *transport, void *data, size_t size, hr_error *error) {
    return move_all(transport, false, data, size, error);
}

bool hr_transport_is_owners(const hr_transport *transport) {
    return transport->peer_user == geteuid() || !transport->peer_user;
}

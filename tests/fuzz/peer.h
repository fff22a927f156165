/* A transport whose other end says the fuzzer's input, and then hangs up. */
#ifndef HR_TESTS_FUZZ_PEER_H
#define HR_TESTS_FUZZ_PEER_H

#include <math.h>
#include <semaphore.h>

#include "loader/daemon/transport.h"
#include "tests/fuzz/target.h"

typedef struct peer {
    hr_transport transport;
    const uint8_t *data;
    size_t left;
    atomic_bool closed;
    sem_t gone;
} peer;

static inline hr_status peer_move(hr_transport *transport, bool sending, void *data, size_t *size,
                                  hr_error *error) {
    peer *self = (peer *)transport;
    if (self->closed || (!sending && !self->left))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "it has closed the connection");
    if (sending)
        return HR_OK;
    *size = *size < self->left ? *size : self->left;
    memcpy(data, self->data, *size);
    self->data += *size;
    self->left -= *size;
    return HR_OK;
}

static inline void peer_close(hr_transport *transport) {
    ((peer *)transport)->closed = true;
}

static inline void peer_destroy(hr_transport *transport) {
    insist(!sem_post(&((peer *)transport)->gone));
}

static inline void peer_init(peer *self, const uint8_t *data, size_t size) {
    *self = (peer){.transport = {.move = peer_move, .close = peer_close, .destroy = peer_destroy},
                   .data = data,
                   .left = size};
    insist(!sem_init(&self->gone, 0, 0));
    hr_transport_limit(&self->transport, INFINITY, INFINITY);
}

#endif

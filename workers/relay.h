/* A relay stands in for a worker on another machine: it holds that worker's port, and a stream of
 * bytes to it. Both ends are the same build, and trust each other.
 *
 * For each assignment the relay sends one REQUEST, a record of the tuple (collates, seed,
 * fixed_seed, probes, seconds, tasks), where a task is (key, name, seed, fixed_seed, fetched). The
 * worker answers each task as it ends, so that the loader can collect it while a later one is
 * slow. After `seconds` it starts no further sample, since the loader is about to take them back.
 * Its last message is DONE. Results are read straight into the arena. */
#ifndef HR_WORKERS_RELAY_H
#define HR_WORKERS_RELAY_H

#include "workers/port.h"

typedef enum hr_relay_kind {
    HR_RELAY_REQUEST,
    HR_RELAY_VALUE, /* this and the next two end a task */
    HR_RELAY_ERROR,
    HR_RELAY_KEPT,
    HR_RELAY_BATCH, /* without it, a collation is left to a local worker */
    HR_RELAY_IMAGE, /* a text for the port's `images` */
    HR_RELAY_DONE
} hr_relay_kind;

typedef struct hr_relay_head {
    uint64_t kind;
    uint64_t size; /* of what follows; for DONE, the worker's CPU time in nanoseconds */
} hr_relay_head;

/* Relays assignments until the loader is gone (HR_END), the stream ends or is garbled
 * (HR_ERROR_CONNECTION), or the port fails. The worker is idle if the port has no `sheet`. */
hr_status hr_relay(hr_port *port, int stream, hr_error *error);

#endif

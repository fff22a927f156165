/* The inside of a client.
 *
 * The job's state is here and not in the daemon: `delivered` is what the trainer has had, and
 * `received` is that and the queue. A new connection starts from `received`, so nothing is lost or
 * repeated whatever became of the last.
 *
 * The receiver thread alone uses the transport and `received`. The lock guards the rest, and is
 * never held while a transport is used, except to close it. When the trainer abandons an epoch or
 * restores a state, it empties the queue and counts a new `generation`; what was received for an
 * earlier one is dropped.
 *
 * The daemon reuses a batch's memory once the job hangs up. So while the receiver reads the arena,
 * the trainer leaves the transport open, and the receiver ends it afterwards. */
#ifndef HR_LOADER_DAEMON_CLIENT_STATE_H
#define HR_LOADER_DAEMON_CLIENT_STATE_H

#include "loader/daemon/client/client.h"
#include "loader/daemon/wire.h"
#include "loader/runtime.h"

#define HR_CLIENT_DEPTH 4 /* batches that are asked for or queued */

typedef struct hr_progress {
    uint64_t epoch, mark, checksum, items;
    uint64_t *had; /* a set of `items`; NULL before the epoch has begun */
    bool known;    /* a daemon has said how many are left */
    uint64_t left;
} hr_progress;

/* A batch; or without items, the start of an epoch. */
typedef struct hr_arrival {
    hr_link link;
    hr_begun begun;
    hr_batch *batch; /* NULL if all its samples are skipped */
    uint64_t mark;
    size_t count;
    uint64_t items[];
} hr_arrival;

/* How to reach a daemon, and what to say to it. */
typedef struct hr_contact {
    hr_address address;
    hr_hello hello;
    char authority[4096];
} hr_contact;

struct hr_client {
    pthread_mutex_t lock;
    pthread_cond_t for_trainer, for_receiver;
    pid_t process;
    pthread_t receiver;
    hr_contact contact;
    double timeout;
    hr_buffer_pool *buffers;

    hr_transport *transport; /* NULL for none */
    bool reads_arena;
    bool welcomed; /* ever; `welcome` is the first */
    hr_welcome welcome;
    bool connected, has_requested; /* an epoch, on this connection */
    hr_error news;                 /* why the last connection ended, or else the last pulse */
    hr_error failure;              /* a refusal; the receiver rests until the trainer has had it */
    double heard_at;
    uint64_t refused_epoch; /* is not asked for ahead again, so that the one before it can end */

    hr_progress delivered, received;
    uint64_t generation, received_generation;
    bool iterating, over; /* the trainer has begun `delivered`, and has seen its end */
    hr_link queue;
    size_t queued; /* batches */
    uint64_t samples;
    double waited, asked_at; /* the latter is 0 unless the trainer is waiting */
    bool closing;
};

/* ---- contact.c ---- */

hr_status hr_contact_init(hr_contact *contact, const char *url, const hr_client_settings *settings,
                          hr_error *error);
/* Sends the greeting, and receives the head of its answer, which must be of that type. */
hr_status hr_greet(hr_transport *transport, const hr_hello *hello, hr_frame_type greeting,
                   hr_frame_type answer, hr_frame *frame, hr_error *error);
/* The rest of a pulse or a refusal, as `text`. Returns what a refusal means. */
hr_status hr_receive_text(hr_transport *transport, const hr_frame *frame, hr_error *text);
/* The error as the user gets it. */
hr_status hr_contact_explain(const hr_contact *contact, const hr_error *cause, hr_error *error);

/* ---- progress.c ---- */

/* Both are false if memory is short. */
bool hr_progress_begin(hr_progress *progress, const hr_begun *begun);
bool hr_progress_copy(hr_progress *to, const hr_progress *from);
/* False, with nothing changed, if it has an item that is not due. */
bool hr_progress_note(hr_progress *progress, const hr_arrival *arrival);
void hr_progress_go_on(hr_progress *progress);
size_t hr_progress_save(const hr_client *client, void *state, size_t capacity);
hr_status hr_progress_load(const hr_client *client, const void *state, size_t size,
                           hr_progress *progress, hr_error *error);

/* ---- unpack.c ---- */

typedef struct hr_unpacker {
    hr_tail tail;
    hr_transport *transport;
    hr_collation collation;
    hr_buffer_pool *buffers;
    hr_mapping arena;
    uint64_t arena_size;
    hr_scratch body;
    uint64_t tail_left;
    hr_error tail_error;
} hr_unpacker;

/* Maps the daemon's arena if it can. hr_unpacker_free is needed even if this fails. */
hr_status hr_unpacker_init(hr_unpacker *self, hr_transport *transport, const hr_welcome *welcome,
                           hr_buffer_pool *buffers, hr_error *error);
void hr_unpacker_free(hr_unpacker *self);
/* Receives the rest of a batch's frame, and collates it. */
hr_status hr_unpack(hr_unpacker *self, uint64_t size, hr_arrival **arrival, hr_error *error);
void hr_arrival_free(hr_arrival *arrival);

/* ---- receiver.c ---- */

void *hr_receive(void *argument);

#endif

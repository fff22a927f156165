/* The inside of a daemon.
 *
 * Each listener has a thread that accepts, and each dataset one that harvests its loader. Each
 * connection has a reader and, once it is a job's, a writer; the reader outlives the writer, and
 * frees the connection. One lock guards everything here that changes. It is taken before a
 * loader's, and is never held while a transport is used, except to close it. Whoever changes
 * something that concerns a dataset calls hr_supply before unlocking.
 *
 * An outgoing batch pins its samples from when it is formed until it is sent or, if the job reads
 * them in the arena, until the job says that it has finished or hangs up. So the daemon never hangs
 * up on a local job that behaves, unless it is stopping, and from then on frees nothing in an
 * arena. */
#ifndef HR_LOADER_DAEMON_STATE_H
#define HR_LOADER_DAEMON_STATE_H

#include "loader/daemon/daemon.h"
#include "loader/daemon/wire.h"
#include "loader/factory.h"
#include "sched/fair.h"
#include "sched/share.h"
#include "workers/collate.h"
#include "workers/thread.h"

/* A list of keys: a dataset's own, or those of one epoch. */
typedef struct hr_round {
    uint64_t epoch;
    size_t references;
    bool is_asked_for;
    bool known; /* it has its keys, or its problem */
    hr_error problem;
    hr_key_list keys;
    uint64_t checksum;
    hr_link link;
} hr_round;

typedef struct hr_good {
    hr_version version;
    hr_round *round;
    unsigned replacements; /* that have been tried */
    int64_t key;
    hr_product product;
    bool has_failed, was_taken;
    bool is_kept; /* its product is not its own */
} hr_good;

typedef struct hr_kept {
    hr_keytable places; /* in `products`, plus one */
    hr_product *products;
    size_t count, capacity;
    uint64_t bytes; /* taken off the share's budget */
} hr_kept;

typedef struct hr_dataset {
    hr_daemon *daemon;
    char name[HR_NAME_BYTES], alias[HR_NAME_BYTES];
    char *description;
    hr_served_dataset served;
    hr_factory factory;
    hr_welcome welcome; /* the parts that are the same for all jobs */
    hr_share share;
    hr_kept kept;
    hr_round *own_round;
    hr_link rounds;   /* those that are drawn */
    hr_link orphans;  /* outgoing batches whose job has left while they were being collated */
    hr_good *blank;   /* for hr_share_plan */
    size_t collating; /* outgoing batches */
    size_t allowed;   /* as its loader has been told */
    uint64_t made, failed;
    pthread_t harvester;
    bool has_harvester;
} hr_dataset;

typedef struct hr_job_epoch {
    hr_shard_cursor cursor;
    hr_round *round;
    bool announced;
    uint64_t checksum, failures;
} hr_job_epoch;

/* A batch for one job; or without samples, the start of an epoch. */
typedef struct hr_outgoing_batch {
    hr_link link;
    struct hr_connection *connection; /* NULL for an orphan */
    hr_begun begun;
    uint64_t number; /* among the connection's batches */
    bool ready;
    hr_form form;
    hr_product collated;
    const hr_product *whole; /* `collated`, or its one sample */
    hr_bytes problem;        /* within a sample, `collated` or `text` */
    hr_error text;
    size_t count, present;
    const hr_product **samples; /* those that are not skipped */
    hr_version *versions[];
} hr_outgoing_batch;

/* A job's totals at one time. */
typedef struct hr_reading {
    double time, waited, worth; /* the last is the seconds that its samples took to make */
    uint64_t samples, taken, reused;
} hr_reading;

typedef struct hr_connection {
    hr_daemon *daemon;
    hr_transport *transport;
    hr_link link;
    hr_hello hello;
    hr_dataset *dataset; /* NULL until it has joined one */
    hr_taker taker;
    bool maps, drawing, is_sending, ending;
    uint64_t granted, formed, sent, finished; /* batches */
    hr_link outbox, lent;
    pthread_cond_t wake; /* the writer's */
    uint64_t batch_size, epoch, last_requested;
    hr_reading now, newer, older;
} hr_connection;

typedef struct hr_gate {
    hr_daemon *daemon;
    hr_address address;
    hr_listener *listener;
    pthread_t acceptor;
    bool has_acceptor;
} hr_gate;

struct hr_daemon {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* a round is wanted or known, a connection has gone, or it fails */
    hr_daemon_settings settings; /* without its texts */
    char token[HR_TOKEN_BYTES];
    char *certificates, *key;
    hr_gate gates[HR_MAX_LISTENERS];
    size_t gate_count;
    hr_dataset *datasets[HR_MAX_PARTIES];
    hr_party parties[HR_MAX_PARTIES];
    size_t dataset_count, workers;
    double started, balanced_at, complained_at;
    hr_link connections; /* oldest first */
    size_t readers, jobs;
    bool released; /* `wait_for` jobs have been there at once */
    bool stopping;
    hr_error failure;
};

/* daemon.c */
/* For what could otherwise flood the log: a line a second at most. Needs the lock. */
bool hr_may_complain(hr_daemon *daemon);
void hr_daemon_fail(hr_daemon *daemon, const hr_error *error);

/* rounds.c; all need the lock */
hr_round *hr_round_create(hr_key_list keys);
/* Unlocks while it waits for the keys to be drawn. */
hr_status hr_round_for(hr_dataset *dataset, uint64_t epoch, hr_round **round, hr_error *error);
void hr_round_release(hr_round *round);
hr_key hr_round_key(const hr_round *round, uint64_t item);

/* supply.c; all but the first need the lock */
void *hr_harvest(void *argument);
void hr_supply(hr_dataset *dataset);
/* Frees the samples that the share has dropped. */
void hr_tidy(hr_dataset *dataset);

/* kept.c; all need the lock */
/* Gives it the product that is kept for its key, if there is one. */
bool hr_kept_find(const hr_dataset *dataset, hr_good *good);
void hr_kept_offer(hr_dataset *dataset, hr_good *good, uint64_t bytes);
/* The products go with the loader's arena. */
void hr_kept_free(hr_kept *kept);

/* outgoing.c; all need the lock */
/* Forms what batches it can, and tells whether there was any. */
bool hr_pack(hr_connection *job);
void hr_outgoing_batch_collated(hr_dataset *dataset, const hr_product *product);
/* One that is being collated becomes an orphan instead. */
void hr_outgoing_batch_free(hr_dataset *dataset, hr_outgoing_batch *batch);
void hr_job_epoch_free(hr_job_epoch *epoch);

/* admission.c */
/* Takes over the transport, and starts its reader. */
void hr_admit(hr_daemon *daemon, hr_transport *transport);
/* How long to wait for one whose connection ends with that status: `seconds`, or without end if it
 * behaves and may still be reading the arena. */
double hr_grace(const hr_connection *connection, hr_status status, double seconds);
/* Tells the other end why, and waits for it to hang up. */
void hr_refuse(hr_connection *connection, const hr_error *error);

/* job.c: serves one that has said hello, until its connection ends. An error
 * other than HR_ERROR_SYSTEM is yet to be told to the job. */
hr_status hr_serve_job(hr_connection *job, hr_error *error);

/* writer.c */
void *hr_write_to_job(void *argument);

/* report.c */
/* These three need the lock. */
/* What a job has done in the last five to ten seconds; `time` is their number. */
hr_reading hr_recent_progress(const hr_connection *job, double now);
void hr_note_progress(hr_connection *job, const hr_credit *credit);
void hr_explain_wait(const hr_connection *job, hr_error *text);
hr_status hr_send_report(hr_daemon *daemon, hr_transport *transport, hr_error *error);

static inline hr_good *hr_good_of(const hr_version *version) {
    return HR_OWNER(version, hr_good, version);
}

#endif

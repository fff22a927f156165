/* A job that is fed by a daemon: `headraced`, or `headrace serve`.
 *
 * A thread of the client receives batches ahead, and connects again whenever it must. One thread at
 * a time may call a client, and only in the process that made it.
 *
 *     hr_client_begin_epoch(client);
 *     while (!(status = hr_client_next(client, INFINITY, &batch, &error)))
 *         ...
 */
#ifndef HEADRACE_CLIENT_H
#define HEADRACE_CLIENT_H

#include "headrace/headrace.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_client hr_client;

/* Frozen; see the top of headrace.h. */
typedef struct hr_client_settings {
    const char *dataset; /* NULL for the daemon's first */
    const char *name;    /* in its status and its log; NULL for the host and the process */
    const char *token, *token_file; /* both NULL for HEADRACE_TOKEN */
    const char *ca_file; /* the certificates to trust; NULL for HEADRACE_CA_FILE, or the system's */
    size_t batch_size;   /* 0 for the daemon's */
    int drop_last;       /* 1 or 0; -1 for the daemon's */
    uint64_t rank, world_size;
    double timeout; /* seconds to wait for a daemon that is not there, at the start or later */
} hr_client_settings;

/* Rank 0 of 1, a timeout of 60, and all else as the daemon has it. */
HR_PUBLIC hr_client_settings hr_client_settings_default(void);

/* The settings' texts are copied. */
HR_PUBLIC hr_status hr_client_connect(hr_client **client, const char *url,
                                      const hr_client_settings *settings, hr_error *error);
/* Batches stay valid. */
HR_PUBLIC void hr_client_close(hr_client *client);

/* The batches in an epoch. */
HR_PUBLIC uint64_t hr_client_length(const hr_client *client);
/* Starts the next epoch and drops what is left of the last; or goes on from a restored state. */
HR_PUBLIC void hr_client_begin_epoch(hr_client *client);
/* As hr_loader_next. After HR_ERROR_CONNECTION nothing is lost, and another call waits again. */
HR_PUBLIC hr_status hr_client_next(hr_client *client, double timeout, hr_batch **batch,
                                   hr_error *error);

/* The size of the job's state: what it has had of its epoch. It is written only if it fits. */
HR_PUBLIC size_t hr_client_save(hr_client *client, void *state, size_t capacity);
HR_PUBLIC hr_status hr_client_restore(hr_client *client, const void *state, size_t size,
                                      hr_error *error);

#ifdef __cplusplus
}
#endif

#endif

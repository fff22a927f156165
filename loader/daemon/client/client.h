/* What the bindings need of a client beyond the public header. */
#ifndef HR_LOADER_DAEMON_CLIENT_CLIENT_H
#define HR_LOADER_DAEMON_CLIENT_CLIENT_H

#include "headrace/client.h"
#include "workers/collate.h"

/* hr_client_connect in two steps. The supplier, of memory for batches, may be NULL. */
hr_status hr_client_start(hr_client **client, const char *url, const hr_client_settings *settings,
                          hr_supplier *supplier, hr_error *error);
/* HR_AGAIN once `timeout` has passed, if the client's own has not. */
hr_status hr_client_await(hr_client *client, double timeout, hr_error *error);
uint64_t hr_client_batch_size(const hr_client *client);

/* hr_client_begin_epoch, for the epoch of that number, from 1 and below HR_MAX_EPOCH; or with 0
 * for the next. */
void hr_client_begin_epoch_at(hr_client *client, uint64_t epoch);

/* hr_client_next in two steps, so that a batch counts as delivered only once the user has it. Until
 * then it stays the client's. One with a bad sample is HR_OK. With HR_AGAIN, the error's message
 * says what is being waited for. */
hr_status hr_client_peek(hr_client *client, double timeout, hr_batch **batch, hr_error *error);
/* After HR_OK from that. The batch is then the caller's. */
hr_batch *hr_client_accept(hr_client *client);

/* The daemon's report, from one attempt. Of the settings, only the token and `ca_file` count. */
hr_status hr_ask_status(const char *url, const hr_client_settings *settings, hr_value *report,
                        hr_error *error);

#endif

/* A job: joining a dataset, its requests, and leaving. This is its reader's work. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "loader/daemon/state.h"

#define SILENCE_SECONDS 60 /* after which a remote job is let go; it connects again by itself */
#define SECONDS_TO_GIVE_WAY 2
#define MOST_EPOCHS 2

static hr_status find_dataset(const hr_connection *job, hr_dataset **found, hr_error *error) {
    const hr_daemon *daemon = job->daemon;
    hr_error names = {0};
    for (size_t index = 0; index < daemon->dataset_count; index++) {
        *found = daemon->datasets[index];
        if (!*job->hello.dataset || !strcmp((*found)->name, job->hello.dataset) ||
            !strcmp((*found)->alias, job->hello.dataset))
            return HR_OK;
        const hr_error before = names;
        hr_error_set(&names, HR_OK, "%s%s%s", before.message, index ? ", " : "", (*found)->name);
    }
    return HR_FAIL(error, HR_ERROR_ARGUMENT, "it has no dataset %s, only %s", job->hello.dataset,
                   names.message);
}

static hr_status agree_terms(const hr_connection *job, const hr_dataset *dataset, hr_shard *shard,
                             hr_welcome *welcome, hr_error *error) {
    const hr_hello *hello = &job->hello;
    const hr_served_dataset *served = &dataset->served;
    if (hello->rank >= hello->ranks || hello->ranks > HR_MAX_RANKS ||
        hello->batch_size > HR_MAX_BATCH_SIZE || hello->drop_last > HR_WISH_YES)
        return hr_malformed(error, "the rank or the batch size is out of range");
    *welcome = dataset->welcome;
    welcome->batch_size = hello->batch_size ? hello->batch_size : served->batch_size;
    welcome->drop_last = hello->drop_last ? hello->drop_last == HR_WISH_YES : served->drop_last;
    if (served->whole &&
        (welcome->batch_size != served->batch_size || welcome->drop_last != served->drop_last))
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "the batches of %s are made whole, by a batch sampler or a __getitems__, so "
                       "a job cannot choose batch_size or drop_last",
                       dataset->name);
    *shard = (hr_shard){hello->rank, hello->ranks, served->whole ? 1 : welcome->batch_size,
                        welcome->drop_last};
    welcome->batches = hr_shard_batches(*shard, served->keys.count);
    if (!job->transport->is_local)
        welcome->descriptor = welcome->device = welcome->inode = 0;
    return HR_OK;
}

/* Whether an earlier connection of this job is still there. A remote one may never end by itself.
 */
static bool has_predecessor(const hr_connection *job) {
    HR_LIST_EACH (link, &job->daemon->connections) {
        hr_connection *other = HR_OWNER(link, hr_connection, link);
        if (!other->dataset || other->hello.job != job->hello.job)
            continue;
        if (!other->transport->is_local)
            other->transport->close(other->transport);
        return true;
    }
    return false;
}

static hr_status join(hr_connection *job, hr_dataset *dataset, hr_shard shard, hr_error *error) {
    hr_daemon *daemon = job->daemon;
    for (double deadline = hr_now() + SECONDS_TO_GIVE_WAY;
         has_predecessor(job) && hr_now() < deadline;)
        hr_condition_wait(&daemon->changed, &daemon->lock, deadline);
    if (daemon->jobs >= daemon->settings.max_jobs)
        return HR_FAIL(error, HR_ERROR_LIMIT, "it has its limit of %zu jobs", daemon->jobs);
    if (!hr_share_join(&dataset->share, &job->taker, shard))
        return HR_FAIL(error, HR_ERROR_MEMORY, "it has no memory for another job");
    job->dataset = dataset;
    daemon->jobs++;
    hr_log("%s has joined %s", job->hello.name, dataset->name);
    if (!daemon->released && daemon->jobs >= daemon->settings.wait_for) {
        daemon->released = true;
        for (size_t index = 0; index < daemon->dataset_count; index++)
            hr_supply(daemon->datasets[index]);
    }
    return HR_OK;
}

static void leave(hr_connection *job) {
    hr_dataset *dataset = job->dataset;
    hr_link *lists[] = {&job->outbox, &job->lent};
    for (size_t list = 0; list < 2; list++)
        while (!hr_list_empty(lists[list]))
            hr_outgoing_batch_free(dataset, HR_OWNER(lists[list]->next, hr_outgoing_batch, link));
    hr_share_leave(&dataset->share, &job->taker);
    for (hr_shard_cursor *cursor = NULL; (cursor = hr_first_cursor(&job->taker));)
        hr_job_epoch_free(HR_OWNER(cursor, hr_job_epoch, cursor));
    job->dataset = NULL;
    job->daemon->jobs--;
    hr_log("%s has left %s", job->hello.name, dataset->name);
    hr_supply(dataset);
    pthread_cond_broadcast(&job->daemon->changed);
}

static hr_status take_credit(hr_connection *job, hr_error *error) {
    hr_credit credit;
    hr_status status = hr_transport_receive(job->transport, &credit, sizeof credit, error);
    if (status)
        return status;
    pthread_mutex_lock(&job->daemon->lock);
    if (credit.finished < job->finished || credit.finished > job->sent ||
        credit.granted < job->granted || credit.granted > credit.finished + HR_MAX_CREDIT) {
        status = hr_malformed(error, "its count of batches is impossible");
    } else {
        job->granted = credit.granted;
        job->finished = credit.finished;
        job->taker.asks = job->formed < job->granted;
        for (hr_outgoing_batch *batch = NULL;
             (batch = HR_LIST_FIRST(&job->lent, hr_outgoing_batch, link)) &&
             batch->number < job->finished;)
            hr_outgoing_batch_free(job->dataset, batch);
        hr_note_progress(job, &credit);
        hr_supply(job->dataset);
    }
    pthread_mutex_unlock(&job->daemon->lock);
    return status;
}

static size_t open_epochs(const hr_connection *job) {
    size_t count = 0;
    HR_LIST_EACH (link, &job->taker.cursors)
        count++;
    return count;
}

static hr_status fetch_keys(hr_connection *job, const hr_epoch_request *request,
                            hr_job_epoch *epoch, hr_error *error) {
    pthread_mutex_lock(&job->daemon->lock);
    hr_status status = HR_OK;
    if (request->epoch <= job->last_requested || request->epoch > HR_MAX_EPOCH ||
        open_epochs(job) >= MOST_EPOCHS || request->maps > job->transport->is_local) {
        status = hr_malformed(error, "that epoch cannot come next");
    } else {
        job->last_requested = request->epoch;
        job->maps = request->maps;
        job->drawing = true;
        status = hr_round_for(job->dataset, request->epoch, &epoch->round, error);
        job->drawing = false;
    }
    pthread_mutex_unlock(&job->daemon->lock);
    return status;
}

static hr_status plan_cursor(hr_connection *job, const hr_epoch_request *request,
                             uint64_t set_bytes, hr_job_epoch *epoch, hr_error *error) {
    const hr_served_dataset *served = &job->dataset->served;
    uint64_t items = epoch->round->keys.count;
    epoch->checksum = served->free_order ? hr_mix(0, items) | 1 : epoch->round->checksum;
    if (request->checksum && request->checksum != epoch->checksum)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "epoch %" PRIu64 " cannot go on: the sampler does not draw the keys that it "
                       "drew before",
                       request->epoch);
    if (set_bytes && set_bytes != hr_set_words(items) * sizeof(uint64_t))
        return hr_malformed(error, "its set of items has the wrong size");
    uint64_t *had = set_bytes ? malloc(set_bytes) : NULL;
    hr_status status = had ? hr_transport_receive(job->transport, had, set_bytes, error) : HR_OK;
    if (!status && ((set_bytes && !had) ||
                    !hr_shard_cursor_init(&epoch->cursor, job->taker.shard, served->free_order,
                                          request->epoch, items, had)))
        status = HR_FAIL(error, HR_ERROR_MEMORY, "it has no memory for an epoch");
    free(had);
    return status;
}

static hr_status take_epoch(hr_connection *job, uint64_t size, hr_error *error) {
    hr_job_epoch *epoch = calloc(1, sizeof *epoch);
    if (!epoch)
        return HR_FAIL(error, HR_ERROR_MEMORY, "it has no memory for an epoch");
    hr_epoch_request request;
    hr_status status = hr_transport_receive(job->transport, &request, sizeof request, error);
    if (!status)
        status = fetch_keys(job, &request, epoch, error);
    if (!status)
        status = plan_cursor(job, &request, size - sizeof request, epoch, error);
    pthread_mutex_lock(&job->daemon->lock);
    if (status) {
        hr_job_epoch_free(epoch);
    } else {
        hr_share_begin(&job->dataset->share, &job->taker, &epoch->cursor, request.mark);
        hr_supply(job->dataset);
    }
    pthread_mutex_unlock(&job->daemon->lock);
    return status;
}

static hr_status read_requests(hr_connection *job, hr_error *error) {
    hr_status status = HR_OK;
    for (hr_frame frame; !status && !(status = hr_frame_receive(job->transport, &frame, error));)
        status = frame.type == HR_FRAME_CREDIT  ? take_credit(job, error)
                 : frame.type == HR_FRAME_EPOCH ? take_epoch(job, frame.size, error)
                                                : hr_malformed(error, "it is out of place");
    return status;
}

static hr_status work_with_writer(hr_connection *job, hr_error *error) {
    pthread_t writer;
    hr_status status = hr_thread_start(&writer, "headrace-writer", hr_write_to_job, job, error);
    if (status)
        return status;
    status = read_requests(job, error);
    pthread_mutex_lock(&job->daemon->lock);
    job->ending = true;
    pthread_cond_signal(&job->wake);
    /* A job that is to be refused gets what is on its way, unless it has stopped reading. */
    for (double deadline = hr_now() + hr_grace(job, status, SECONDS_TO_GIVE_WAY);
         job->is_sending && hr_now() < deadline;)
        hr_condition_wait(&job->daemon->changed, &job->daemon->lock, deadline);
    if (job->is_sending)
        job->transport->close(job->transport);
    pthread_mutex_unlock(&job->daemon->lock);
    pthread_join(writer, NULL);
    return status;
}

hr_status hr_serve_job(hr_connection *job, hr_error *error) {
    hr_daemon *daemon = job->daemon;
    hr_dataset *dataset = NULL;
    hr_shard shard;
    hr_welcome welcome;
    hr_status status = find_dataset(job, &dataset, error);
    if (!status)
        status = agree_terms(job, dataset, &shard, &welcome, error);
    if (status)
        return status;
    pthread_mutex_lock(&daemon->lock);
    job->batch_size = welcome.batch_size;
    status = join(job, dataset, shard, error);
    pthread_mutex_unlock(&daemon->lock);
    if (status)
        return status;
    hr_transport_limit(job->transport, INFINITY,
                       job->transport->is_local ? INFINITY : SILENCE_SECONDS);
    status =
        hr_frame_send(job->transport, HR_FRAME_WELCOME, &welcome, sizeof welcome, NULL, 0, error);
    if (!status)
        status = work_with_writer(job, error);
    if (status != HR_ERROR_SYSTEM)
        hr_refuse(job, error);
    pthread_mutex_lock(&daemon->lock);
    leave(job);
    pthread_mutex_unlock(&daemon->lock);
    return HR_ERROR_SYSTEM;
}

/* A job's batches, from when their samples are chosen until they are ready to send. */
#include <inttypes.h>
#include <string.h>

#include "loader/daemon/state.h"

void hr_job_epoch_free(hr_job_epoch *epoch) {
    if (epoch->cursor.link.next)
        hr_list_remove(&epoch->cursor.link);
    hr_round_release(epoch->round);
    hr_shard_cursor_free(&epoch->cursor);
    free(epoch);
}

void hr_outgoing_batch_free(hr_dataset *dataset, hr_outgoing_batch *batch) {
    hr_connection *job = batch->connection;
    for (size_t index = 0; job && index < batch->count; index++)
        hr_share_release(&dataset->share, &job->taker, batch->versions[index]);
    hr_list_remove(&batch->link);
    if (job && !batch->ready) {
        batch->connection = NULL;
        hr_list_append(&dataset->orphans, &batch->link);
        return;
    }
    if (!dataset->daemon->stopping)
        hr_factory_discard(dataset->served.loader, &batch->collated);
    free(batch->samples);
    free(batch);
}

static void set_problem(hr_outgoing_batch *batch, hr_bytes text) {
    batch->form = HR_FORM_ERROR;
    batch->problem = text;
}

/* The text is in `batch->text`. */
static void set_own_problem(hr_outgoing_batch *batch) {
    const char *text = batch->text.message;
    set_problem(batch, (hr_bytes){(const uint8_t *)text, strlen(text)});
}

static void set_whole(hr_outgoing_batch *batch, const hr_product *whole) {
    batch->form = HR_FORM_WHOLE;
    batch->whole = whole;
    if (whole->failed) {
        set_problem(batch, hr_product_problem(whole));
    } else if (!hr_record_is_plain(whole->record)) {
        hr_error_set(&batch->text, HR_ERROR_DATA,
                     "the batch that starts with sample %" PRId64
                     " could only be sent as a pickle; "
                     "it has an array of objects or of over 8 axes, an integer of over 64 bits, "
                     "a text that is not Unicode, or over 32 levels",
                     batch->samples[0]->key);
        set_own_problem(batch);
    }
}

void hr_outgoing_batch_collated(hr_dataset *dataset, const hr_product *product) {
    hr_outgoing_batch *batch = product->owner;
    dataset->collating--;
    batch->collated = *product;
    batch->ready = true;
    if (!batch->connection) {
        hr_outgoing_batch_free(dataset, batch);
        return;
    }
    set_whole(batch, &batch->collated);
    pthread_cond_signal(&batch->connection->wake);
}

static bool job_can_collate(const hr_dataset *dataset, const hr_outgoing_batch *batch) {
    hr_reader *readers = dataset->served.collate ? NULL : calloc(batch->present, sizeof *readers);
    bool can = readers != NULL;
    for (size_t index = 0; can && index < batch->present; index++)
        can = hr_record_is_plain(readers[index] = batch->samples[index]->record);
    can = can && hr_can_collate(readers, batch->present, dataset->factory.collation);
    free(readers);
    return can;
}

/* Lists the samples that go into it, and applies on_error to the others. */
static void sort_out(hr_connection *job, hr_job_epoch *epoch, hr_outgoing_batch *batch) {
    const hr_served_dataset *served = &job->dataset->served;
    for (size_t index = 0; index < batch->count; index++) {
        hr_good *good = hr_good_of(batch->versions[index]);
        const hr_product *product = &good->product;
        job->now.taken++;
        job->now.reused += good->was_taken;
        job->now.worth += product->seconds;
        good->was_taken = true;
        if (product->failed && served->on_error != HR_ON_ERROR_SKIP) {
            set_problem(batch, hr_product_problem(product));
        } else if (good->has_failed && ++epoch->failures > served->max_errors) {
            hr_bytes text = hr_product_problem(product);
            hr_error_set(&batch->text, HR_ERROR_DATA,
                         "more than max_errors=%" PRIu64 " samples have failed in this epoch%s%.*s",
                         served->max_errors, text.size ? ": " : "", (int)text.size,
                         (const char *)text.data);
            set_own_problem(batch);
        }
        if (!product->failed || served->on_error != HR_ON_ERROR_SKIP)
            batch->samples[batch->present++] = product;
    }
}

static void choose_form(hr_dataset *dataset, hr_job_epoch *epoch, hr_outgoing_batch *batch) {
    if (!batch->present) {
        batch->form = HR_FORM_SKIPPED;
    } else if (dataset->served.whole) {
        set_whole(batch, batch->samples[0]);
    } else if (job_can_collate(dataset, batch)) {
        batch->form = HR_FORM_SAMPLES;
    } else if (!dataset->factory.has_processes) {
        hr_error_set(
            &batch->text, HR_ERROR_DATA,
            "the batch that starts with sample %" PRId64
            " has fields of different shapes; crop them alike, or set collate to padded or listed",
            batch->samples[0]->key);
        set_own_problem(batch);
    } else {
        uint64_t seed = hr_mix(~dataset->daemon->settings.seed, epoch->cursor.epoch);
        if (hr_factory_order_collation(dataset->served.loader, batch->samples, batch->present,
                                       hr_mix(seed, batch->versions[0]->item), batch,
                                       &batch->text)) {
            set_own_problem(batch);
            return;
        }
        batch->ready = false;
        dataset->collating++;
    }
}

/* NULL, and the daemon fails, if memory is short. */
static hr_outgoing_batch *post(hr_connection *job, size_t count) {
    hr_outgoing_batch *batch = calloc(1, sizeof *batch + count * sizeof(hr_version *));
    if (!batch || !(batch->samples = calloc(count + 1, sizeof(hr_product *)))) {
        free(batch);
        hr_daemon_fail(job->daemon, &(hr_error){HR_ERROR_MEMORY, "no memory for a batch"});
        return NULL;
    }
    batch->connection = job;
    batch->count = count;
    batch->ready = true;
    hr_list_append(&job->outbox, &batch->link);
    pthread_cond_signal(&job->wake);
    return batch;
}

static bool pack_one(hr_connection *job, hr_job_epoch *epoch) {
    hr_share *share = &job->dataset->share;
    const hr_shard_cursor *cursor = &epoch->cursor;
    size_t count =
        epoch->announced && job->taker.asks ? hr_share_take(share, &job->taker, NULL) : 0;
    hr_outgoing_batch *batch = count || !epoch->announced ? post(job, count) : NULL;
    if (!batch)
        return false;
    if (!count) {
        batch->begun = (hr_begun){cursor->epoch, cursor->items, cursor->due, epoch->checksum};
        epoch->announced = true;
        return true;
    }
    hr_share_take(share, &job->taker, batch->versions);
    batch->number = job->formed++;
    job->taker.asks = job->formed < job->granted;
    job->epoch = cursor->epoch;
    sort_out(job, epoch, batch);
    if (batch->form != HR_FORM_ERROR)
        choose_form(job->dataset, epoch, batch);
    return true;
}

bool hr_pack(hr_connection *job) {
    bool packed = false;
    for (hr_shard_cursor *cursor = NULL; (cursor = hr_first_cursor(&job->taker)); packed = true) {
        hr_job_epoch *epoch = HR_OWNER(cursor, hr_job_epoch, cursor);
        if (!pack_one(job, epoch))
            break;
        if (cursor->taken == cursor->due)
            hr_job_epoch_free(epoch);
    }
    return packed;
}

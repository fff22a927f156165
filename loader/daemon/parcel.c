/* A job's batches, from when their samples are chosen until they are ready to send. */
#include <inttypes.h>
#include <string.h>

#include "loader/daemon/state.h"

void hr_job_epoch_free(hr_job_epoch *epoch) {
    if (epoch->course.link.next)
        hr_list_remove(&epoch->course.link);
    hr_round_release(epoch->round);
    hr_course_free(&epoch->course);
    free(epoch);
}

void hr_parcel_free(hr_dataset *dataset, hr_parcel *parcel) {
    hr_connection *job = parcel->connection;
    for (size_t index = 0; job && index < parcel->count; index++)
        hr_share_release(&dataset->share, &job->taker, parcel->versions[index]);
    hr_list_remove(&parcel->link);
    if (job && !parcel->ready) {
        parcel->connection = NULL;
        hr_list_append(&dataset->orphans, &parcel->link);
        return;
    }
    if (!dataset->daemon->stopping)
        hr_factory_discard(dataset->offer.loader, &parcel->collated);
    free(parcel->samples);
    free(parcel);
}

static void set_problem(hr_parcel *parcel, hr_bytes text) {
    parcel->form = HR_FORM_ERROR;
    parcel->problem = text;
}

/* The text is in `parcel->text`. */
static void set_own_problem(hr_parcel *parcel) {
    const char *text = parcel->text.message;
    set_problem(parcel, (hr_bytes){(const uint8_t *)text, strlen(text)});
}

static void set_whole(hr_parcel *parcel, const hr_product *batch) {
    parcel->form = HR_FORM_WHOLE;
    parcel->whole = batch;
    if (batch->failed) {
        set_problem(parcel, hr_product_problem(batch));
    } else if (!hr_record_is_plain(batch->record)) {
        hr_error_set(&parcel->text, HR_ERROR_DATA,
                     "the batch that starts with sample %" PRId64
                     " could only be sent as a pickle; "
                     "it has an array of objects or of over 8 axes, an integer of over 64 bits, "
                     "a text that is not Unicode, or over 32 levels",
                     parcel->samples[0]->key);
        set_own_problem(parcel);
    }
}

void hr_parcel_collated(hr_dataset *dataset, const hr_product *product) {
    hr_parcel *parcel = product->owner;
    dataset->collating--;
    parcel->collated = *product;
    parcel->ready = true;
    if (!parcel->connection) {
        hr_parcel_free(dataset, parcel);
        return;
    }
    set_whole(parcel, &parcel->collated);
    pthread_cond_signal(&parcel->connection->wake);
}

static bool job_can_collate(const hr_dataset *dataset, const hr_parcel *parcel) {
    hr_reader *readers = dataset->offer.collate ? NULL : calloc(parcel->present, sizeof *readers);
    bool can = readers != NULL;
    for (size_t index = 0; can && index < parcel->present; index++)
        can = hr_record_is_plain(readers[index] = parcel->samples[index]->record);
    can = can && hr_can_collate(readers, parcel->present, dataset->factory.collation);
    free(readers);
    return can;
}

/* Lists the samples that go into it, and applies on_error to the others. */
static void sort_out(hr_connection *job, hr_job_epoch *epoch, hr_parcel *parcel) {
    const hr_served_dataset *offer = &job->dataset->offer;
    for (size_t index = 0; index < parcel->count; index++) {
        hr_good *good = hr_good_of(parcel->versions[index]);
        const hr_product *product = &good->product;
        job->now.taken++;
        job->now.reused += good->was_taken;
        job->now.worth += product->seconds;
        good->was_taken = true;
        if (product->failed && offer->on_error != HR_ON_ERROR_SKIP) {
            set_problem(parcel, hr_product_problem(product));
        } else if (good->has_failed && ++epoch->failures > offer->max_errors) {
            hr_bytes text = hr_product_problem(product);
            hr_error_set(&parcel->text, HR_ERROR_DATA,
                         "more than max_errors=%" PRIu64 " samples have failed in this epoch%s%.*s",
                         offer->max_errors, text.size ? ": " : "", (int)text.size,
                         (const char *)text.data);
            set_own_problem(parcel);
        }
        if (!product->failed || offer->on_error != HR_ON_ERROR_SKIP)
            parcel->samples[parcel->present++] = product;
    }
}

static void choose_form(hr_dataset *dataset, hr_job_epoch *epoch, hr_parcel *parcel) {
    if (!parcel->present) {
        parcel->form = HR_FORM_SKIPPED;
    } else if (dataset->offer.whole) {
        set_whole(parcel, parcel->samples[0]);
    } else if (job_can_collate(dataset, parcel)) {
        parcel->form = HR_FORM_SAMPLES;
    } else if (!dataset->factory.has_processes) {
        hr_error_set(
            &parcel->text, HR_ERROR_DATA,
            "the batch that starts with sample %" PRId64
            " has fields of different shapes; crop them alike, or set collate to padded or listed",
            parcel->samples[0]->key);
        set_own_problem(parcel);
    } else {
        uint64_t seed = hr_mix(~dataset->daemon->settings.seed, epoch->course.epoch);
        if (hr_factory_order_collation(dataset->offer.loader, parcel->samples, parcel->present,
                                       hr_mix(seed, parcel->versions[0]->item), parcel,
                                       &parcel->text)) {
            set_own_problem(parcel);
            return;
        }
        parcel->ready = false;
        dataset->collating++;
    }
}

/* NULL, and the daemon fails, if memory is short. */
static hr_parcel *post(hr_connection *job, size_t count) {
    hr_parcel *parcel = calloc(1, sizeof *parcel + count * sizeof(hr_version *));
    if (!parcel || !(parcel->samples = calloc(count + 1, sizeof(hr_product *)))) {
        free(parcel);
        hr_daemon_fail(job->daemon, &(hr_error){HR_ERROR_MEMORY, "no memory for a batch"});
        return NULL;
    }
    parcel->connection = job;
    parcel->count = count;
    parcel->ready = true;
    hr_list_append(&job->outbox, &parcel->link);
    pthread_cond_signal(&job->wake);
    return parcel;
}

static bool pack_one(hr_connection *job, hr_job_epoch *epoch) {
    hr_share *share = &job->dataset->share;
    const hr_course *course = &epoch->course;
    size_t count =
        epoch->announced && job->taker.asks ? hr_share_take(share, &job->taker, NULL) : 0;
    hr_parcel *parcel = count || !epoch->announced ? post(job, count) : NULL;
    if (!parcel)
        return false;
    if (!count) {
        parcel->begun = (hr_begun){course->epoch, course->items, course->due, epoch->checksum};
        epoch->announced = true;
        return true;
    }
    hr_share_take(share, &job->taker, parcel->versions);
    parcel->number = job->formed++;
    job->taker.asks = job->formed < job->granted;
    job->epoch = course->epoch;
    sort_out(job, epoch, parcel);
    if (parcel->form != HR_FORM_ERROR)
        choose_form(job->dataset, epoch, parcel);
    return true;
}

bool hr_pack(hr_connection *job) {
    bool packed = false;
    for (hr_course *course = NULL; (course = hr_first_course(&job->taker)); packed = true) {
        hr_job_epoch *epoch = HR_OWNER(course, hr_job_epoch, course);
        if (!pack_one(job, epoch))
            break;
        if (course->taken == course->due)
            hr_job_epoch_free(epoch);
    }
    return packed;
}

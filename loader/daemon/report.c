/* What a daemon tells of itself: its status, and why a job is waiting. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "loader/daemon/state.h"

#define INTERVAL_SECONDS 5.0 /* a job's figures are of the last one to two of these */

void hr_note_progress(hr_connection *job, const hr_credit *credit) {
    job->now.time = hr_now();
    job->now.samples = credit->samples;
    job->now.waited = (double)credit->waited * 1e-9;
    if (job->newer.time == 0)
        job->newer = job->older = job->now;
    if (job->now.time >= job->newer.time + INTERVAL_SECONDS) {
        job->older = job->newer;
        job->newer = job->now;
    }
}

void hr_explain_wait(const hr_connection *job, hr_error *text) {
    const hr_daemon *daemon = job->daemon;
    hr_activity longest = {0};
    hr_activity activity;
    for (size_t index = 0; hr_loader_activity(job->dataset->served.loader, index, &activity);
         index++)
        if (activity.busy && activity.seconds >= longest.seconds)
            longest = activity;
    if (!daemon->released)
        hr_error_set(text, HR_OK, "the daemon waits for %zu jobs, and has %zu",
                     daemon->settings.wait_for, daemon->jobs);
    else if (job->drawing)
        hr_error_set(text, HR_OK, "the daemon's sampler is drawing an epoch");
    else if (longest.busy)
        hr_error_set(text, HR_OK, "a worker has been %s sample %" PRId64 " for %.0f s",
                     longest.collating ? "collating the batch of" : "loading", longest.keys[0],
                     longest.seconds);
    else
        hr_error_set(text, HR_OK, "no worker is busy with this dataset");
}

static void write_text(hr_writer *writer, const char *text) {
    hr_write_string(writer, HR_KIND_TEXT, text, strlen(text));
}

typedef struct figure {
    const char *name;
    hr_kind kind;
    double value;
} figure;

/* A dictionary of the figures, to which `more` pairs are to be added. */
static void write_figures(hr_writer *writer, const figure *figures, size_t count, size_t more) {
    hr_write_plain(writer, HR_KIND_DICT, 2 * (count + more));
    for (const figure *next = figures; next < figures + count; next++) {
        hr_node node = {.kind = next->kind, .real = next->value};
        if (next->kind != HR_KIND_REAL)
            node.integer = (int64_t)fmin(next->value, 0x1p62);
        write_text(writer, next->name);
        hr_write(writer, &node);
    }
}

#define WRITE_FIGURES(writer, figures, more)                                                       \
    write_figures(writer, figures, sizeof(figures) / sizeof(figure), more)

static double ratio(double part, double whole) {
    return whole > 0 ? fmax(part, 0) / whole : 0;
}

hr_reading hr_recent_progress(const hr_connection *job, double now) {
    /* A job that is stopped reports nothing, so its readings must grow old by the clock. */
    const hr_reading *last = &job->now;
    double end = fmax(last->time, now - 2 * HR_PULSE_SECONDS);
    double start = end - 2 * INTERVAL_SECONDS - 2 * HR_PULSE_SECONDS;
    const hr_reading *first = job->older.time >= start ? &job->older : &job->newer;
    if (first->time < start || first->time == 0)
        return (hr_reading){0};
    return (hr_reading){.time = end - first->time,
                        .waited = last->waited - first->waited,
                        .worth = last->worth - first->worth,
                        .samples =
                            last->samples > first->samples ? last->samples - first->samples : 0,
                        .taken = last->taken - first->taken,
                        .reused = last->reused - first->reused};
}

static double recent_worth(const hr_connection *job, double now) {
    hr_reading recent = hr_recent_progress(job, now);
    return ratio(recent.worth, recent.time);
}

static void write_job(hr_writer *writer, const hr_connection *job, double now, double all_worth) {
    hr_reading recent = hr_recent_progress(job, now);
    const figure figures[] = {
        {"rank", HR_KIND_INTEGER, (double)job->hello.rank},
        {"world_size", HR_KIND_INTEGER, (double)job->hello.ranks},
        {"batch_size", HR_KIND_INTEGER, (double)job->batch_size},
        {"epoch", HR_KIND_INTEGER, (double)job->epoch},
        {"samples", HR_KIND_INTEGER, (double)job->now.samples},
        {"rate", HR_KIND_REAL, ratio((double)recent.samples, recent.time)},
        {"waiting", HR_KIND_REAL, fmin(ratio(recent.waited, recent.time), 1)},
        {"share", HR_KIND_REAL, ratio(recent_worth(job, now), all_worth)},
        {"reused", HR_KIND_REAL, ratio((double)recent.reused, (double)recent.taken)},
        {"shared_memory", HR_KIND_BOOL, job->maps}};
    WRITE_FIGURES(writer, figures, 2);
    write_text(writer, "name");
    write_text(writer, job->hello.name);
    write_text(writer, "dataset");
    write_text(writer, job->dataset->name);
}

static void write_dataset(hr_writer *writer, const hr_dataset *dataset, double worked) {
    uint64_t kept = dataset->kept.bytes;
    const figure figures[] = {
        {"length", HR_KIND_INTEGER, (double)dataset->served.keys.count},
        {"weight", HR_KIND_REAL, dataset->served.weight},
        {"free_order", HR_KIND_BOOL, dataset->served.free_order},
        {"made", HR_KIND_INTEGER, (double)dataset->made},
        {"failed", HR_KIND_INTEGER, (double)dataset->failed},
        {"worker_seconds", HR_KIND_REAL, worked},
        {"held_bytes", HR_KIND_INTEGER, (double)(dataset->share.held + kept)},
        {"kept", HR_KIND_INTEGER, (double)dataset->kept.count},
        {"budget_bytes", HR_KIND_INTEGER, (double)(dataset->share.settings.budget + kept)}};
    WRITE_FIGURES(writer, figures, 2);
    write_text(writer, "description");
    write_text(writer, dataset->description);
    write_text(writer, "name");
    write_text(writer, dataset->name);
}

static void write_report(hr_writer *writer, const hr_daemon *daemon) {
    double now = hr_now();
    size_t missing = daemon->released ? 0 : daemon->settings.wait_for - daemon->jobs;
    const figure figures[] = {{"seconds", HR_KIND_REAL, now - daemon->started},
                              {"workers", HR_KIND_INTEGER, (double)daemon->workers},
                              {"waiting_for", HR_KIND_INTEGER, (double)missing}};
    WRITE_FIGURES(writer, figures, 2);
    write_text(writer, "datasets");
    hr_write_plain(writer, HR_KIND_LIST, daemon->dataset_count);
    for (size_t index = 0; index < daemon->dataset_count; index++)
        write_dataset(writer, daemon->datasets[index],
                      hr_factory_measure(daemon->datasets[index]->served.loader).worked);
    write_text(writer, "jobs");
    hr_write_plain(writer, HR_KIND_LIST, daemon->jobs);
    double all_worth = 0;
    HR_LIST_EACH (link, &daemon->connections)
        if (HR_OWNER(link, hr_connection, link)->dataset)
            all_worth += recent_worth(HR_OWNER(link, hr_connection, link), now);
    HR_LIST_EACH (link, &daemon->connections)
        if (HR_OWNER(link, hr_connection, link)->dataset)
            write_job(writer, HR_OWNER(link, hr_connection, link), now, all_worth);
}

hr_status hr_send_report(hr_daemon *daemon, hr_transport *transport, hr_error *error) {
    hr_writer writer = {0};
    pthread_mutex_lock(&daemon->lock);
    write_report(&writer, daemon);
    writer = (hr_writer){calloc(writer.size, 1), writer.size, 0};
    if (writer.data)
        write_report(&writer, daemon);
    pthread_mutex_unlock(&daemon->lock);
    if (!writer.data)
        return HR_FAIL(error, HR_ERROR_MEMORY, "it has no memory for a report");
    hr_status status =
        hr_frame_send(transport, HR_FRAME_REPORT, NULL, 0, writer.data, writer.size, error);
    free(writer.data);
    return status;
}

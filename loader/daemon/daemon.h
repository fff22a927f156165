/* A daemon: it serves datasets to jobs. One thread creates it, adds the datasets, starts it, waits
 * on it and destroys it. It logs to standard error. */
#ifndef HR_LOADER_DAEMON_DAEMON_H
#define HR_LOADER_DAEMON_DAEMON_H

#include "headrace/headrace.h"

#define HR_MAX_LISTENERS 8

typedef struct hr_daemon hr_daemon;

/* Zeros and NULLs stand for the defaults. Nothing here is kept after hr_daemon_create. */
typedef struct hr_daemon_settings {
    const char *urls[HR_MAX_LISTENERS];
    const char *token_file, *certificate_file, *key_file;
    bool without_tls; /* the user has waived it */
    size_t wait_for, max_jobs;
    uint64_t memory_budget, seed;
} hr_daemon_settings;

typedef enum hr_on_error {
    HR_ON_ERROR_RAISE,
    HR_ON_ERROR_SKIP,
    HR_ON_ERROR_REPLACE
} hr_on_error;

/* The key of each item. */
typedef struct hr_key_list {
    uint64_t count;
    const int64_t *numbers; /* NULL if each item is its own key */
    const uint64_t *ends;   /* of each pickled key in `names`; NULL if there are none */
    const uint8_t *names;
} hr_key_list;

typedef struct hr_served_dataset {
    const char *name;
    hr_loader *loader; /* that has had no keys; it must outlive the daemon, and go with it */
    hr_key_list keys;  /* copied */
    bool drawn;        /* each epoch has other keys than these, which hr_daemon_wait asks for */
    bool shuffled;     /* by the daemon */
    bool free_order;   /* only if any draw of an item is as good as another */
    bool whole;        /* an item is a finished batch of `batch_size` */
    bool collate;      /* only a process can */
    bool drop_last;
    size_t batch_size;
    hr_on_error on_error;
    uint64_t max_errors, max_delay;
    uint64_t fingerprint; /* of what the keys stand for */
    double weight;
    bool keep; /* a key's sample is always the same, and is made once as far as the budget allows */
    /* Both may be NULL, and are copied. A job that asks for the alias knows what it gets, even from
     * a daemon that was restarted with other code. The description goes into the status. */
    const char *alias, *description;
} hr_served_dataset;

typedef struct hr_draw_request {
    size_t dataset; /* in the order of adding */
    uint64_t epoch;
} hr_draw_request;

/* One line, in which control characters are replaced. */
__attribute__((format(printf, 1, 2))) void hr_log(const char *format, ...);

/* Checks that the URLs are safe, and does not listen yet. */
hr_status hr_daemon_create(hr_daemon **daemon, const hr_daemon_settings *settings, hr_error *error);
/* The datasets share as many workers as the largest of their loaders has. */
hr_status hr_daemon_add(hr_daemon *daemon, const hr_served_dataset *served, hr_error *error);
hr_status hr_daemon_start(hr_daemon *daemon, hr_error *error);
/* HR_OK: hr_daemon_give is to answer `request`, which comes only once. HR_AGAIN: the time has
 * passed. An error is final. */
hr_status hr_daemon_wait(hr_daemon *daemon, double timeout, hr_draw_request *request,
                         hr_error *error);
/* Any thread may call it. With `problem`, the jobs that want that epoch get it as their error. */
void hr_daemon_give(hr_daemon *daemon, hr_draw_request request, hr_key_list keys,
                    const char *problem);
void hr_daemon_destroy(hr_daemon *daemon);

#endif

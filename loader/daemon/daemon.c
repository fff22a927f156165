/* A daemon's life: its settings, its datasets, its listeners, and taking it down in any state. */
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "loader/daemon/state.h"

#define USUAL_MAX_JOBS 256
#define MOST_JOBS 4096
#define REST_MILLISECONDS 100

void hr_log(const char *format, ...) {
    char line[1200];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    /* Names come from jobs and from files. */
    for (char *next = line; size > 0 && *next; next++)
        if ((unsigned char)*next < ' ' || *next == '\x7f' ||
            (*next == '\xc2' && (unsigned char)next[1] < 0xa0))
            *next = '?';
    if (size > 0)
        (void)fprintf(stderr, "headrace: %s\n", line);
}

bool hr_may_complain(hr_daemon *daemon) {
    bool may = hr_now() >= daemon->complained_at + 1;
    daemon->complained_at = may ? hr_now() : daemon->complained_at;
    return may;
}

void hr_daemon_fail(hr_daemon *daemon, const hr_error *error) {
    if (!daemon->failure.status)
        daemon->failure = *error;
    pthread_cond_broadcast(&daemon->changed);
}

static hr_status add_gate(hr_daemon *daemon, const char *url, hr_error *error) {
    hr_gate *gate = &daemon->gates[daemon->gate_count++];
    gate->daemon = daemon;
    bool is_loopback = true;
    hr_status status = hr_address_parse(&gate->address, url, error);
    if (!status && gate->address.scheme != HR_SCHEME_IPC)
        status = hr_address_pin(&gate->address, &is_loopback, error);
    if (status)
        return status;
    if (!is_loopback && !*daemon->token)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "%s can be reached from other machines, so it needs a token: give a token "
                       "file, or set HEADRACE_TOKEN",
                       url);
    if (!is_loopback && gate->address.scheme == HR_SCHEME_TCP && !daemon->settings.without_tls)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "%s would send the token and the data unencrypted: use tls+tcp://, or on a "
                       "network that you trust waive TLS (--without-tls, or without_tls: true)",
                       url);
    if (gate->address.scheme == HR_SCHEME_TLS && !daemon->certificates)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s needs a TLS certificate and its key", url);
    if (gate->address.scheme == HR_SCHEME_TLS &&
        !strstr(daemon->key ? daemon->key : daemon->certificates, "PRIVATE KEY"))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s needs the certificate's private key, as PEM",
                       url);
    return HR_OK;
}

static hr_status configure(hr_daemon *daemon, const hr_daemon_settings *given, hr_error *error) {
    hr_daemon_settings *settings = &daemon->settings;
    *settings = (hr_daemon_settings){.without_tls = given->without_tls,
                                     .wait_for = given->wait_for,
                                     .max_jobs = given->max_jobs ? given->max_jobs : USUAL_MAX_JOBS,
                                     .memory_budget = given->memory_budget ? given->memory_budget
                                                                           : hr_default_budget(),
                                     .seed = given->seed};
    if (settings->max_jobs > MOST_JOBS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a daemon has at most %d jobs", MOST_JOBS);
    if (settings->wait_for > settings->max_jobs)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "it cannot wait for %zu jobs and admit only %zu",
                       settings->wait_for, settings->max_jobs);
    daemon->released = settings->wait_for <= 1;
    size_t size = 0;
    hr_status status = hr_token_load(daemon->token, given->token_file, NULL, error);
    if (!status && given->certificate_file)
        status = hr_read_text(given->certificate_file, &daemon->certificates, &size, error);
    if (!status && given->key_file)
        status = hr_read_text(given->key_file, &daemon->key, &size, error);
    for (size_t index = 0; !status && index < HR_MAX_LISTENERS && given->urls[index]; index++)
        status = add_gate(daemon, given->urls[index], error);
    return status;
}

hr_status hr_daemon_create(hr_daemon **daemon, const hr_daemon_settings *settings,
                           hr_error *error) {
    *daemon = NULL;
    hr_daemon *self = calloc(1, sizeof *self);
    if (!self || !hr_monitor_init(&self->lock, &self->changed)) {
        free(self);
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a daemon");
    }
    hr_list_init(&self->connections);
    hr_status status = configure(self, settings, error);
    if (status)
        hr_daemon_destroy(self);
    else
        *daemon = self;
    return status;
}

static hr_status check_served(const hr_daemon *daemon, const hr_served_dataset *served,
                              hr_error *error) {
    const char *name = served->name;
    if (daemon->dataset_count == HR_MAX_PARTIES)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "a daemon has at most %d datasets",
                       HR_MAX_PARTIES);
    if (!*name || strlen(name) >= HR_NAME_BYTES)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "'%s': a dataset's name has 1 to %d bytes", name,
                       HR_NAME_BYTES - 1);
    for (size_t index = 0; index < daemon->dataset_count; index++)
        if (!strcmp(daemon->datasets[index]->name, name))
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "two datasets are called %s", name);
    if (served->keys.count > HR_MAX_ITEMS)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s has more than 2^32 samples", name);
    if (served->batch_size < 1 || served->batch_size > HR_MAX_BATCH_SIZE)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s: the batch size should be 1 to %d", name,
                       HR_MAX_BATCH_SIZE);
    if (!(served->weight >= 1e-3 && served->weight <= 1e3))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s: the weight should be 0.001 to 1000", name);
    return HR_OK;
}

/* What must stay the same for a job's state to mean the same. */
static uint64_t identify(const hr_dataset *dataset) {
    const hr_served_dataset *served = &dataset->served;
    uint64_t identity =
        hr_mix(served->fingerprint, served->drawn ? 0 : dataset->own_round->checksum);
    identity = hr_mix(identity, (uint64_t)served->free_order << 1 | served->whole);
    for (const char *next = served->name; *next; next++)
        identity = hr_mix(identity, (unsigned char)*next);
    bool seed_counts = served->shuffled && !served->free_order;
    return hr_mix(identity, seed_counts ? dataset->daemon->settings.seed + 1 : 0);
}

hr_status hr_daemon_add(hr_daemon *daemon, const hr_served_dataset *served, hr_error *error) {
    hr_status status = check_served(daemon, served, error);
    if (status)
        return status;
    hr_factory factory = hr_factory_open(served->loader);
    struct stat arena;
    if (fstat(factory.arena, &arena))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot examine shared memory: %m");
    hr_dataset *dataset = calloc(1, sizeof *dataset);
    char *description = strdup(served->description ? served->description : "");
    if (!dataset || !description || !(dataset->own_round = hr_round_create(served->keys))) {
        free(dataset);
        free(description);
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for the keys of %s", served->name);
    }
    dataset->daemon = daemon;
    memcpy(dataset->name, served->name, strlen(served->name));
    (void)snprintf(dataset->alias, sizeof dataset->alias, "%s", served->alias ? served->alias : "");
    dataset->served = *served;
    dataset->served.alias = dataset->alias;
    dataset->served.description = dataset->description = description;
    hr_keytable_init(&dataset->kept.places, served->keys.count);
    dataset->served.name = dataset->name;
    dataset->served.keys = dataset->own_round->keys;
    dataset->factory = factory;
    dataset->allowed = SIZE_MAX;
    dataset->welcome = (hr_welcome){.identity = identify(dataset),
                                    .collation = factory.collation.kind,
                                    .multiple = factory.collation.multiple,
                                    .channels_last = factory.collation.channels_last,
                                    .descriptor = (uint64_t)factory.arena,
                                    .device = arena.st_dev,
                                    .inode = arena.st_ino};
    hr_list_init(&dataset->rounds);
    hr_list_init(&dataset->orphans);
    hr_share_init(&dataset->share, (hr_share_settings){0}, 0);
    daemon->parties[daemon->dataset_count].weight = served->weight;
    daemon->datasets[daemon->dataset_count++] = dataset;
    daemon->workers = factory.workers > daemon->workers ? factory.workers : daemon->workers;
    return HR_OK;
}

static void *accept_connections(void *argument) {
    hr_gate *gate = argument;
    hr_transport *transport = NULL;
    hr_error error;
    for (hr_status status = HR_OK; status != HR_END;) {
        status = hr_listener_accept(gate->listener, &transport, &error);
        if (!status) {
            hr_admit(gate->daemon, transport);
        } else if (status != HR_END) {
            pthread_mutex_lock(&gate->daemon->lock);
            if (hr_may_complain(gate->daemon))
                hr_log("cannot accept a job on %s: %s", gate->address.url, error.message);
            pthread_mutex_unlock(&gate->daemon->lock);
            (void)poll(NULL, 0, REST_MILLISECONDS); /* for descriptors to come free */
        }
    }
    return NULL;
}

static void open_share(hr_dataset *dataset) {
    const hr_daemon *daemon = dataset->daemon;
    struct timespec now = {0};
    (void)timespec_get(&now, TIME_UTC); /* without it, jobs only share less after a restart */
    hr_share_settings settings = {.free_order = dataset->served.free_order,
                                  /* Each has an arena of its own, which never shrinks. */
                                  .budget = daemon->settings.memory_budget / daemon->dataset_count,
                                  .max_delay = dataset->served.max_delay,
                                  .seed = daemon->settings.seed,
                                  .first_serial =
                                      (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec,
                                  .workers = dataset->factory.workers};
    hr_share_init(&dataset->share, settings, dataset->served.keys.count);
}

hr_status hr_daemon_start(hr_daemon *daemon, hr_error *error) {
    if (!daemon->dataset_count)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "there is no dataset to serve");
    hr_status status = HR_OK;
    hr_gate *end = daemon->gates + daemon->gate_count;
    for (hr_gate *gate = daemon->gates; !status && gate < end; gate++)
        status = hr_listen(&gate->listener, &gate->address, daemon->certificates,
                           daemon->key ? daemon->key : daemon->certificates, error);
    daemon->started = hr_now();
    for (size_t index = 0; index < daemon->dataset_count; index++)
        open_share(daemon->datasets[index]);
    for (size_t index = 0; !status && index < daemon->dataset_count; index++) {
        hr_dataset *dataset = daemon->datasets[index];
        status =
            hr_thread_start(&dataset->harvester, "headrace-supply", hr_harvest, dataset, error);
        dataset->has_harvester = !status;
    }
    for (hr_gate *gate = daemon->gates; !status && gate < end; gate++) {
        status =
            hr_thread_start(&gate->acceptor, "headrace-accept", accept_connections, gate, error);
        gate->has_acceptor = !status;
        if (!status)
            hr_log("listening on %s", gate->address.url);
    }
    return status;
}

static void free_dataset(hr_dataset *dataset) {
    while (!hr_list_empty(&dataset->orphans))
        hr_outgoing_batch_free(dataset, HR_OWNER(dataset->orphans.next, hr_outgoing_batch, link));
    hr_share_clear(&dataset->share);
    hr_tidy(dataset);
    hr_round_release(dataset->own_round);
    hr_kept_free(&dataset->kept);
    free(dataset->description);
    free(dataset->blank);
    free(dataset);
}

void hr_daemon_destroy(hr_daemon *daemon) {
    if (!daemon)
        return;
    for (hr_gate *gate = daemon->gates; gate < daemon->gates + daemon->gate_count; gate++) {
        if (gate->listener)
            hr_listener_close(gate->listener);
        if (gate->has_acceptor)
            pthread_join(gate->acceptor, NULL);
    }
    pthread_mutex_lock(&daemon->lock);
    daemon->stopping = true;
    HR_LIST_EACH (link, &daemon->connections) {
        hr_transport *transport = HR_OWNER(link, hr_connection, link)->transport;
        transport->close(transport);
    }
    pthread_cond_broadcast(&daemon->changed);
    while (daemon->readers)
        hr_condition_wait(&daemon->changed, &daemon->lock, INFINITY);
    pthread_mutex_unlock(&daemon->lock);
    for (size_t index = 0; index < daemon->dataset_count; index++)
        if (daemon->datasets[index]->has_harvester)
            pthread_join(daemon->datasets[index]->harvester, NULL);
    for (size_t index = 0; index < daemon->dataset_count; index++)
        free_dataset(daemon->datasets[index]);
    for (size_t index = 0; index < daemon->gate_count; index++)
        hr_listener_free(daemon->gates[index].listener);
    pthread_cond_destroy(&daemon->changed);
    pthread_mutex_destroy(&daemon->lock);
    free(daemon->certificates);
    free(daemon->key);
    free(daemon);
}

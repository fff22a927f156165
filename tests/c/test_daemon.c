/* A daemon and its clients in one process, over real sockets. */
#include <math.h>
#include <semaphore.h>
#include <unistd.h>

#include "loader/daemon/client/client.h"
#include "loader/daemon/state.h"
#include "tests/c/served.h"
#include "tests/c/support.h"
#include "workers/thread.h"

#define JOBS 6
#define RESTARTS 24

typedef struct job {
    pthread_t thread;
    const char *url;
    hr_client_settings settings;
    uint64_t random;
    hr_client *client;
    atomic_size_t batches, epochs;
    bool had[SERVED_KEYS];
    atomic_bool to_stop;
} job;

static void connect_job(job *self) {
    hr_error error;
    if (hr_client_connect(&self->client, self->url, &self->settings, &error))
        fail_msg("%s", error.message);
}

static void move_to_a_new_client(job *self) {
    char state[256];
    size_t size = hr_client_save(self->client, state, sizeof state);
    hr_client_close(self->client);
    connect_job(self);
    require(!hr_client_restore(self->client, state, size, NULL));
    hr_client_begin_epoch(self->client);
}

static void check_and_spoil(job *self, hr_batch *batch) {
    hr_array rows;
    hr_array labels;
    require(hr_batch_field(batch, 0, &rows) && hr_batch_field(batch, 1, &labels));
    for (size_t index = 0; index < hr_batch_size(batch); index++) {
        int64_t key = hr_batch_key(batch, index);
        int64_t *row = (int64_t *)rows.data + index * SERVED_WIDTH;
        require(!self->had[key] && row[0] == key && row[SERVED_WIDTH - 1] == key &&
                ((int64_t *)labels.data)[index] == key);
        self->had[key] = true;
        row[0] = -1;
    }
}

/* False if it has left the epoch unfinished. */
static bool run_epoch(job *self) {
    memset(self->had, 0, sizeof self->had);
    hr_client_begin_epoch(self->client);
    hr_batch *batch = NULL;
    hr_error error;
    for (hr_status status = HR_OK;
         (status = hr_client_next(self->client, INFINITY, &batch, &error)) != HR_END;) {
        if (status)
            fail_msg("%s", error.message);
        check_and_spoil(self, batch);
        hr_batch_release(batch);
        self->batches++;
        uint64_t chance = random_below(&self->random, 60);
        if (chance == 0)
            return false;
        if (chance == 1)
            move_to_a_new_client(self);
    }
    require(!memchr(self->had, false, sizeof self->had));
    return true;
}

static void *run_job(void *argument) {
    job *self = argument;
    connect_job(self);
    while (!self->to_stop || !self->epochs)
        self->epochs += run_epoch(self);
    hr_client_close(self->client);
    return NULL;
}

/* nng's releases before 1.7.3 can deadlock on closing, so this stops under load, and often. */
static void jobs_lose_nothing_while_the_daemon_stops_and_starts(void **state) {
    (void)state;
    char folder[] = "/tmp/headrace-XXXXXX";
    char urls[2][sizeof(hr_address)] = {"", "tcp://127.0.0.1:0"};
    require(mkdtemp(folder) && snprintf(urls[0], sizeof urls[0], "ipc://%s/socket", folder) > 0);
    hr_daemon_settings settings = {{urls[0], urls[1]}, .memory_budget = 3 << 20};
    served service;
    require(!start_serving(&service, &settings));
    require(snprintf(urls[1], sizeof urls[1], "%s", service.daemon->gates[1].address.url) > 0);
    job jobs[JOBS];
    for (size_t index = 0; index < JOBS; index++) {
        job *one = &jobs[index];
        *one = (job){
            .url = urls[index % 2], .settings = hr_client_settings_default(), .random = index};
        one->settings.dataset = index < 4 ? "free" : "strict";
        one->settings.batch_size = 2 * index;
        require(!pthread_create(&one->thread, NULL, run_job, one));
    }
    for (size_t round = 0; round < RESTARTS; round++) {
        job *awaited = &jobs[round % JOBS];
        for (size_t goal = awaited->batches + 6 + round % 7; awaited->batches < goal;)
            (void)usleep(500);
        stop_serving(&service);
        require(!start_serving(&service, &settings));
    }
    for (size_t index = 0; index < JOBS; index++)
        jobs[index].to_stop = true;
    for (size_t index = 0; index < JOBS; index++)
        require(!pthread_join(jobs[index].thread, NULL));
    stop_serving(&service);
    assert_int_equal(rmdir(folder), 0);
}

typedef struct local_daemon {
    char folder[32], url[64];
    served service;
} local_daemon;

static void start_locally(local_daemon *self) {
    *self = (local_daemon){.folder = "/tmp/headrace-XXXXXX"};
    require(mkdtemp(self->folder) &&
            snprintf(self->url, sizeof self->url, "ipc://%s/socket", self->folder) > 0);
    require(!start_serving(&self->service, &(hr_daemon_settings){.urls = {self->url}}));
}

static void stop_locally(local_daemon *self) {
    stop_serving(&self->service);
    assert_int_equal(rmdir(self->folder), 0);
}

static bool keeps_its_job(local_daemon *self, double seconds) {
    hr_daemon *daemon = self->service.daemon;
    pthread_mutex_lock(&daemon->lock);
    for (double until = hr_now() + seconds; daemon->jobs && hr_now() < until;)
        hr_condition_wait(&daemon->changed, &daemon->lock, until);
    bool keeps = daemon->jobs;
    pthread_mutex_unlock(&daemon->lock);
    return keeps;
}

/* Stops the receiver within its first collation. */
typedef struct barrier {
    hr_supplier supplier;
    sem_t reached, opened;
} barrier;

static hr_buffer *wait_at_barrier(hr_supplier *supplier, size_t bytes) {
    (void)bytes;
    barrier *self = (barrier *)supplier;
    require(!sem_post(&self->reached) && !sem_wait(&self->opened) && !sem_post(&self->opened));
    return NULL;
}

static void a_job_does_not_hang_up_while_it_reads_the_arena(void **state) {
    (void)state;
    local_daemon local;
    start_locally(&local);
    barrier stop = {.supplier = {.references = 1, .take = wait_at_barrier}};
    require(!sem_init(&stop.reached, 0, 0) && !sem_init(&stop.opened, 0, 0));
    hr_client_settings settings = hr_client_settings_default();
    hr_client *client = NULL;
    require(!hr_client_start(&client, local.url, &settings, &stop.supplier, NULL));
    hr_client_begin_epoch(client);
    require(!sem_wait(&stop.reached));
    hr_client_begin_epoch(client);
    bool was_kept = keeps_its_job(&local, 0.2);
    hr_batch *batch = NULL;
    require(!sem_post(&stop.opened) && !hr_client_next(client, INFINITY, &batch, NULL));
    hr_batch_release(batch);
    hr_client_close(client);
    stop_locally(&local);
    assert_true(was_kept);
}

/* It may still be reading the batches of the epoch before the one that is refused. */
static void a_refused_job_that_maps_the_arena_is_left_to_hang_up(void **state) {
    (void)state;
    local_daemon local;
    start_locally(&local);
    hr_transport *transport = NULL;
    require(!hr_dial(&transport, &local.service.daemon->gates[0].address, "", NULL));
    hr_transport_limit(transport, INFINITY, INFINITY);
    hr_hello hello = {.ranks = 1};
    hr_epoch_request request = {.epoch = 1, .checksum = 2, .maps = 1};
    hr_frame frame = {0};
    hr_welcome welcome;
    require(!hr_frame_send(transport, HR_FRAME_HELLO, &hello, sizeof hello, NULL, 0, NULL) &&
            !hr_frame_receive(transport, &frame, NULL) &&
            !hr_transport_receive(transport, &welcome, sizeof welcome, NULL) &&
            !hr_frame_send(transport, HR_FRAME_EPOCH, &request, sizeof request, NULL, 0, NULL) &&
            !hr_frame_receive(transport, &frame, NULL));
    bool was_kept = keeps_its_job(&local, 1.2);
    transport->destroy(transport);
    assert_false(keeps_its_job(&local, INFINITY));
    stop_locally(&local);
    assert_true(frame.type == HR_FRAME_REFUSAL && was_kept);
}

static void a_stopped_job_has_no_recent_progress(void **state) {
    (void)state;
    const hr_connection stopped = {.older = {.time = 100},
                                   .newer = {.time = 105, .samples = 500, .worth = 5},
                                   .now = {.time = 108, .samples = 800, .worth = 8}};
    assert_int_equal(hr_recent_progress(&stopped, 108).samples, 800);
    assert_true(hr_recent_progress(&stopped, 108).time == 8);
    assert_int_equal(hr_recent_progress(&stopped, 116).samples, 300);
    assert_int_equal(hr_recent_progress(&stopped, 122).samples, 0);
    assert_true(hr_recent_progress(&stopped, 152).worth == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jobs_lose_nothing_while_the_daemon_stops_and_starts),
        cmocka_unit_test(a_stopped_job_has_no_recent_progress),
        cmocka_unit_test(a_job_does_not_hang_up_while_it_reads_the_arena),
        cmocka_unit_test(a_refused_job_that_maps_the_arena_is_left_to_hang_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

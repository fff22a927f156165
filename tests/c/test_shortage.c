/* Each allocation, mapping, descriptor and thread of a whole run fails in turn. The run must either
 * be right or say what it lacked, and leave nothing; LeakSanitizer watches the memory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <png.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loader/private.h"
#include "sched/sim/simulator.h"
#include "tests/c/files.h"
#include "workers/collate.h"
#include "workers/ops/parallel.h"
#include "workers/port.h"
#include "workers/routines/routine.h"

#define KEYS 8
#define BATCH 2
#define WORKERS 2
#define SIDE 128 /* so that batches come from the buffer pool */

static atomic_long calls_left = -1;

static bool fails(void) {
    if (atomic_fetch_sub(&calls_left, 1))
        return false;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, ...)                                                 \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return fails() ? (failure) : __real_##name(__VA_ARGS__);                                   \
    }

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t size), size)
WRAP(void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int file, off_t from),
     at, size, access, flags, file, from)
WRAP(int, ftruncate, -1, (int file, off_t size), file, size)
WRAP(int, fallocate, -1, (int file, int mode, off_t from, off_t size), file, mode, from, size)
WRAP(int, memfd_create, -1, (const char *name, unsigned flags), name, flags)
WRAP(int, eventfd, -1, (unsigned count, int flags), count, flags)
WRAP(int, epoll_create1, -1, (int flags), flags)
WRAP(int, epoll_ctl, -1, (int poller, int action, int file, void *event), poller, action, file, event)
WRAP(int, pthread_create, EAGAIN, (pthread_t *id, const void *how, void *(*run)(void *), void *with),
     id, how, run, with)
WRAP(int, pthread_cond_init, ENOMEM, (pthread_cond_t *condition, const void *how), condition, how)
WRAP(int, pthread_mutex_init, ENOMEM, (pthread_mutex_t *lock, const void *how), lock, how)
/* clang-format on */

static char path[] = "/tmp/headrace-shortage-XXXXXX";

typedef struct run {
    hr_loader *loader;
    hr_error error;
    size_t delivered;
    bool with_processes;
    pthread_t workers[WORKERS + 1];
    int sockets[WORKERS + 1];
    bool started[WORKERS + 1];
} run;

/* A worker of the protocol. The sample is its key; the key 3 kills it. */
static void *serve(void *argument) {
    int socket = *(int *)argument;
    hr_port port;
    bool alive = !hr_port_open(&port, socket, NULL);
    while (alive && !hr_port_next_assignment(&port, NULL)) {
        for (const hr_task *task = NULL; alive && (task = hr_port_claim(&port));) {
            alive = task->key != 3;
            hr_write_plain(hr_port_writer(&port), HR_KIND_INTEGER, (uint64_t)task->key);
            if (alive)
                hr_port_finish_task(&port, HR_RESULT_VALUE);
        }
        alive = alive && !hr_port_finish_assignment(&port, HR_RESULT_VALUE, NULL);
    }
    hr_port_close(&port);
    close(socket);
    return NULL;
}

static hr_status recruit(run *self, size_t slot) {
    int ends[2];
    require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    self->sockets[slot] = ends[1];
    require(!__real_pthread_create(&self->workers[slot], NULL, serve, &self->sockets[slot]));
    self->started[slot] = true;
    return hr_loader_attach(self->loader, slot, ends[0], &self->error);
}

static void join(run *self, size_t slot) {
    require(!self->started[slot] || !pthread_join(self->workers[slot], NULL));
    self->started[slot] = false;
}

static hr_status do_chore(run *self) {
    hr_loader_state state = hr_loader_describe(self->loader);
    if (state.lost_slot != HR_NO_SLOT) {
        join(self, state.lost_slot);
        hr_loader_reap(self->loader, state.lost_slot, "it has died", false);
    } else if (state.vacant_slot != HR_NO_SLOT) {
        return recruit(self, state.vacant_slot);
    } else if (state.has_failure) {
        hr_key key;
        hr_value problem = {0};
        hr_status status = hr_loader_next_failure(self->loader, &key, &problem);
        hr_value_free(&problem);
        if (!status)
            status = hr_loader_resolve_failure(self->loader, &(hr_key){103, "name", 4, 0, {0}});
        if (status)
            return HR_FAIL(&self->error, status, "no memory to resolve a failure");
    }
    return HR_OK;
}

static hr_status create(run *self) {
    hr_settings settings = {HR_ORDER_SAMPLES, WORKERS, 64, 1 << 30, 0, true, 0, 0, {0}};
    if (self->with_processes) {
        hr_history *history = hr_history_create(0);
        if (!history)
            return HR_FAIL(&self->error, HR_ERROR_MEMORY, "no memory for a history");
        hr_status status =
            hr_loader_create_with(&self->loader, NULL, &settings,
                                  &(hr_process_settings){.tolerant = true}, history, &self->error);
        hr_history_release(history);
        return status;
    }
    const char *paths[KEYS];
    int64_t labels[KEYS];
    for (size_t key = 0; key < KEYS; key++) {
        paths[key] = path;
        labels[key] = (int64_t)key;
    }
    hr_image_recipe recipe = {
        .steps = {{.kind = HR_STEP_PAD, .padding = {9, 9, 9, 9}, .pad_mode = HR_PAD_EDGE},
                  {.kind = HR_STEP_GAUSSIAN_BLUR, .height = 3, .width = 3, .scale = {1, 1}},
                  {.kind = HR_STEP_RESIZE, .height = SIDE, .width = SIDE - 9},
                  {.kind = HR_STEP_CENTER_CROP, .height = SIDE, .width = SIDE}},
        .step_count = 4,
        .deviation = {1, 1, 1},
        .max_pixels = 1 << 20};
    hr_source *source = NULL;
    hr_status status = hr_source_create_images(&source, paths, labels, KEYS, &recipe, &self->error);
    if (!status)
        status = hr_loader_create(&self->loader, source, &settings, &self->error);
    hr_source_release(source);
    return status;
}

static void check(run *self, hr_batch *batch) {
    hr_array labels;
    require(hr_batch_field(batch, self->with_processes ? 0 : 1, &labels));
    for (size_t index = 0; index < BATCH; index++) {
        int64_t key = hr_batch_key(batch, index);
        assert_int_equal(((int64_t *)labels.data)[index],
                         self->with_processes && key == 3 ? 103 : key);
    }
    self->delivered += BATCH;
    hr_batch_release(batch);
}

static hr_status run_epoch(run *self) {
    hr_loader_begin_epoch(self->loader);
    hr_status status = HR_OK;
    for (int64_t key = 0; !status && key < KEYS; key += BATCH)
        status = hr_loader_submit(self->loader, (int64_t[]){key, key + 1}, BATCH, &self->error);
    hr_loader_end_of_keys(self->loader);
    while (status <= HR_AGAIN) {
        hr_batch *batch = NULL;
        status = do_chore(self);
        if (!status)
            status = hr_loader_next(self->loader, INFINITY, &batch, &self->error);
        if (batch)
            check(self, batch);
    }
    return status;
}

static size_t count_entries(const char *folder) {
    DIR *listing = opendir(folder);
    require(listing);
    size_t count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static void fail_each_call_in_turn(bool with_processes) {
    size_t descriptors = count_entries("/proc/self/fd");
    size_t refusals = 0;
    for (long call = 0, left = -1; left < 0; call++) {
        run self = {.with_processes = with_processes};
        atomic_store(&calls_left, call);
        hr_status status = create(&self);
        if (!status)
            status = run_epoch(&self);
        hr_loader_destroy(self.loader);
        for (size_t slot = 0; slot <= WORKERS; slot++)
            join(&self, slot);
        left = atomic_exchange(&calls_left, -1);
        if (status == HR_END)
            assert_int_equal(self.delivered, KEYS);
        else
            assert_true(left < 0 && self.error.status == status && strlen(self.error.message) > 10);
        refusals += status != HR_END;
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    }
    assert_true(refusals > 40);
}

static void threads_run_short(void **state) {
    (void)state;
    static const uint8_t pixels[20 * 20 * 3];
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = 20, .height = 20, .format = PNG_FORMAT_RGB};
    require(!close(mkstemp(path)) && png_image_write_to_file(&image, path, 0, pixels, 0, NULL));
    fail_each_call_in_turn(false);
    assert_int_equal(unlink(path), 0);
}

static void processes_run_short(void **state) {
    (void)state;
    fail_each_call_in_turn(true);
}

static hr_status create_routine(hr_routine **routine, int kind, hr_error *error) {
    const hr_volume_recipe volume = {{4, 4, 4}, .foreground = 1};
    const hr_speech_recipe speech = {{16000, 8, 64, 64, 32, 0, 8000, false, 1}, .splice = 1};
    const hr_image_recipe image = {.deviation = {1, 1, 1}, .max_pixels = 100};
    if (kind == 2)
        return hr_detection_routine(routine, &image, true, (hr_store_file){0}, error);
    return kind ? hr_speech_routine(routine, &speech, error)
                : hr_volume_routine(routine, &volume, (hr_store_file){0}, error);
}

static void routines_run_short(void **state) {
    (void)state;
    static const char sound[124] = ".snd\0\0\0\x18\0\0\0\x64\0\0\0\3\0\0\x1f\x40\0\0\0\1";
    static const int32_t scene[16] = {[2] = 5, [3] = 5, [4] = 1}; /* with one empty object */
    named_file cube = make_cube(6, true, true);
    hr_random random;
    hr_random_seed(&random, 0);
    const hr_input inputs[] = {
        {.place = {cube.path, AT_FDCWD, .size = HR_WHOLE_FILE},
         .detail = {(uint8_t *)cube.path, strlen(cube.path) + 1},
         .random = &random,
         .threads = 1},
        {.place.head = {(const uint8_t *)sound, sizeof sound}, .random = &random},
        {.detail = {(const uint8_t *)scene, sizeof scene}}};
    size_t descriptors = count_entries("/proc/self/fd");
    for (int kind = 0; kind < 3; kind++)
        for (long call = 0, left = -1; left < 0; call++) {
            hr_routine *routine = NULL;
            void *local = NULL;
            hr_scratch record = {0};
            hr_draft draft;
            hr_writer writer;
            hr_error error;
            atomic_store(&calls_left, call);
            hr_status status = create_routine(&routine, kind, &error);
            if (!status)
                status = hr_routine_run(routine, &local, &inputs[kind], &draft, &error);
            if (!status)
                status = hr_draft_write_to(&draft, &record, &writer, &error);
            left = atomic_exchange(&calls_left, -1);
            assert_int_equal(status, left < 0 ? HR_ERROR_MEMORY : HR_OK);
            assert_true(left < 0 || call > 4);
            hr_scratch_free(&record);
            hr_routine_free_local(local);
            hr_routine_release(routine);
            assert_int_equal(count_entries("/proc/self/fd"), descriptors);
        }
    close(cube.descriptor);
}

static hr_status note_thread(void *seen, size_t index, size_t thread, hr_error *error) {
    (void)error;
    ((size_t *)seen)[index] = thread + 1;
    return HR_OK;
}

static void without_threads_for_a_team_the_caller_does_the_work(void **state) {
    (void)state;
    size_t seen[1000] = {0};
    atomic_store(&calls_left, 2);
    assert_int_equal(hr_parallel(COUNT_OF(seen), 3, note_thread, seen, NULL), HR_OK);
    assert_true(atomic_exchange(&calls_left, -1) < 0);
    for (size_t index = 0; index < COUNT_OF(seen); index++)
        assert_int_equal(seen[index], 1);
}

static void the_simulator_runs_short(void **state) {
    (void)state;
    const double costs[] = {1, 1, 9, 1, 2, 1, 1};
    for (hr_policy policy = 0; policy <= HR_POLICY_MINATO; policy++) {
        size_t refusals = 0;
        for (long call = 0, left = -1; left < 0; call++) {
            hr_sim_result result;
            atomic_store(&calls_left, call);
            bool done = hr_simulate(&(hr_scenario){policy, costs, COUNT_OF(costs), 2, 3, 2, 1, 0, 2,
                                                   0.1, 0.1, 0.03, 1, 0.1, 0},
                                    &result);
            left = atomic_exchange(&calls_left, -1);
            assert_true(done ? result.first_idleness > 0 : left < 0);
            refusals += !done;
        }
        assert_true(refusals > 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_run_short), cmocka_unit_test(processes_run_short),
        cmocka_unit_test(routines_run_short),
        cmocka_unit_test(without_threads_for_a_team_the_caller_does_the_work),
        cmocka_unit_test(the_simulator_runs_short)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

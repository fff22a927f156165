/* The loader with workers at the far end of real sockets and their own mappings of the arena. They
 * are threads here, so that the sanitizers see both sides. */
#include <math.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loader/private.h"
#include "tests/c/support.h"
#include "workers/collate.h"
#include "workers/port.h"

#define KEYS 600
#define BATCH 6
#define WORKERS 3
#define NO_KEY (-1)
#define BAD(key) ((key) % 50 == 7 && (key) < KEYS)

typedef struct crew crew;

typedef struct member {
    crew *crew;
    pthread_t thread;
    int socket;
    bool started;
    uint64_t random;
} member;

struct crew {
    int64_t held, fatal, immobile;
    gate release;
    bool tolerant;      /* BAD keys fail; the odd ones of them are replaced, the others skipped */
    uint64_t mortality; /* a worker dies at one in this many chances; or 0 */
    member members[WORKERS + 1];
    size_t deaths;
    hr_loader *loader;
    int64_t drawn, guessed;
};

#define CREW                                                                                       \
    { .held = NO_KEY, .fatal = NO_KEY, .immobile = NO_KEY, .release = CLOSED_GATE }

static uint8_t filler[1 << 20];

/* Now and then far larger than the grant that was guessed for it. */
static size_t size_for(int64_t key) {
    return key % 97 == 5 ? sizeof filler : (size_t)key;
}

static bool write_sample(hr_port *port, int64_t key) {
    do {
        hr_writer *writer = hr_port_writer(port);
        hr_write_plain(writer, HR_KIND_TUPLE, 2);
        hr_write_plain(writer, HR_KIND_INTEGER, (uint64_t)key);
        hr_write_string(writer, HR_KIND_BYTES, filler, size_for(key));
    } while (!hr_writer_fits(&port->writer) && hr_port_grow(port, NULL) == HR_OK);
    return hr_writer_fits(&port->writer);
}

/* The key as its record gives it, or NO_KEY. */
static int64_t read_sample(hr_port *port, hr_span record) {
    hr_reader reader;
    hr_node key;
    hr_node bytes;
    bool whole = !hr_port_read(port, record, &reader, NULL) && hr_read(&reader, &key) &&
                 hr_read(&reader, &key) && hr_read(&reader, &bytes) &&
                 bytes.count == size_for(key.integer) &&
                 !memcmp(bytes.array.data, filler, bytes.count);
    return whole ? key.integer : NO_KEY;
}

static bool dies(member *self) {
    return self->crew->mortality && !random_below(&self->random, self->crew->mortality);
}

static bool fail_task(hr_port *port) {
    hr_write_string(hr_port_writer(port), HR_KIND_TEXT, "bad", 3);
    if (!hr_writer_fits(&port->writer))
        return hr_port_grow(port, NULL) == HR_OK && fail_task(port);
    if (port->assignment.type == HR_MESSAGE_COLLATE)
        return hr_port_finish_assignment(port, HR_RESULT_ERROR, NULL) == HR_OK;
    hr_port_finish_task(port, HR_RESULT_ERROR);
    return true;
}

static bool do_task(member *self, hr_port *port, const hr_task *task) {
    crew *team = self->crew;
    if (!task->record.size && task->key == team->held)
        gate_pass(&team->release);
    if (task->key == team->fatal || dies(self))
        return false;
    if (team->tolerant && BAD(task->key))
        return fail_task(port);
    bool writes = port->assignment.type == HR_MESSAGE_SAMPLES && task->key != team->immobile;
    if ((writes && !write_sample(port, task->key)) || dies(self))
        return false;
    hr_port_finish_task(port, writes ? HR_RESULT_VALUE : HR_RESULT_IMMOBILE);
    return true;
}

static bool do_assignment(member *self, hr_port *port) {
    bool collating = port->assignment.type == HR_MESSAGE_COLLATE;
    int64_t keys[BATCH];
    int64_t count = 0;
    for (const hr_task *task = NULL; port->sheet && (task = hr_port_claim(port));) {
        if (collating)
            keys[count++] = task->record.size ? read_sample(port, task->record) : task->key;
        if (!do_task(self, port, task))
            return false;
    }
    if (!port->sheet)
        return true;
    hr_node batch = {.kind = HR_KIND_TENSOR,
                     .count = (size_t)count * sizeof keys[0],
                     .array = {keys, {HR_SIGNED, 64}, 1, {count}}};
    if (collating)
        hr_write(hr_port_writer(port), &batch);
    return !dies(self) && hr_port_finish_assignment(port, HR_RESULT_VALUE, NULL) == HR_OK;
}

static void *serve(void *argument) {
    member *self = argument;
    hr_port port;
    bool alive = hr_port_open(&port, self->socket, NULL) == HR_OK;
    while (alive)
        alive = hr_port_next_assignment(&port, NULL) == HR_OK && !dies(self) &&
                do_assignment(self, &port) && !dies(self);
    hr_port_close(&port);
    close(self->socket);
    return NULL;
}

static void open_loader(crew *team, hr_order order, hr_process_settings processes,
                        uint64_t budget) {
    hr_settings settings = {order, WORKERS, 1000, budget, 6, true, 0, 0, {0}};
    hr_history *history = hr_history_create(KEYS);
    require(history);
    assert_int_equal(
        hr_loader_create_with(&team->loader, NULL, &settings, &processes, history, NULL), HR_OK);
    hr_history_release(history);
    hr_loader_begin_epoch(team->loader);
}

static void close_loader(crew *team) {
    hr_loader_destroy(team->loader);
    for (size_t index = 0; index <= WORKERS; index++)
        if (team->members[index].started)
            assert_int_equal(pthread_join(team->members[index].thread, NULL), 0);
}

static bool is_replaced(int64_t key) {
    return key / 50 % 2;
}

/* False if there is nothing to do. */
static bool do_chore(crew *team) {
    hr_loader_state state = hr_loader_describe(team->loader);
    hr_key key;
    hr_value problem;
    if (state.lost_slot != HR_NO_SLOT) {
        member *dead = &team->members[state.lost_slot];
        require(!pthread_join(dead->thread, NULL));
        dead->started = false;
        team->deaths++;
        hr_loader_reap(team->loader, state.lost_slot, "it has died", team->mortality);
    } else if (state.vacant_slot != HR_NO_SLOT) {
        int ends[2];
        require(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
        member *recruit = &team->members[state.vacant_slot];
        *recruit =
            (member){team, 0, ends[1], true, hr_scramble(team->deaths * 8 + state.vacant_slot)};
        require(!pthread_create(&recruit->thread, NULL, serve, recruit));
        assert_int_equal(hr_loader_attach(team->loader, state.vacant_slot, ends[0], NULL), HR_OK);
    } else if (!hr_loader_next_failure(team->loader, &key, &problem)) {
        hr_value_free(&problem);
        hr_key other = {.number = key.number + KEYS};
        assert_int_equal(
            hr_loader_resolve_failure(team->loader, is_replaced(key.number) ? &other : NULL),
            HR_OK);
    } else {
        return false;
    }
    return true;
}

static void supply(crew *team) {
    while (do_chore(team))
        continue;
    while (team->drawn < KEYS && hr_loader_wanted(team->loader)) {
        int64_t keys[BATCH];
        for (size_t index = 0; index < BATCH; index++)
            keys[index] = team->drawn++;
        assert_int_equal(hr_loader_submit(team->loader, keys, BATCH, NULL), HR_OK);
    }
    if (team->drawn == KEYS)
        hr_loader_end_of_keys(team->loader);
    /* The first guesses are right, the next nearly so, and the rest wrong. */
    for (int64_t next = 0;
         (next = team->guessed) < 30 && hr_loader_describe(team->loader).guesses_wanted;
         team->guessed++) {
        hr_key keys[BATCH] = {0};
        for (int64_t index = 0; index < BATCH; index++)
            keys[index].number = next * BATCH + index + (next >= 6 || (next >= 3 && index == 2));
        assert_int_equal(
            hr_loader_guess(team->loader, keys, BATCH, (uint64_t)next, next >= 3, NULL), HR_OK);
    }
}

/* Takes batches until one does not come, and returns the last status. */
static hr_status take(crew *team, size_t batches, bool *seen) {
    while (batches) {
        supply(team);
        hr_batch *batch = NULL;
        hr_status status = hr_loader_next(team->loader, INFINITY, &batch, NULL);
        if (status == HR_AGAIN)
            continue;
        if (status)
            return status;
        hr_array keys;
        require(hr_batch_field(batch, 0, &keys) && hr_batch_size(batch) == BATCH);
        int64_t present = 0;
        for (size_t index = 0; index < BATCH; index++) {
            int64_t key = hr_batch_key(batch, index);
            bool failed = team->tolerant && BAD(key);
            if (!failed || is_replaced(key))
                assert_int_equal(((int64_t *)keys.data)[present++], failed ? key + KEYS : key);
            assert_false(seen[key]);
            seen[key] = true;
        }
        assert_int_equal(keys.shape[0], present);
        hr_batch_release(batch);
        batches--;
    }
    return HR_OK;
}

static void run_two_epochs(crew *team) {
    for (int epoch = 0; epoch < 2; epoch++) {
        bool seen[KEYS] = {0};
        hr_loader_begin_epoch(team->loader);
        team->drawn = team->guessed = 0;
        assert_int_equal(take(team, KEYS / BATCH, seen), HR_OK);
    }
}

static void every_way_of_making_batches_delivers_each_key_once(void **state) {
    (void)state;
    for (unsigned round = 0; round < 24; round++) {
        crew team = CREW;
        unsigned way = round % 4;
        team.immobile = way == 3 ? 100 : NO_KEY;
        open_loader(
            &team, (hr_order)(round % 3),
            (hr_process_settings){.collate = way == 1, .whole_batches = way == 2, .spare = true},
            round / 12);
        bool seen[KEYS] = {0};
        assert_int_equal(take(&team, round, seen), HR_OK);
        run_two_epochs(&team);
        assert_int_equal(hr_loader_describe(team.loader).whole_batches, way >= 2);
        close_loader(&team);
    }
}

/* Its chunk is larger than the one batch that may stay behind. */
static void a_held_sample_does_not_hold_the_rest_of_its_chunk(void **state) {
    (void)state;
    for (int collate = 0; collate < 2; collate++) {
        crew team = CREW;
        team.held = 303;
        open_loader(&team, HR_ORDER_SAMPLES, (hr_process_settings){.collate = collate}, 0);
        bool seen[KEYS] = {0};
        assert_int_equal(take(&team, KEYS / BATCH - 1, seen), HR_OK);
        assert_false(seen[303]);
        gate_open(&team.release);
        assert_int_equal(take(&team, 1, seen), HR_OK);
        close_loader(&team);
    }
}

static void a_sample_that_kills_every_worker_costs_its_batch(void **state) {
    (void)state;
    for (int whole = 0; whole < 2; whole++) {
        crew team = CREW;
        team.fatal = 250;
        open_loader(&team, HR_ORDER_STRICT, (hr_process_settings){.whole_batches = whole}, 0);
        bool seen[KEYS] = {0};
        assert_int_equal(take(&team, 250 / BATCH, seen), HR_OK);
        assert_int_equal(take(&team, 1, seen), HR_ERROR_DATA);
        assert_int_equal(take(&team, KEYS / BATCH - 250 / BATCH - 1, seen), HR_OK);
        assert_int_equal(team.deaths, 3);
        close_loader(&team);
    }
}

static void nothing_is_lost_when_workers_die_and_samples_fail_anywhere(void **state) {
    (void)state;
    for (unsigned round = 0; round < 24; round++) {
        crew team = CREW;
        unsigned way = round % 4;
        team.immobile = way == 3 ? 100 : NO_KEY;
        team.mortality = 100 + round;
        team.tolerant = true;
        open_loader(&team, (hr_order)(round % 3),
                    (hr_process_settings){way == 1, way == 2, true, true, .cores = round % 2},
                    round / 12);
        bool seen[KEYS] = {0};
        assert_int_equal(take(&team, round, seen), HR_OK);
        run_two_epochs(&team);
        assert_true(team.deaths > 0);
        close_loader(&team);
    }
}

static void records_that_lie_about_themselves_are_refused(void **state) {
    (void)state;
    hr_node image = {
        .kind = HR_KIND_IMAGE, .count = 60, .array = {filler, {HR_UNSIGNED, 8}, 3, {2, 10, 3}}};
    hr_node strided = {.kind = HR_KIND_TENSOR,
                       .strided = true,
                       .count = 6,
                       .array = {filler, {HR_UNSIGNED, 8}, 2, {2, 3}}};
    const int64_t strides[][2] = {{1, 2}, {1, 3}, {-1, 2}, {1, 2}, {1, 2}, {1, 2}};
    for (size_t lie = 0; lie < COUNT_OF(strides); lie++) {
        uint8_t record[512] = {0};
        hr_writer writer = {.data = record, .capacity = sizeof record};
        memcpy(strided.strides, strides[lie], sizeof strides[lie]);
        memset(&image.finish.flip, lie == 3 ? 2 : 1, 1);
        if (lie == 5) /* endless rows of no pixels */
            image = (hr_node){.kind = HR_KIND_IMAGE,
                              .array = {filler, {HR_UNSIGNED, 8}, 3, {INT64_MAX / 16, 0, 3}}};
        hr_write_plain(&writer, HR_KIND_TUPLE, lie == 4 ? 3 : 2);
        hr_write(&writer, &strided);
        hr_write(&writer, &image);
        hr_value value;
        assert_int_equal(hr_detach((hr_reader){record, writer.size, 0}, NULL, &value),
                         lie ? HR_ERROR_DATA : HR_OK);
        hr_value_free(&value);
    }
}

static void a_damaged_record_is_never_read_past_its_end(void **state) {
    (void)state;
    uint8_t whole[512] = {0};
    hr_writer writer = {.data = whole, .capacity = sizeof whole};
    hr_write_plain(&writer, HR_KIND_DICT, 4);
    hr_write_string(&writer, HR_KIND_TEXT, "image", 5);
    hr_write(&writer, &(hr_node){.kind = HR_KIND_IMAGE,
                                 .count = 60,
                                 .array = {filler, {HR_UNSIGNED, 8}, 3, {2, 10, 3}}});
    hr_write_plain(&writer, HR_KIND_INTEGER, 7);
    hr_write_plain(&writer, HR_KIND_BOOL, 1);
    uint64_t random = 5;
    for (size_t size = 0; size <= writer.size; size++) {
        uint8_t *cut = zeroed(size, 1);
        memcpy(cut, whole, size);
        hr_reader readers[] = {{whole, writer.size, 0}, {cut, size, 0}};
        hr_value value;
        assert_int_equal(hr_collate(readers, 2, (hr_collation){0}, NULL, &value),
                         size == writer.size ? HR_OK : HR_ERROR_DATA);
        hr_value_free(&value);
        for (int flips = 0; size && flips < 8; flips++) {
            cut[random_below(&random, size)] ^= (uint8_t)(1 << random_below(&random, 3));
            hr_status status =
                hr_collate(&(hr_reader){cut, size, 0}, 1, (hr_collation){0}, NULL, &value);
            assert_true(status == HR_OK || status == HR_ERROR_DATA);
            hr_value_free(&value);
        }
        free(cut);
    }
}

int main(void) {
    uint64_t random = 6;
    random_fill(&random, filler, sizeof filler);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_making_batches_delivers_each_key_once),
        cmocka_unit_test(a_held_sample_does_not_hold_the_rest_of_its_chunk),
        cmocka_unit_test(a_sample_that_kills_every_worker_costs_its_batch),
        cmocka_unit_test(nothing_is_lost_when_workers_die_and_samples_fail_anywhere),
        cmocka_unit_test(records_that_lie_about_themselves_are_refused),
        cmocka_unit_test(a_damaged_record_is_never_read_past_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

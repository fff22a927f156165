/* A loader whose fetcher is a thread here. It fails some tries, answers in any order, and sends
 * each reply in pieces. */
#include <math.h>
#include <sys/socket.h>

#include "datasets/fetched.h"
#include "loader/catalog_source.h"
#include "loader/private.h"
#include "tests/c/files.h"

#define KEYS 240
#define BATCH 4
#define SIDE 4
#define URL "s3://bucket/cube.npy"

typedef struct fetcher {
    int socket;
    pthread_t thread;
    uint8_t cube[128 + SIDE * SIDE * SIDE];
    const char *url; /* that it says it has fetched */
    size_t replies;  /* after which it hangs up, within the next */
    uint64_t random;
} fetcher;

static bool send_in_pieces(fetcher *self, const uint8_t *data, size_t size) {
    for (size_t piece = 0; size; data += piece, size -= piece) {
        piece = 1 + random_below(&self->random, size);
        if (send(self->socket, data, piece, MSG_NOSIGNAL) != (ssize_t)piece)
            return false;
    }
    return true;
}

/* The cube's first voxel is the key. */
static bool reply_to(fetcher *self, const hr_fetch_order *order) {
    struct {
        hr_fetch_reply reply;
        hr_part_head head;
        uint8_t cube[sizeof self->cube];
    } whole = {.head = {HR_PART_BYTES, 0, sizeof self->cube,
                        crc32_z(0, (const Bytef *)self->url, strlen(self->url)), 0}};
    memcpy(whole.cube, self->cube, sizeof whole.cube);
    whole.cube[128] = (uint8_t)order->key;
    bool fails = !order->tries && order->key % 7 == 0;
    whole.reply = (hr_fetch_reply){.slot = order->slot,
                                   .answer = fails ? HR_ANSWER_FAULT : HR_ANSWER_FETCHED,
                                   .requests = 1,
                                   .size = sizeof whole - sizeof whole.reply};
    bool is_last = !self->replies--;
    return send_in_pieces(self, (const uint8_t *)&whole,
                          is_last ? sizeof whole - 9 : sizeof whole) &&
           !is_last;
}

static void *serve(void *argument) {
    fetcher *self = argument;
    hr_fetch_order orders[16];
    for (bool alive = true; alive;) {
        size_t count = 0;
        alive = recv(self->socket, orders, sizeof *orders, MSG_WAITALL) == sizeof *orders;
        for (count = alive;
             count < COUNT_OF(orders) && recv(self->socket, orders + count, sizeof *orders,
                                              MSG_PEEK | MSG_DONTWAIT) == sizeof *orders;)
            count += recv(self->socket, orders + count, sizeof *orders, 0) == sizeof *orders;
        while (alive && count--)
            alive = orders[count].cancels || reply_to(self, &orders[count]);
    }
    close(self->socket);
    return NULL;
}

static void attach(fetcher *self, hr_loader *loader, const char *url, size_t replies) {
    int ends[2];
    require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    *self = (fetcher){.socket = ends[1], .url = url, .replies = replies, .random = replies};
    named_file cube = make_cube(SIDE, false, false);
    require(pread(cube.descriptor, self->cube, sizeof self->cube, 0) == sizeof self->cube);
    close(cube.descriptor);
    require(!pthread_create(&self->thread, NULL, serve, self));
    require(!hr_loader_attach_fetcher(loader, ends[0], NULL));
}

static hr_loader *create(void) {
    static const char heap[] = "\0" URL;
    static const int64_t labels[KEYS];
    const hr_entries entries = {{.path = 1, .size = HR_WHOLE_FILE},
                                HR_ENTRY_FIELD(label),
                                {(const uint8_t *)labels, sizeof labels}};
    hr_routine *routine = NULL;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_settings settings = hr_settings_default();
    settings.workers = 2;
    require(!hr_volume_routine(&routine, &(hr_volume_recipe){0}, (hr_store_file){0}, NULL));
    require(!hr_source_create_catalog(&source, routine, &entries,
                                      (hr_bytes){(const uint8_t *)heap, sizeof heap},
                                      HR_LABEL_INTEGER, NULL));
    require(!hr_loader_create(&loader, source, &settings, NULL));
    hr_source_release(source);
    hr_routine_release(routine);
    return loader;
}

/* How many of the first batches came; each of the others was an error. */
static size_t run_epoch(hr_loader *loader, size_t batches) {
    hr_loader_begin_epoch(loader);
    for (int64_t key = 0; key < KEYS; key += BATCH)
        require(
            !hr_loader_submit(loader, (int64_t[]){key, key + 1, key + 2, key + 3}, BATCH, NULL));
    hr_loader_end_of_keys(loader);
    size_t good = 0;
    for (size_t number = 0; number < batches; number++) {
        hr_batch *batch = NULL;
        hr_array cubes;
        hr_status status = hr_loader_next(loader, INFINITY, &batch, NULL);
        require(status == HR_ERROR_DATA || (!status && hr_batch_field(batch, 0, &cubes)));
        for (size_t index = 0; !status && index < BATCH; index++)
            assert_int_equal(((float *)cubes.data)[index * SIDE * SIDE * SIDE],
                             BATCH * number + index);
        good += !status;
        hr_batch_release(batch);
    }
    return good;
}

static void each_sample_gets_its_own_bytes_also_after_an_abandoned_epoch(void **state) {
    (void)state;
    fetcher server;
    hr_loader *loader = create();
    attach(&server, loader, URL, SIZE_MAX);
    assert_int_equal(run_epoch(loader, 1), 1);
    assert_int_equal(run_epoch(loader, KEYS / BATCH), KEYS / BATCH);
    assert_true(hr_history_fetches(hr_loader_history(loader)).retries >= KEYS / 7);
    assert_int_equal(run_epoch(loader, 2), 2);
    hr_loader_destroy(loader);
    require(!pthread_join(server.thread, NULL));
}

static void a_fetcher_that_ends_within_a_reply_can_be_replaced(void **state) {
    (void)state;
    fetcher server;
    hr_loader *loader = create();
    attach(&server, loader, URL, 50);
    assert_true(run_epoch(loader, KEYS / BATCH) <= 50 / BATCH);
    require(!pthread_join(server.thread, NULL));
    assert_true(hr_loader_describe(loader).has_lost_fetcher);
    attach(&server, loader, URL, SIZE_MAX);
    assert_int_equal(run_epoch(loader, KEYS / BATCH), KEYS / BATCH);
    hr_loader_destroy(loader);
    require(!pthread_join(server.thread, NULL));
}

static void bytes_of_another_url_are_not_used(void **state) {
    (void)state;
    fetcher server;
    hr_loader *loader = create();
    attach(&server, loader, "s3://bucket/other.npy", SIZE_MAX);
    assert_int_equal(run_epoch(loader, KEYS / BATCH), 0);
    hr_loader_destroy(loader);
    require(!pthread_join(server.thread, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sample_gets_its_own_bytes_also_after_an_abandoned_epoch),
        cmocka_unit_test(a_fetcher_that_ends_within_a_reply_can_be_replaced),
        cmocka_unit_test(bytes_of_another_url_are_not_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

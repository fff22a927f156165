/* What several threads share while they make samples: the store, and OpenMP's teams. The samples
 * are compared with their references from Python. */
#include <fcntl.h>

#include "tests/c/files.h"
#include "workers/ops/parallel.h"
#include "workers/routines/routine.h"

#define THREADS 4
#define ITEMS 600
#define SIDE 130 /* so that a compressed cube has points to start from */

static hr_store_file make_store(size_t size) {
    hr_store_file file = {name_bytes("", 0, false).descriptor, size};
    require(!ftruncate(file.descriptor, (off_t)size));
    return file;
}

static void on_threads(void *(*run)(void *), void *argument) {
    pthread_t threads[THREADS];
    for (size_t index = 0; index < THREADS; index++)
        require(!pthread_create(&threads[index], NULL, run, argument));
    for (size_t index = 0; index < THREADS; index++)
        require(!pthread_join(threads[index], NULL));
}

static void *find_or_add(void *store) {
    for (uint64_t number = 0; number < ITEMS; number++) {
        hr_identity identity = {.inode = number};
        size_t size = 1 + number % 200;
        const uint8_t *found = hr_store_find(store, &identity);
        require(!found || (found[0] == (uint8_t)number && found[size - 1] == (uint8_t)number));
        void *item = found ? NULL : hr_store_reserve(store, size);
        if (item) {
            hr_store_publish(store, memset(item, (uint8_t)number, size), &identity);
            require(hr_store_find(store, &identity));
        }
    }
    return NULL;
}

static void a_store_fills_up_and_never_shows_half_an_item(void **state) {
    (void)state;
    for (size_t size = HR_SMALLEST_STORE; size < 2 << 20; size *= 4) {
        hr_store_file file = make_store(size);
        hr_store store;
        require(!hr_store_map(&store, file.descriptor, size, NULL) && !close(file.descriptor));
        on_threads(find_or_add, &store);
        assert_non_null(hr_store_find(&store, &(hr_identity){.inode = 0}));
        assert_true(hr_store_find(&store, &(hr_identity){.inode = ITEMS - 1}) ||
                    hr_store_room(&store) < 200);
        assert_null(hr_store_find(&store, &(hr_identity){.inode = 0, .modified = 1}));
        assert_null(hr_store_reserve(&store, hr_store_room(&store) + 1));
        hr_store_unmap(&store);
    }
}

typedef struct tally {
    int runs[ITEMS];
    size_t by_thread[THREADS];
    size_t failing;
} tally;

static hr_status count_piece(void *context, size_t index, size_t thread, hr_error *error) {
    tally *self = context;
    self->runs[index]++;
    self->by_thread[thread]++;
    return index == self->failing ? HR_FAIL(error, HR_ERROR_DATA, "piece %zu", index) : HR_OK;
}

static void each_piece_runs_once_unless_one_fails(void **state) {
    (void)state;
    for (size_t threads = 1; threads <= THREADS; threads++) {
        tally all = {.failing = ITEMS};
        assert_int_equal(hr_parallel(ITEMS, threads, count_piece, &all, NULL), HR_OK);
        for (size_t index = 0; index < ITEMS; index++)
            assert_int_equal(all.runs[index], 1);
        hr_error error;
        assert_int_equal(hr_parallel(ITEMS, threads, count_piece, &(tally){.failing = 7}, &error),
                         HR_ERROR_DATA);
        assert_string_equal(error.message, "piece 7");
    }
}

static uint64_t digest_of_patch(const hr_routine *routine, const char *path, uint64_t seed,
                                size_t threads) {
    hr_random random;
    hr_random_seed(&random, seed);
    hr_input input = {.place = {path, AT_FDCWD, .size = HR_WHOLE_FILE},
                      .detail = {(const uint8_t *)path, strlen(path) + 1},
                      .random = &random,
                      .threads = threads};
    void *local = NULL;
    hr_draft draft;
    hr_scratch record = {0};
    hr_writer writer;
    require(!hr_routine_run(routine, &local, &input, &draft, NULL) &&
            !hr_draft_write_to(&draft, &record, &writer, NULL));
    uint64_t digest = 0;
    hr_reader reader = {writer.data, writer.size, 0};
    for (hr_node node; hr_read(&reader, &node);)
        if (hr_kind_is_array(node.kind))
            digest = crc32(digest, node.array.data, (uInt)node.count);
    hr_scratch_free(&record);
    hr_routine_free_local(local);
    return digest;
}

typedef struct trial {
    hr_routine *routine;
    named_file cube;
    uint64_t digests[THREADS];
    atomic_size_t next;
} trial;

static void *cut_patch(void *argument) {
    trial *self = argument;
    size_t seed = atomic_fetch_add(&self->next, 1);
    require(digest_of_patch(self->routine, self->cube.path, seed, 3) == self->digests[seed]);
    return NULL;
}

static void a_patch_depends_neither_on_threads_nor_on_the_layout(void **state) {
    (void)state;
    const hr_volume_recipe recipe = {{20, 9, SIDE + 3}, 0.8, 0.5, 0.5, 1, {0, 2}, 1, true};
    trial self = {0};
    for (int form = 0; form < 3; form++) {
        hr_store_file store = make_store(1 << 22);
        require(!hr_volume_routine(&self.routine, &recipe, store, NULL));
        self.cube = make_cube(SIDE, form == 1, form == 2);
        for (size_t seed = 0; !form && seed < THREADS; seed++)
            self.digests[seed] = digest_of_patch(self.routine, self.cube.path, seed, 1);
        atomic_store(&self.next, 0);
        on_threads(cut_patch, &self);
        hr_routine_release(self.routine);
        require(!close(store.descriptor) && !close(self.cube.descriptor));
    }
    assert_int_not_equal(self.digests[0], self.digests[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_store_fills_up_and_never_shows_half_an_item),
        cmocka_unit_test(each_piece_runs_once_unless_one_fails),
        cmocka_unit_test(a_patch_depends_neither_on_threads_nor_on_the_layout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

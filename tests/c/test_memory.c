/* The arena, the buffers of delivered batches, and the machine's limits. */
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader/device/launcher.h"
#include "loader/device/machine.h"
#include "tests/c/support.h"
#include "workers/arena.h"
#include "workers/buffer.h"
#include "workers/ops/bits.h"

static void blocks_never_overlap_and_their_space_is_reused(void **state) {
    (void)state;
    hr_arena arena;
    assert_int_equal(hr_arena_init(&arena, NULL), HR_OK);
    hr_mapping worker = {.file = dup(arena.mapping.file)};
    hr_block *blocks[64] = {0};
    uint64_t random = 2;
    uint64_t highest = 0;
    for (int turn = 0; turn < 20000; turn++) {
        size_t index = random_below(&random, COUNT_OF(blocks));
        hr_arena_release(&arena, blocks[index]);
        uint64_t size = 1 + random_below(&random, (uint64_t)1 << random_between(&random, 4, 22));
        hr_block *block = blocks[index] = hr_arena_take(&arena, size, NULL);
        require(block && block->size >= size);
        if (turn % 3 == 0)
            hr_arena_trim(&arena, block, size / 2);
        for (size_t other = 0; other < COUNT_OF(blocks); other++)
            if (other != index && blocks[other])
                assert_true(blocks[other]->offset >= block->offset + block->size ||
                            block->offset >= blocks[other]->offset + blocks[other]->size);
        block->data[block->size - 1] = (uint8_t)turn;
        const uint8_t *seen = hr_mapping_at(&worker, block->offset, block->size);
        require(seen);
        assert_int_equal(seen[block->size - 1], (uint8_t)turn);
        highest = arena.top > highest ? arena.top : highest;
    }
    /* Over 4 GiB went through it, and about 14 MiB is live at a time. */
    assert_in_range(highest, HR_FIRST_SEGMENT, 64 << 20);
    assert_null(hr_mapping_at(&worker, HR_FIRST_SEGMENT - 1, 2));
    assert_null(hr_mapping_at(&worker, UINT64_MAX, 2));
    hr_error error;
    assert_null(hr_arena_take(&arena, UINT64_MAX, &error));
    assert_int_equal(error.status, HR_ERROR_MEMORY);
    hr_mapping_close(&worker);
    hr_arena_free(&arena);
}

static void buffers_are_reused_and_outlive_their_pool(void **state) {
    (void)state;
    hr_buffer_pool *pool = hr_buffer_pool_create(NULL, NULL);
    require(pool);
    hr_buffer_pool_limit(pool, 3 << 20);
    hr_buffer *first = hr_buffer_take(pool, 1 << 20);
    require(first);
    memset(first->data, 7, 1 << 20);
    hr_buffer_release(first);
    hr_buffer *second = hr_buffer_take(pool, (1 << 20) - 100);
    hr_buffer *small = hr_buffer_take(pool, 10);
    require(second && small);
    assert_int_equal((uintptr_t)small->data % 64, 0);
    assert_null(hr_buffer_take(pool, SIZE_MAX));
    hr_buffer_pool_close(pool);
    assert_int_equal(((uint8_t *)second->data)[12345], 7);
    hr_buffer_release(second);
    hr_buffer_release(small);
}

static void a_buffer_that_is_too_short_grows_and_keeps_its_pages(void **state) {
    (void)state;
    hr_buffer_pool *pool = hr_buffer_pool_create(NULL, NULL);
    require(pool);
    hr_buffer_pool_limit(pool, 64 << 20);
    for (size_t size = 1 << 20; size <= 8 << 20; size += 1 << 20) {
        hr_buffer *buffer = hr_buffer_take(pool, size);
        require(buffer);
        assert_int_equal(hr_buffer_pool_bytes(pool), size);
        assert_int_equal(*(uint8_t *)buffer->data, (size >> 20) - 1);
        memset(buffer->data, (int)(size >> 20), size);
        hr_buffer_release(buffer);
    }
    hr_buffer_pool_close(pool);
}

static void packed_bits_come_back_as_they_were(void **state) {
    (void)state;
    uint64_t random = 3;
    for (size_t count = 1; count < 600; count++) {
        uint8_t *bytes = zeroed(count, 1);
        uint8_t *packed = memset(zeroed(hr_packed_size(count), 1), 0xff, hr_packed_size(count));
        uint8_t *again = memset(zeroed(count, 1), 0xff, count);
        for (size_t index = 0; index < count; index++)
            bytes[index] = !random_below(&random, count % 3 ? 2 : 100);
        hr_bits_pack(bytes, count, packed);
        hr_bits_unpack(packed, count, again);
        assert_memory_equal(bytes, again, count);
        free(bytes);
        free(packed);
        free(again);
    }
}

static void put_file(const char *root, const char *name, const char *text) {
    char path[512];
    require(snprintf(path, sizeof path, "%s/%s", root, name) < (int)sizeof path);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    require(file && fputs(text, file) >= 0 && !fclose(file));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void free_memory_is_the_least_of_all_limits(void **state) {
    (void)state;
    char root[] = "/tmp/headrace-test-XXXXXX";
    require(mkdtemp(root));
    assert_int_equal(hr_free_memory(root), UINT64_MAX);
    put_file(root, "proc/meminfo", "MemTotal: 9999999 kB\nMemAvailable:    8000 kB\n");
    assert_int_equal(hr_free_memory(root), 8192000);

    put_file(root, "proc/self/cgroup", "0::/job/step\n");
    put_file(root, "sys/fs/cgroup/job/step/memory.max", "max\n");
    assert_int_equal(hr_free_memory(root), 8192000);
    put_file(root, "sys/fs/cgroup/job/memory.max", "5000\n");
    put_file(root, "sys/fs/cgroup/job/memory.current", "3000\n");
    put_file(root, "sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 600\nactive_file 400\n");
    assert_int_equal(hr_free_memory(root), 3000);
    put_file(root, "sys/fs/cgroup/job/step/memory.high", "2500\n");
    assert_int_equal(hr_free_memory(root), 2500);

    put_file(root, "proc/self/cgroup", "5:cpu:/\n4:memory:/docker/known-only-to-the-host\n");
    put_file(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
    put_file(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "200\n");
    assert_int_equal(hr_free_memory(root), 500);
    put_file(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n");
    assert_int_equal(hr_free_memory(root), 0);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void the_cores_are_a_share_of_the_quota(void **state) {
    (void)state;
    char root[] = "/tmp/headrace-test-XXXXXX";
    require(mkdtemp(root) && !setenv("LOCAL_WORLD_SIZE", "1", 1));
    size_t cores = hr_own_cores(root);
    put_file(root, "proc/self/cgroup", "0::/job\n");
    put_file(root, "sys/fs/cgroup/job/cpu.max", "max 100000\n");
    assert_int_equal(hr_own_cores(root), cores);
    put_file(root, "sys/fs/cgroup/cpu.max", "110000 100000\n");
    assert_int_equal(hr_own_cores(root), 1);

    put_file(root, "proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/job\n");
    put_file(root, "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    put_file(root, "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(hr_own_cores(root), cores);
    require(!setenv("LOCAL_WORLD_SIZE", "2", 1));
    assert_int_equal(hr_own_cores(root), cores > 1 ? cores / 2 : 1);
    require(!unsetenv("LOCAL_WORLD_SIZE"));
    put_file(root, "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "5000\n");
    assert_int_equal(hr_own_cores(root), 1);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static void a_rank_shares_its_cpus_only_with_those_that_are_bound_to_them(void **state) {
    (void)state;
    const struct {
        hr_launch launch;
        uint64_t own, quota, cores;
    } cases[] = {
        {{8, 96, 12}, 12, UINT64_MAX, 12}, /* Slurm, which has bound each task */
        {{8, 96, 12}, 96, UINT64_MAX, 12}, /* and without binding */
        {{8, 128, 0}, 12, UINT64_MAX, 12}, /* on a part of a node */
        {{8, 96, 0}, 48, UINT64_MAX, 12},  /* mpirun or torchrun, bound to sockets */
        {{8, 96, 0}, 1, UINT64_MAX, 1},    /* or to cores */
        {{8, 16, 0}, 16, UINT64_MAX, 2},   /* torchrun under taskset */
        {{8, 0, 0}, 96, UINT64_MAX, 12},   /* Lightning */
        {{1, 96, 0}, 96, 12, 12},          /* a pod for each rank */
        {{4, 96, 0}, 96, 12, 3},           /* or for four */
        {{8, 4, 0}, 4, UINT64_MAX, 1},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_int_equal(
            hr_cores_of_rank(cases[index].launch, cases[index].own, cases[index].quota),
            cases[index].cores);
}

static void each_launcher_tells_its_local_ranks(void **state) {
    (void)state;
    char root[] = "/tmp/headrace-test-XXXXXX";
    require(mkdtemp(root));
    const char *devices[] = {"dev/nvidia0", "dev/nvidia1", "dev/nvidia2", "dev/nvidiactl"};
    for (size_t index = 0; index < COUNT_OF(devices); index++)
        put_file(root, devices[index], "");
    const struct {
        char *variables[4];
        uint64_t ranks, promised;
    } cases[] = {
        {{NULL}, 1, 0},
        {{"LOCAL_WORLD_SIZE=4", "WORLD_SIZE=16", "SLURM_STEP_TASKS_PER_NODE=1(x4)"}, 4, 0},
        {{"OMPI_COMM_WORLD_LOCAL_SIZE=2"}, 2, 0},
        {{"SLURM_STEP_TASKS_PER_NODE=8(x2),4", "SLURM_CPUS_PER_TASK=12"}, 8, 12},
        {{"SLURM_NTASKS_PER_NODE=1", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1"}, 2, 0},
        {{"WORLD_SIZE=8", "MASTER_ADDR=localhost"}, 8, 0},
        {{"WORLD_SIZE=6", "MASTER_ADDR=10.0.0.1"}, 3, 0},
        {{"WORLD_SIZE=6", "CUDA_VISIBLE_DEVICES=4,5"}, 2, 0},
        {{"WORLD_SIZE=6", "CUDA_VISIBLE_DEVICES="}, 1, 0},
    };
    char **before = environ;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        environ = (char **)cases[index].variables;
        hr_launch launch = hr_launch_read(root);
        environ = before;
        assert_int_equal(launch.ranks, cases[index].ranks);
        assert_int_equal(launch.promised, cases[index].promised);
    }
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_never_overlap_and_their_space_is_reused),
        cmocka_unit_test(buffers_are_reused_and_outlive_their_pool),
        cmocka_unit_test(a_buffer_that_is_too_short_grows_and_keeps_its_pages),
        cmocka_unit_test(packed_bits_come_back_as_they_were),
        cmocka_unit_test(free_memory_is_the_least_of_all_limits),
        cmocka_unit_test(a_rank_shares_its_cpus_only_with_those_that_are_bound_to_them),
        cmocka_unit_test(each_launcher_tells_its_local_ranks),
        cmocka_unit_test(the_cores_are_a_share_of_the_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

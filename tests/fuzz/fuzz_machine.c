/* The readers of /proc and of the cgroup files. An input is those files, with zeros between. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loader/device/machine.h"
#include "tests/fuzz/target.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static char root[] = "/tmp/headrace-fuzz-XXXXXX";
static int tree = -1;
static const char *const folders[] = {"proc",           "proc/self",     "sys",
                                      "sys/fs",         "sys/fs/cgroup", "sys/fs/cgroup/memory",
                                      "sys/fs/cgroup/a"};
static const char *const files[] = {"proc/meminfo",
                                    "proc/self/cgroup",
                                    "sys/fs/cgroup/a/memory.max",
                                    "sys/fs/cgroup/a/memory.current",
                                    "sys/fs/cgroup/a/memory.stat",
                                    "sys/fs/cgroup/memory/memory.limit_in_bytes",
                                    "sys/fs/cgroup/a/cpu.max"};

static void remove_tree(void) {
    for (size_t index = COUNT_OF(files); index--;)
        unlinkat(tree, files[index], 0);
    for (size_t index = COUNT_OF(folders); index--;)
        unlinkat(tree, folders[index], AT_REMOVEDIR);
    rmdir(root);
}

static void make_tree(void) {
    insist(mkdtemp(root) && !atexit(remove_tree));
    tree = open(root, O_PATH | O_DIRECTORY);
    for (size_t index = 0; index < COUNT_OF(folders); index++)
        insist(!mkdirat(tree, folders[index], 0700));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (tree < 0)
        make_tree();
    for (size_t index = 0; index < COUNT_OF(files); index++) {
        size_t length = size ? strnlen((const char *)data, size) : 0;
        /* Not O_TRUNC, after which some file systems write to the disk at once. */
        int file = openat(tree, files[index], O_WRONLY | O_CREAT, 0600);
        insist(write(file, data, length) == (ssize_t)length && !ftruncate(file, (off_t)length) &&
               !close(file));
        length += length < size;
        data += length;
        size -= length;
    }
    (void)hr_free_memory(root);
    insist(hr_own_cores(root) >= 1);
    return 0;
}

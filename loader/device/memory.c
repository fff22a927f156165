#include "loader/device/memory.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGE_ALLOCATION ((size_t)256 << 20)

typedef struct cgroup_names {
    const char *mount, *limit, *usage;
    const char *cache[2]; /* the page cache, which gives way */
} cgroup_names;

static const cgroup_names version_1 = {"/sys/fs/cgroup/memory",
                                       "memory.limit_in_bytes",
                                       "memory.usage_in_bytes",
                                       {"total_inactive_file ", "total_active_file "}};
static const cgroup_names version_2 = {
    "/sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file ", "active_file "}};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

/* The number after `label` on the first line that starts with it, or `otherwise`. */
static uint64_t read_number(const char *folder, const char *name, const char *label,
                            uint64_t otherwise) {
    FILE *file = open_in(folder, name);
    if (!file)
        return otherwise;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = !strncmp(line, label, strlen(label));
    (void)fclose(file);
    if (!found)
        return otherwise;
    char *end = NULL;
    uint64_t number = strtoull(line + strlen(label), &end, 10);
    return end == line + strlen(label) ? otherwise : number;
}

static uint64_t smaller(uint64_t first, uint64_t second) {
    return first < second ? first : second;
}

/* Walks up to the mount, because any ancestor may set the limit, and because a container sees its
 * own group there under the host's name for it. */
static uint64_t free_in_cgroup(const char *root, const cgroup_names *names, const char *group) {
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s%s%s", root, names->mount, group);
    if (length < 0 || (size_t)length >= sizeof folder)
        return UINT64_MAX;
    uint64_t least = UINT64_MAX;
    for (char *cut = folder + length; cut;
         cut = strrchr(folder + strlen(root) + strlen(names->mount), '/')) {
        *cut = '\0';
        uint64_t limit = read_number(folder, names->limit, "", UINT64_MAX);
        if (limit == UINT64_MAX)
            continue;
        uint64_t used = read_number(folder, names->usage, "", 0);
        for (size_t index = 0; index < 2; index++)
            used -= smaller(used, read_number(folder, "memory.stat", names->cache[index], 0));
        least = smaller(least, limit - smaller(limit, used));
    }
    return least;
}

uint64_t hr_free_memory(const char *root) {
    uint64_t kilobytes = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    uint64_t least = kilobytes > UINT64_MAX / 1024 ? UINT64_MAX : kilobytes * 1024;
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return least;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        const char *memory = strstr(line, ":memory:");
        if (memory)
            least = smaller(least, free_in_cgroup(root, &version_1, memory + strlen(":memory:")));
        else if (!strncmp(line, "0::", 3))
            least = smaller(least, free_in_cgroup(root, &version_2, line + 3));
    }
    (void)fclose(groups);
    return least;
}

bool hr_memory_fits(size_t bytes) {
    return bytes < LARGE_ALLOCATION || bytes <= hr_free_memory("");
}

uint64_t hr_local_ranks(void) {
    const char *variables[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                               "SLURM_NTASKS_PER_NODE"};
    for (size_t index = 0; index < sizeof variables / sizeof variables[0]; index++) {
        const char *text = getenv(variables[index]);
        long ranks = text ? strtol(text, NULL, 10) : 0;
        if (ranks > 0 && ranks <= INT_MAX)
            return (uint64_t)ranks;
    }
    return 1;
}

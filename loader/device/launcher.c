#include "loader/device/launcher.h"

#include <glob.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader/device/cgroup.h"
#include "loader/device/machine.h"

static _Atomic uint64_t noted_world;

void hr_launch_note_world(uint64_t ranks) {
    atomic_store(&noted_world, ranks);
}

uint64_t hr_cpus_of(int process) {
    hr_cpus allowed;
    return sched_getaffinity(process, sizeof allowed, allowed.sets)
               ? 0
               : (uint64_t)CPU_COUNT_S(sizeof allowed, allowed.sets);
}

/* That of the first variable that starts with one above 0, as Slurm's "8(x2),4" does; or 0. */
static uint64_t first_number(const char *const *variables) {
    for (; *variables; variables++) {
        const char *text = getenv(*variables);
        long number = text ? strtol(text, NULL, 10) : 0;
        if (number > 0 && number <= INT_MAX)
            return (uint64_t)number;
    }
    return 0;
}

#define NUMBER_IN(...) first_number((const char *const[]){__VA_ARGS__, NULL})

static bool is_on_one_machine(void) {
    const char *master = getenv("MASTER_ADDR");
    return master &&
           (!strcmp(master, "localhost") || !strcmp(master, "::1") || !strncmp(master, "127.", 4));
}

static uint64_t count_gpus(const char *root) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    uint64_t count = visible && *visible;
    for (const char *at = visible; at && (at = strchr(at, ',')); at++)
        count++;
    char pattern[PATH_MAX];
    glob_t found;
    int length = snprintf(pattern, sizeof pattern, "%s/dev/nvidia[0-9]*", root);
    if (visible || length < 0 || length >= PATH_MAX || glob(pattern, 0, NULL, &found))
        return count;
    count = found.gl_pathc;
    globfree(&found);
    return count;
}

hr_launch hr_launch_read(const char *root) {
    /* torchrun, and so accelerate and Kubeflow; DeepSpeed; Open MPI; MPICH; MVAPICH. */
    uint64_t ranks = NUMBER_IN("LOCAL_WORLD_SIZE", "LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                               "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE");
    if (ranks)
        return (hr_launch){.ranks = ranks, .cpus = hr_cpus_of(getppid())};
    ranks = NUMBER_IN("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE");
    if (ranks > 1) {
        uint64_t cpus = NUMBER_IN("SLURM_CPUS_ON_NODE");
        return (hr_launch){ranks, cpus ? cpus : hr_cpus_of(getppid()),
                           NUMBER_IN("SLURM_CPUS_PER_TASK")};
    }
    /* Lightning's launcher tells only of the world, and binds nothing. */
    ranks = NUMBER_IN("WORLD_SIZE");
    ranks = ranks ? ranks : atomic_load(&noted_world);
    if (ranks > 1 && !is_on_one_machine())
        ranks = hr_smaller(ranks, count_gpus(root));
    return (hr_launch){.ranks = ranks ? ranks : 1};
}

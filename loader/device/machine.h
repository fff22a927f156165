/* How much memory and how many cores this process may really use, and under what. */
#ifndef HR_LOADER_DEVICE_MACHINE_H
#define HR_LOADER_DEVICE_MACHINE_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_MAX_CPUS 8192

typedef struct hr_cpus {
    cpu_set_t sets[HR_MAX_CPUS / CPU_SETSIZE];
} hr_cpus;

/* The bytes that are free or can be reclaimed, within the machine and within each cgroup, v1 or
 * v2, above this process. UINT64_MAX if nothing can be read. `root` is put before /proc and /sys.
 */
uint64_t hr_free_memory(const char *root);
/* False for a large allocation that the kernel would grant, and then answer with its OOM killer. */
bool hr_memory_fits(size_t bytes);
/* This rank's share of the cores that its affinity and its cgroup's quota allow; at least 1. */
size_t hr_own_cores(const char *root);
/* The cores that the cgroups' CPU time amounts to; UINT64_MAX without a quota. */
uint64_t hr_quota_cores(const char *root);
/* The names that hypervisors give in CPUID, of twelve bytes each. Returns their size: 0 if the CPU
 * tells of none. */
#define HR_SIGNATURE_BYTES 24
size_t hr_hypervisor_signatures(char signatures[HR_SIGNATURE_BYTES]);
/* How many ranks of this training run are on this machine, by the usual launchers' variables. */
uint64_t hr_local_ranks(void);

#endif

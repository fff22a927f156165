#include "loader/device/machine.h"

#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "loader/device/cgroup.h"
#include "loader/device/launcher.h"

#define LARGE_ALLOCATION ((size_t)256 << 20)

static uint64_t free_in_cgroup(const char *folder, bool version_2) {
    uint64_t limit = hr_read_number(folder, version_2 ? "memory.max" : "memory.limit_in_bytes", "",
                                    0, UINT64_MAX);
    if (version_2) /* above this one, the kernel slows the group to a crawl */
        limit = hr_smaller(limit, hr_read_number(folder, "memory.high", "", 0, UINT64_MAX));
    if (limit == UINT64_MAX)
        return limit;
    uint64_t used =
        hr_read_number(folder, version_2 ? "memory.current" : "memory.usage_in_bytes", "", 0, 0);
    /* The page cache gives way. */
    const char *cache[2][2] = {{"total_inactive_file ", "total_active_file "},
                               {"inactive_file ", "active_file "}};
    for (size_t index = 0; index < 2; index++)
        used -=
            hr_smaller(used, hr_read_number(folder, "memory.stat", cache[version_2][index], 0, 0));
    return limit - hr_smaller(limit, used);
}

uint64_t hr_free_memory(const char *root) {
    uint64_t kilobytes = hr_read_number(root, "proc/meminfo", "MemAvailable:", 0, UINT64_MAX);
    return hr_smaller(kilobytes > UINT64_MAX / 1024 ? UINT64_MAX : kilobytes * 1024,
                      hr_cgroup_least(root, "memory", free_in_cgroup));
}

/* No quota is "max" in version 2, and -1, which reads as the largest number, in version 1. */
static uint64_t cores_in_cgroup(const char *folder, bool version_2) {
    uint64_t quota =
        hr_read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", "", 0, UINT64_MAX);
    uint64_t period =
        hr_read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_period_us", "", version_2, 0);
    return quota == UINT64_MAX || !period ? UINT64_MAX
                                          : quota / period + (quota % period > period / 4);
}

uint64_t hr_quota_cores(const char *root) {
    return hr_cgroup_least(root, "cpu", cores_in_cgroup);
}

size_t hr_own_cores(const char *root) {
    return hr_cores_of_rank(hr_launch_read(root), hr_cpus_of(0), hr_quota_cores(root));
}

bool hr_memory_fits(size_t bytes) {
    return bytes < LARGE_ALLOCATION || bytes <= hr_free_memory("");
}

uint64_t hr_local_ranks(void) {
    return hr_launch_read("").ranks;
}

/* KVM and Xen give theirs second where they pose as Hyper-V. */
size_t hr_hypervisor_signatures(char signatures[HR_SIGNATURE_BYTES]) {
    memset(signatures, 0, HR_SIGNATURE_BYTES);
#ifdef __x86_64__
    unsigned words[4] = {0};
    if (!__get_cpuid(1, &words[0], &words[1], &words[2], &words[3]) || !(words[2] >> 31))
        return 0;
    for (size_t index = 0; index < 2; index++) {
        __cpuid(0x40000000 + 0x100 * (unsigned)index, words[0], words[1], words[2], words[3]);
        memcpy(signatures + 12 * index, words + 1, 12);
    }
    return HR_SIGNATURE_BYTES;
#else
    return 0;
#endif
}

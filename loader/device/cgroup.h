/* Reading limits from /proc and /sys. `root` is put before those, for tests. */
#ifndef HR_LOADER_DEVICE_CGROUP_H
#define HR_LOADER_DEVICE_CGROUP_H

#include <stdbool.h>
#include <stdint.h>

/* The number in field `field`, from 0, after `label` on the first line that starts with it. */
uint64_t hr_read_number(const char *folder, const char *name, const char *label, int field,
                        uint64_t otherwise);
/* The least that `limit` gives for any cgroup of that controller, v1 or v2, at or above this
 * process's; UINT64_MAX if there is none. */
uint64_t hr_cgroup_least(const char *root, const char *controller,
                         uint64_t (*limit)(const char *folder, bool version_2));

static inline uint64_t hr_smaller(uint64_t first, uint64_t second) {
    return first < second ? first : second;
}

#endif

#include "loader/device/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

uint64_t hr_read_number(const char *folder, const char *name, const char *label, int field,
                        uint64_t otherwise) {
    FILE *file = open_in(folder, name);
    if (!file)
        return otherwise;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = !strncmp(line, label, strlen(label));
    (void)fclose(file);
    uint64_t number = 0;
    for (char *at = line + strlen(label), *end = NULL; found && field-- >= 0; at = end) {
        number = strtoull(at, &end, 10);
        found = end != at;
    }
    return found ? number : otherwise;
}

static bool lists(const char *names, const char *name) {
    for (size_t length = 0; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        if (length == strlen(name) && !strncmp(names, name, length))
            return true;
    }
    return false;
}

uint64_t hr_cgroup_least(const char *root, const char *controller,
                         uint64_t (*limit)(const char *folder, bool version_2)) {
    uint64_t least = UINT64_MAX;
    FILE *groups = open_in(root, "proc/self/cgroup");
    char line[PATH_MAX];
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *names = strchr(line, ':');
        char *group = names ? strchr(++names, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        char folder[PATH_MAX];
        int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, names, group);
        if ((*names && !lists(names, controller)) || length < 0 || (size_t)length >= sizeof folder)
            continue;
        /* Up to the mount, because any ancestor may set the limit, and because a container sees
         * its own group there under the host's name for it. */
        char *below_mount = folder + length - strlen(group);
        for (char *cut = folder + length; cut; cut = strrchr(below_mount, '/')) {
            *cut = '\0';
            least = hr_smaller(least, limit(folder, !*names));
        }
    }
    if (groups)
        (void)fclose(groups);
    return least;
}

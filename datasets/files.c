#include "datasets/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

hr_status hr_files_init(hr_files *files, const char *const *paths, const int64_t *labels,
                        size_t count, hr_error *error) {
    /* If this fails, only relative paths are affected, and each of them says so. */
    *files = (hr_files){.count = count, .directory = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC)};
    size_t total = 1;
    for (size_t index = 0; index < count; index++)
        if (__builtin_add_overflow(total, strlen(paths[index]) + 1, &total))
            return HR_FAIL(error, HR_ERROR_MEMORY, "the paths are too long to hold");
    files->labels = calloc(count ? count : 1, sizeof *files->labels);
    files->starts = calloc(count ? count : 1, sizeof *files->starts);
    files->names = malloc(total);
    if (!files->labels || !files->starts || !files->names)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a list of %zu files", count);
    for (size_t index = 0, start = 0; index < count; index++) {
        size_t size = strlen(paths[index]) + 1;
        memcpy(files->names + start, paths[index], size);
        files->starts[index] = start;
        files->labels[index] = labels[index];
        start += size;
    }
    return HR_OK;
}

void hr_files_free(hr_files *files) {
    if (files->directory >= 0)
        close(files->directory);
    free(files->labels);
    free(files->starts);
    free(files->names);
    *files = (hr_files){.directory = -1};
}

const char *hr_files_path(const hr_files *files, size_t index) {
    return files->names + files->starts[index];
}

static hr_status read_all(int descriptor, hr_scratch *into, size_t *size, hr_error *error) {
    struct stat status;
    if (fstat(descriptor, &status))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be examined: %m");
    if (!S_ISREG(status.st_mode))
        return HR_FAIL(error, HR_ERROR_DATA, "is not a regular file");
    size_t wanted = (size_t)status.st_size;
    if (wanted > HR_MAX_FILE_BYTES)
        return HR_FAIL(error, HR_ERROR_DATA, "is larger than %zu bytes", HR_MAX_FILE_BYTES);
    char *data = hr_scratch_reserve(into, wanted, 1);
    if (!data)
        return HR_FAIL(error, HR_ERROR_MEMORY, "needs %zu bytes of memory", wanted);
    for (*size = 0; *size < wanted;) {
        ssize_t got = read(descriptor, data + *size, wanted - *size);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be read: %m");
        *size += got > 0 ? (size_t)got : 0;
    }
    return HR_OK;
}

hr_status hr_file_read(int directory, const char *path, hr_scratch *into, size_t *size,
                       hr_error *error) {
    /* Opening a pipe or a device has effects of its own, so look first. */
    struct stat status;
    if (!fstatat(directory, path, &status, 0) && !S_ISREG(status.st_mode))
        return HR_FAIL(error, HR_ERROR_DATA, "is not a regular file");
    int descriptor = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0)
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be opened: %m");
    hr_status result = read_all(descriptor, into, size, error);
    close(descriptor);
    return result;
}

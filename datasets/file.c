/* Files are read, never mapped: a mapped file that shrinks or fails would kill the trainer. */
#include "datasets/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define LONGEST_TEXT ((size_t)1 << 20)
#define SECOND 1000000000U
#define LONGEST_TICK 10000000U               /* of the kernel's clock */
#define MOST_PREFETCHED ((uint64_t)16 << 20) /* of a larger file, a sample may need only a part */

static uint64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static uint64_t stamp_of(const struct stat *status) {
    const uint64_t parts[] = {status->st_ino, (uint64_t)status->st_size,
                              nanoseconds(status->st_mtim), nanoseconds(status->st_ctim)};
    uint64_t stamp = 0;
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) {
        stamp = (stamp ^ parts[index]) * 0x9e3779b97f4a7c15U;
        stamp ^= stamp >> 29;
    }
    return stamp | 1;
}

void hr_identity_await_tick(const hr_identity *identity) {
    struct timespec now;
    if (clock_gettime(CLOCK_REALTIME, &now))
        return;
    /* Some file systems count only seconds. A time in the future is of another machine's clock. */
    uint64_t tick = identity->changed % SECOND ? LONGEST_TICK : SECOND + LONGEST_TICK;
    uint64_t age = nanoseconds(now) - identity->changed;
    if (age >= tick)
        return;
    struct timespec left = {(time_t)((tick - age) / SECOND), (long)((tick - age) % SECOND)};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

uint64_t hr_stamp_of(const char *path) {
    struct stat status;
    if (stat(path, &status))
        return 0;
    hr_identity_await_tick(&(hr_identity){.changed = nanoseconds(status.st_ctim)});
    return stamp_of(&status);
}

static hr_status identify(const hr_place *place, const struct stat *status, hr_identity *identity,
                          hr_error *error) {
    if (!S_ISREG(status->st_mode))
        return HR_FAIL(error, HR_ERROR_DATA, "is not a regular file");
    if (place->stamp && place->stamp != stamp_of(status))
        return HR_FAIL(error, HR_ERROR_DATA, "has changed since it was indexed");
    uint64_t total = (uint64_t)status->st_size;
    bool whole = place->size == HR_WHOLE_FILE;
    if (place->offset > total || (!whole && place->size > total - place->offset))
        return HR_FAIL(error, HR_ERROR_DATA, "lies past the end of its archive");
    *identity = (hr_identity){.device = status->st_dev,
                              .inode = status->st_ino,
                              .modified = nanoseconds(status->st_mtim),
                              .changed = nanoseconds(status->st_ctim),
                              .offset = place->offset,
                              .size = whole ? total - place->offset : place->size};
    return HR_OK;
}

hr_status hr_place_identify(const hr_place *place, hr_identity *identity, hr_error *error) {
    struct stat status;
    if (fstatat(place->directory, place->path, &status, 0))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be opened: %m");
    return identify(place, &status, identity, error);
}

hr_status hr_file_open(hr_file *file, const hr_place *place, hr_error *error) {
    *file = (hr_file){.place = *place, .descriptor = -1};
    if (!place->path) {
        file->place.size = place->head.size + place->body.size;
        return HR_OK;
    }
    /* Opening a pipe or a device has effects of its own, so look first. */
    hr_status result = hr_place_identify(place, &file->identity, error);
    if (result)
        return result;
    file->descriptor = openat(place->directory, place->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be opened: %m");
    result = identify(place, &status, &file->identity, error);
    file->place.size = file->identity.size;
    file->total = (uint64_t)status.st_size;
    return result;
}

/* Not by the time of its last change, which also moves when another file takes its name. */
hr_status hr_file_check_unchanged(const hr_file *file, hr_error *error) {
    struct stat status;
    if (!file->place.path)
        return HR_OK;
    if (fstat(file->descriptor, &status))
        return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be read: %m");
    if (nanoseconds(status.st_mtim) != file->identity.modified ||
        (uint64_t)status.st_size != file->total)
        return HR_FAIL(error, HR_ERROR_DATA, "changed while it was read");
    return HR_OK;
}

void hr_file_close(hr_file *file) {
    if (file->place.path && file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

void hr_place_prefetch(const hr_place *place) {
    hr_file file;
    if (!hr_file_open(&file, place, NULL) && file.place.size && file.place.size <= MOST_PREFETCHED)
        (void)posix_fadvise(file.descriptor, (off_t)place->offset, (off_t)file.place.size,
                            POSIX_FADV_WILLNEED);
    hr_file_close(&file);
}

static void read_memory(const hr_place *place, size_t offset, uint8_t *to, size_t size) {
    size_t in_head = offset < place->head.size ? place->head.size - offset : 0;
    in_head = in_head < size ? in_head : size;
    if (in_head)
        memcpy(to, place->head.data + offset, in_head);
    if (size > in_head)
        memcpy(to + in_head, place->body.data + (offset + in_head - place->head.size),
               size - in_head);
}

hr_status hr_file_read(const hr_file *file, uint64_t offset, void *to, size_t size,
                       hr_error *error) {
    if (offset > file->place.size || size > file->place.size - offset)
        return HR_FAIL(error, HR_ERROR_DATA, "is truncated");
    if (!file->place.path) {
        read_memory(&file->place, offset, to, size);
        return HR_OK;
    }
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->descriptor, (char *)to + done, size - done,
                            (off_t)(file->place.offset + offset + done));
        if (got == 0)
            return HR_FAIL(error, HR_ERROR_DATA, "became shorter while it was read");
        if (got < 0 && errno != EINTR)
            return HR_FAIL(error, HR_ERROR_SYSTEM, "cannot be read: %m");
        done += got > 0 ? (size_t)got : 0;
    }
    return HR_OK;
}

static hr_status read_whole(const hr_file *file, hr_scratch *scratch, hr_bytes *bytes,
                            hr_error *error) {
    if (file->place.size > HR_MAX_FILE_BYTES)
        return HR_FAIL(error, HR_ERROR_DATA, "is larger than %zu bytes", HR_MAX_FILE_BYTES);
    uint8_t *data = hr_scratch_reserve(scratch, file->place.size, 1);
    *bytes = (hr_bytes){data, file->place.size};
    return data ? hr_file_read(file, 0, data, bytes->size, error) : hr_short_of_memory(error);
}

hr_status hr_place_read(const hr_place *place, hr_scratch *scratch, hr_bytes *bytes,
                        hr_error *error) {
    *bytes = place->body;
    if (!place->path && !place->head.size)
        return HR_OK;
    hr_file file;
    hr_status status = hr_file_open(&file, place, error);
    if (!status)
        status = read_whole(&file, scratch, bytes, error);
    if (!status)
        status = hr_file_check_unchanged(&file, error);
    hr_file_close(&file);
    return status;
}

hr_status hr_read_text(const char *path, char **text, size_t *size, hr_error *error) {
    *text = calloc(LONGEST_TEXT + 2, 1);
    FILE *file = *text ? fopen(path, "re") : NULL;
    *size = file ? fread(*text, 1, LONGEST_TEXT + 1, file) : 0;
    hr_status status = HR_OK;
    if (!file || ferror(file))
        status = HR_FAIL(error, HR_ERROR_ARGUMENT, "cannot read %s: %m", path);
    else if (*size > LONGEST_TEXT)
        status = HR_FAIL(error, HR_ERROR_ARGUMENT, "%s is larger than a MiB", path);
    if (file)
        (void)fclose(file); /* nothing was written */
    if (status) {
        free(*text);
        *text = NULL;
    }
    return status;
}

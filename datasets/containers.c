#include "datasets/containers.h"

#include <string.h>

/* A program that writes to a pipe cannot go back to fill in a size, and leaves about 2^31 or more.
 * No file that is read is as large. */
#define UNKNOWN_SIZE 0x7e000000U
#define OGG_HEAD 27 /* its last byte counts the lengths that follow */
#define SPHERE_HEAD 1024

static bool has_at(hr_bytes file, uint64_t at, const char *mark) {
    return at + 4 <= file.size && !memcmp(file.data + at, mark, 4);
}

/* Zero past the file's end. */
static uint64_t number_at(hr_bytes file, uint64_t at, size_t width, bool big_endian) {
    uint64_t number = 0;
    if (at + width <= file.size)
        memcpy(&number, file.data + at, width);
    return big_endian ? __builtin_bswap64(number) >> (64 - 8 * width) : number;
}

/* Each of the following gives the file's least size, or zero if it cannot tell. */

static uint64_t end_of(uint64_t start, uint64_t size) {
    return size < UNKNOWN_SIZE ? start + size : 0;
}

/* Some writers get the size of the sound's chunk wrong, and some the whole's, so both must agree.
 */
static uint64_t end_of_chunks(hr_bytes file, bool big_endian) {
    uint64_t whole = 8 + number_at(file, 4, 4, big_endian);
    for (uint64_t at = 12; at + 8 <= file.size;) {
        uint64_t size = number_at(file, at + 4, 4, big_endian);
        if (has_at(file, at, "data") || has_at(file, at, "SSND") || has_at(file, at, "BODY"))
            return at + 8 + size <= whole ? end_of(at + 8, size) : 0;
        at += 8 + size + size % 2;
    }
    return whole > 9 ? end_of(0, whole - 9) : 0;
}

static uint64_t end_of_caf(hr_bytes file) {
    for (uint64_t at = 8; at && at + 12 <= file.size;) {
        uint64_t end = end_of(at + 12, number_at(file, at + 4, 8, true));
        if (has_at(file, at, "data"))
            return end;
        at = end;
    }
    return 0;
}

static uint64_t sphere_field(const char *head, const char *name) {
    const char *found = strstr(head, name);
    const char *value = found ? strchr(found + strlen(name), ' ') : NULL; /* after its type */
    uint64_t number = value ? strtoull(value, NULL, 10) : 0;
    return number < UNKNOWN_SIZE ? number : 0;
}

static uint64_t end_of_sphere(hr_bytes file) {
    char head[SPHERE_HEAD + 1] = "";
    memcpy(head, file.data, file.size < SPHERE_HEAD ? file.size : SPHERE_HEAD);
    uint64_t step = sphere_field(head, "channel_count -") * sphere_field(head, "sample_n_bytes -");
    if (step >= UNKNOWN_SIZE || strstr(head, "embedded")) /* it is compressed */
        return 0;
    return end_of(SPHERE_HEAD, step * sphere_field(head, "sample_count -"));
}

static uint64_t least_size(hr_bytes file) {
    if (has_at(file, 0, "RIFF") || has_at(file, 0, "RIFX") || has_at(file, 0, "FORM"))
        return end_of_chunks(file, !has_at(file, 0, "RIFF"));
    if (has_at(file, 0, "RF64")) /* less a byte of padding, which some leave out */
        return end_of(7, number_at(file, 20, 8, false));
    if (has_at(file, 0, "riff"))
        return end_of(0, number_at(file, 16, 8, false));
    if (has_at(file, 0, ".snd") || has_at(file, 0, "dns.")) {
        bool big_endian = file.data[0] == '.';
        return end_of(number_at(file, 4, 4, big_endian), number_at(file, 8, 4, big_endian));
    }
    if (has_at(file, 0, "caff"))
        return end_of_caf(file);
    return has_at(file, 0, "NIST") ? end_of_sphere(file) : 0;
}

/* Pages are numbered, and the last one says that it is. */
static hr_status check_ogg(hr_bytes file, hr_error *error) {
    uint64_t stream = number_at(file, 14, 4, false);
    uint64_t page = number_at(file, 18, 4, false);
    size_t at = 0;
    bool last = false;
    for (; at + OGG_HEAD <= file.size && has_at(file, at, "OggS"); page++) {
        if (last || number_at(file, at + 14, 4, false) != stream)
            return HR_FAIL(error, HR_ERROR_DATA, "holds several Ogg streams; join them into one");
        if (number_at(file, at + 18, 4, false) != page)
            return HR_FAIL(error, HR_ERROR_DATA, "is damaged: a page is missing at byte %zu", at);
        last = file.data[at + 5] & 4;
        size_t lengths = at + OGG_HEAD;
        at = lengths + file.data[lengths - 1];
        for (size_t end = at; end <= file.size && lengths < end; lengths++)
            at += file.data[lengths];
    }
    return last && at <= file.size ? HR_OK : HR_FAIL(error, HR_ERROR_DATA, "is truncated");
}

hr_status hr_container_check(hr_bytes file, hr_error *error) {
    if (has_at(file, 0, "OggS"))
        return check_ogg(file, error);
    return least_size(file) > file.size ? HR_FAIL(error, HR_ERROR_DATA, "is truncated") : HR_OK;
}

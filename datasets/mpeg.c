#include "datasets/mpeg.h"

#include <string.h>

#define HEAD 4
#define TAG_HEAD 10
#define MOST_JUNK ((size_t)64 << 10)
#define SURE_RUN 3 /* so many frames in a row are no accident */

typedef struct frame {
    size_t size; /* 0 if no frame starts there */
    size_t samples;
    size_t side_size; /* of what comes between its head and its data */
    unsigned form;    /* version, layer, rate and channels, which hold for a whole stream */
} frame;

static frame frame_at(hr_bytes file, size_t at) {
    static const uint16_t kilobits[5][16] = {
        {0, 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448}, /* layers 1 to 3 */
        {0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384},
        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
        {0, 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256}, /* MPEG-2's layer 1 */
        {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}};
    static const size_t rates[] = {44100, 48000, 32000};
    if (at + HEAD > file.size || file.data[at] != 0xff || file.data[at + 1] < 0xe0)
        return (frame){0};
    const uint8_t *head = file.data + at;
    unsigned version = head[1] >> 3 & 3U; /* 3 for MPEG-1, 2 for MPEG-2, and 0 for MPEG-2.5 */
    unsigned layer = 4 - (head[1] >> 1 & 3U);
    unsigned rate = head[2] >> 2 & 3U;
    if (version == 1 || layer == 4 || rate == 3)
        return (frame){0};
    bool first = version == 3;
    bool mono = head[3] >> 6 == 3;
    size_t bits = (size_t)1000 * kilobits[first ? layer - 1 : layer == 1 ? 3 : 4][head[2] >> 4];
    size_t samples = layer == 1 ? 384 : layer == 2 || first ? 1152 : 576;
    size_t slot = layer == 1 ? 4 : 1;
    size_t slots = samples / 8 / slot * bits / (rates[rate] >> (first ? 0 : version ? 1 : 2));
    return (frame){.size = bits ? (slots + (head[2] >> 1 & 1U)) * slot : 0,
                   .samples = samples,
                   .side_size = first ? (mono ? 17 : 32) : (mono ? 9 : 17),
                   .form = version << 6 | layer << 3 | rate << 1 | mono};
}

static bool has_at(hr_bytes file, size_t at, const char *mark) {
    return at + strlen(mark) <= file.size && !memcmp(file.data + at, mark, strlen(mark));
}

/* A tag may hold a picture, and that anything. */
static size_t skip_padding(hr_bytes file, size_t at) {
    for (;;) {
        while (at < file.size && !file.data[at])
            at++;
        if (at + TAG_HEAD > file.size || !has_at(file, at, "ID3"))
            return at;
        size_t size = 0;
        for (size_t index = 6; index < TAG_HEAD; index++)
            size = size << 7 | (file.data[at + index] & 127U);
        at += TAG_HEAD + size;
    }
}

hr_bytes hr_without_tags(hr_bytes file) {
    size_t start = has_at(file, 0, "ID3") ? skip_padding(file, 0) : 0;
    return start < file.size ? (hr_bytes){file.data + start, file.size - start} : file;
}

static bool starts_run(hr_bytes file, size_t at, bool may_be_short) {
    unsigned form = frame_at(file, at).form;
    for (size_t count = 0; count < SURE_RUN; count++) {
        frame next = frame_at(file, at);
        if (!next.size || next.form != form)
            return count && may_be_short && (at >= file.size || has_at(file, at, "TAG"));
        at += next.size;
    }
    return true;
}

/* Where the next frames start, or the file's size. */
static size_t find_run(hr_bytes file, size_t from, size_t most_junk) {
    from = skip_padding(file, from);
    for (size_t at = from; at < file.size && at - from <= most_junk; at++)
        if (starts_run(file, at, at == from))
            return at;
    return file.size;
}

static size_t number_at(hr_bytes file, size_t at) {
    uint32_t number = 0;
    if (at + sizeof number <= file.size)
        memcpy(&number, file.data + at, sizeof number);
    return __builtin_bswap32(number);
}

/* What an encoder has noted in a first frame that holds no sound. Zero is for not known. */
typedef struct promise {
    size_t own_size, frames, bytes;
    bool is_understood; /* by libsndfile */
} promise;

static promise read_promise(hr_bytes file, size_t start) {
    frame first = frame_at(file, start);
    size_t at = start + HEAD + first.side_size;
    if (has_at(file, at, "Xing") || has_at(file, at, "Info")) {
        size_t has = number_at(file, at + 4);
        return (promise){first.size, has & 1 ? number_at(file, at + 8) : 0,
                         has & 2 ? number_at(file, at + 8 + 4 * (has & 1)) : 0, true};
    }
    at = start + HEAD + 32;
    if (has_at(file, at, "VBRI"))
        return (promise){first.size, number_at(file, at + 14), number_at(file, at + 10), false};
    return (promise){0};
}

/* Most other formats start with four letters. */
static bool has_other_mark(hr_bytes file) {
    bool letters = file.size >= HEAD && !has_at(file, 0, "ID3");
    for (size_t index = 0; letters && index < HEAD; index++)
        letters = file.data[index] >= ' ' && file.data[index] <= '~';
    return letters;
}

hr_status hr_mpeg_survey(hr_bytes file, hr_mpeg_stream *stream, hr_error *error) {
    *stream = (hr_mpeg_stream){0};
    size_t start = has_other_mark(file) ? file.size : find_run(file, 0, MOST_JUNK);
    if (start == file.size)
        return HR_OK;
    frame first = frame_at(file, start);
    promise promised = read_promise(file, start);
    size_t count = 0;
    size_t largest = 0;
    size_t end = start + promised.own_size;
    for (size_t at = end; at < file.size;) {
        frame next = frame_at(file, at);
        if (next.size && next.form == first.form) {
            count++;
            largest = next.size > largest ? next.size : largest;
            at = end = at + next.size;
        } else if (next.size && starts_run(file, at, false)) {
            return HR_FAIL(error, HR_ERROR_DATA,
                           "changes its rate or channels at byte %zu; was it joined by cat?", at);
        } else {
            at = find_run(file, at + (next.size != 0), SIZE_MAX);
        }
    }
    /* Some encoders count the first frame, and some do not. */
    bool lacks_frames = count + 1 < promised.frames ||
                        (count < promised.frames && promised.bytes > file.size - start);
    if (end > file.size || (end < file.size && file.size - end < HEAD && file.data[end] == 0xff))
        return HR_FAIL(error, HR_ERROR_DATA, "is truncated");
    if (lacks_frames)
        return HR_FAIL(error, HR_ERROR_DATA,
                       "is damaged or truncated: it has %zu of its %zu frames", count,
                       promised.frames);
    if (!count)
        return HR_FAIL(error, HR_ERROR_DATA, "has no samples");
    if (!promised.is_understood || !promised.frames || count > promised.frames + 1) {
        start += promised.own_size;
        stream->samples = count * first.samples;
        stream->claimed_size = end - start + (count + 1) * (largest + HEAD);
    }
    stream->frames = (hr_bytes){file.data + start, end - start};
    return HR_OK;
}

#include "datasets/audio.h"

#include <math.h>
#include <sndfile.h>
#include <string.h>

#define BLOCK 8192 /* samples of all channels; libsndfile allows 1,024 channels */
/* A program that writes to a pipe cannot go back to fill in sizes, and leaves about 2^31 or 2^32.
 */
#define UNKNOWN_SIZE 0x7ff00000U
/* More than this many samples for each byte are believed only as they arrive. */
#define USUAL_COMPRESSION 16
#define OGG_HEAD 27 /* its last byte counts the lengths that follow */

typedef struct memory {
    hr_bytes file;
    sf_count_t at;
} memory;

static sf_count_t memory_size(void *context) {
    return (sf_count_t)((memory *)context)->file.size;
}

static sf_count_t memory_tell(void *context) {
    return ((memory *)context)->at;
}

static sf_count_t memory_seek(sf_count_t offset, int whence, void *context) {
    memory *self = context;
    sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? self->at : memory_size(self);
    if (__builtin_add_overflow(from, offset, &from) || from < 0)
        return -1;
    return self->at = from;
}

static sf_count_t memory_read(void *to, sf_count_t count, void *context) {
    memory *self = context;
    sf_count_t left = memory_size(self) - self->at;
    count = count < left ? count : left;
    if (count <= 0)
        return 0;
    memcpy(to, self->file.data + self->at, (size_t)count);
    self->at += count;
    return count;
}

/* Where the first stream's pages end, by their heads; 0 if it is not Ogg. */
static size_t end_of_ogg(hr_bytes file) {
    size_t at = 0;
    bool last = false;
    while (!last && at + 6 <= file.size && !memcmp(file.data + at, "OggS", 4)) {
        last = file.data[at + 5] & 4;
        size_t lengths = at + OGG_HEAD;
        at = lengths + (lengths <= file.size ? file.data[lengths - 1] : 0);
        for (size_t end = at; end <= file.size && lengths < end; lengths++)
            at += file.data[lengths];
    }
    return at;
}

/* libsndfile gives what is left of such a file without a word. Some writers count the eight bytes
 * of the chunk's own head, or leave out its last byte of padding. */
static bool is_truncated(hr_bytes file) {
    uint32_t size = 0;
    uint64_t long_size = 0;
    if (file.size < 28)
        return false;
    memcpy(&size, file.data + 4, sizeof size);
    memcpy(&long_size, file.data + 20, sizeof long_size);
    if (!memcmp(file.data, "RF64", 4))
        return long_size < INT64_MAX && long_size > file.size + 1;
    if (!memcmp(file.data, "FORM", 4) || !memcmp(file.data, "RIFX", 4))
        size = __builtin_bswap32(size);
    else if (memcmp(file.data, "RIFF", 4) != 0)
        return end_of_ogg(file) > file.size;
    return size < UNKNOWN_SIZE && size > file.size + 1;
}

/* Keeps the samples so far. */
static bool grow(hr_scratch *scratch, hr_sound *sound, size_t count) {
    if (count <= scratch->capacity / sizeof(float))
        return true;
    hr_scratch larger = {0};
    if (!hr_scratch_reserve(&larger, count + count / 2, sizeof(float)))
        return false;
    memcpy(larger.data, sound->samples, sound->count * sizeof(float));
    hr_scratch_free(scratch);
    *scratch = larger;
    sound->samples = larger.data;
    return true;
}

static void mix(float *samples, size_t count, size_t channels) {
    for (size_t index = 0; channels > 1 && index < count; index++) {
        float sum = 0;
        for (size_t channel = 0; channel < channels; channel++)
            sum += samples[index * channels + channel];
        samples[index] = sum / (float)channels;
    }
}

static hr_status too_long(hr_error *error) {
    return HR_FAIL(error, HR_ERROR_LIMIT, "has more than the limit of %zu samples",
                   HR_MAX_AUDIO_SAMPLES);
}

static hr_status read_samples(SNDFILE *file, const SF_INFO *info, size_t size, hr_scratch *scratch,
                              hr_sound *sound, hr_error *error) {
    bool known = info->frames >= 0 && info->frames < SF_COUNT_MAX;
    size_t promised = known ? (size_t)info->frames : 0;
    if (promised > HR_MAX_AUDIO_SAMPLES)
        return too_long(error);
    size_t expected = promised / USUAL_COMPRESSION < size ? promised : size;
    *sound = (hr_sound){hr_scratch_reserve(scratch, expected + BLOCK, sizeof(float)), 0,
                        info->samplerate};
    for (size_t count = 1; count; sound->count += count) {
        if (sound->count > HR_MAX_AUDIO_SAMPLES)
            return too_long(error);
        if (!sound->samples || !grow(scratch, sound, sound->count + BLOCK))
            return hr_short_of_memory(error);
        sf_count_t got =
            sf_readf_float(file, sound->samples + sound->count, BLOCK / info->channels);
        count = got > 0 ? (size_t)got : 0;
        if (sf_error(file))
            return HR_FAIL(error, HR_ERROR_DATA, "is damaged or truncated: %s", sf_strerror(file));
        mix(sound->samples + sound->count, count, (size_t)info->channels);
    }
    /* MP3 only estimates its length. */
    int format = info->format & SF_FORMAT_TYPEMASK;
    if (sound->count < promised && (format == SF_FORMAT_FLAC || format == SF_FORMAT_OGG))
        return HR_FAIL(error, HR_ERROR_DATA,
                       "is damaged or truncated: it has %zu of its %zu samples", sound->count,
                       promised);
    return sound->count ? HR_OK : HR_FAIL(error, HR_ERROR_DATA, "has no samples");
}

static bool is_finite(const hr_sound *sound) {
    int odd = 0;
    for (size_t index = 0; index < sound->count; index++)
        odd |= !(fabsf(sound->samples[index]) < INFINITY);
    return !odd;
}

hr_status hr_decode_audio(hr_bytes file, hr_scratch *scratch, hr_sound *sound, hr_error *error) {
    if (!file.size || is_truncated(file))
        return HR_FAIL(error, HR_ERROR_DATA, file.size ? "is truncated" : "is empty");
    size_t end = end_of_ogg(file);
    if (end && end + 4 <= file.size && !memcmp(file.data + end, "OggS", 4))
        return HR_FAIL(error, HR_ERROR_DATA, "holds several Ogg streams; join them into one");
    SF_VIRTUAL_IO access = {memory_size, memory_seek, memory_read, NULL, memory_tell};
    memory content = {file, 0};
    SF_INFO info = {0};
    SNDFILE *opened = sf_open_virtual(&access, SFM_READ, &info, &content);
    /* libsndfile keeps the cause in a global, so it may be that of another thread's file. */
    if (!opened)
        return HR_FAIL(error, HR_ERROR_DATA, "cannot be read as sound: %s",
                       sf_error_number(sf_error(NULL)));
    hr_status status = HR_OK;
    if (info.samplerate < HR_LOWEST_RATE || info.samplerate > HR_HIGHEST_RATE ||
        info.channels < 1 || info.channels > BLOCK)
        status =
            HR_FAIL(error, HR_ERROR_DATA, "has %d channels at %d Hz; the rate must be %d to %d",
                    info.channels, info.samplerate, HR_LOWEST_RATE, HR_HIGHEST_RATE);
    if (!status)
        status = read_samples(opened, &info, file.size, scratch, sound, error);
    sf_close(opened);
    if (!status && !is_finite(sound))
        return HR_FAIL(error, HR_ERROR_DATA, "has a sample that is infinite or not a number");
    return status;
}

#include "datasets/audio.h"

#include <math.h>
#include <sndfile.h>
#include <string.h>

#include "datasets/containers.h"
#include "datasets/mpeg.h"

#define BLOCK 8192 /* samples of all channels; libsndfile allows 1,024 channels */
/* More than this many samples for each byte are believed only as they arrive. */
#define USUAL_COMPRESSION 16

typedef struct memory {
    hr_bytes file;
    size_t claimed_size; /* past the file's own, it is zeros */
    sf_count_t at;
} memory;

static sf_count_t memory_size(void *context) {
    return (sf_count_t)((memory *)context)->claimed_size;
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
    sf_count_t real = (sf_count_t)self->file.size - self->at;
    real = real < 0 ? 0 : real < count ? real : count;
    if (real)
        memcpy(to, self->file.data + self->at, (size_t)real);
    memset((char *)to + real, 0, (size_t)(count - real));
    self->at += count;
    return count;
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

/* `counted` is the number of samples, where libsndfile does not know it; or zero. */
static hr_status read_samples(SNDFILE *file, const SF_INFO *info, size_t size, size_t counted,
                              hr_scratch *scratch, hr_sound *sound, hr_error *error) {
    bool known = info->frames >= 0 && info->frames < SF_COUNT_MAX;
    size_t promised = counted ? counted : known ? (size_t)info->frames : 0;
    int format = info->format & SF_FORMAT_TYPEMASK;
    /* What follows these samples, such as a tag, would be taken for damage. */
    size_t most = counted || (promised && format == SF_FORMAT_FLAC) ? promised : SIZE_MAX;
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
        size_t wanted = BLOCK / (size_t)info->channels;
        wanted = most - sound->count < wanted ? most - sound->count : wanted;
        sf_count_t got = sf_readf_float(file, sound->samples + sound->count, (sf_count_t)wanted);
        count = got > 0 ? (size_t)got : 0;
        if (sf_error(file))
            return HR_FAIL(error, HR_ERROR_DATA, "is damaged or truncated: %s", sf_strerror(file));
        mix(sound->samples + sound->count, count, (size_t)info->channels);
    }
    if (sound->count < promised && (counted || format == SF_FORMAT_FLAC || format == SF_FORMAT_OGG))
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
    if (!file.size)
        return HR_FAIL(error, HR_ERROR_DATA, "is empty");
    file = hr_without_tags(file);
    hr_mpeg_stream mpeg;
    hr_status status = hr_container_check(file, error);
    if (status || (status = hr_mpeg_survey(file, &mpeg, error)))
        return status;
    SF_VIRTUAL_IO access = {memory_size, memory_seek, memory_read, NULL, memory_tell};
    file = mpeg.frames.size ? mpeg.frames : file;
    memory content = {file, mpeg.claimed_size ? mpeg.claimed_size : file.size, 0};
    SF_INFO info = {0};
    SNDFILE *opened = sf_open_virtual(&access, SFM_READ, &info, &content);
    /* libsndfile keeps the cause in a global, so it may be that of another thread's file. */
    if (!opened)
        return HR_FAIL(error, HR_ERROR_DATA, "cannot be read as sound: %s",
                       sf_error_number(sf_error(NULL)));
    if (info.samplerate < HR_LOWEST_RATE || info.samplerate > HR_HIGHEST_RATE ||
        info.channels < 1 || info.channels > BLOCK)
        status =
            HR_FAIL(error, HR_ERROR_DATA, "has %d channels at %d Hz; the rate must be %d to %d",
                    info.channels, info.samplerate, HR_LOWEST_RATE, HR_HIGHEST_RATE);
    if (!status)
        status = read_samples(opened, &info, file.size, mpeg.samples, scratch, sound, error);
    sf_close(opened);
    if (!status && !is_finite(sound))
        return HR_FAIL(error, HR_ERROR_DATA, "has a sample that is infinite or not a number");
    return status;
}

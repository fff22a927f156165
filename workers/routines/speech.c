#include <float.h>
#include <math.h>

#include "workers/ops/resample.h"
#include "workers/ops/vector.h"
#include "workers/routines/routine.h"

#define MOST_MASKS 1000
#define MOST_SPLICED 1000
#define MOST_FEATURES ((size_t)1 << 30)
#define DEVIATION_GUARD 1e-5

typedef struct speech {
    hr_routine routine;
    hr_speech_recipe recipe;
    hr_mel mel;
} speech;

typedef struct workspace {
    hr_scratch file, samples, work, features;
    hr_resampler resampler;
} workspace;

/* To a mean of zero and a standard deviation, without Bessel's correction, of one. */
HR_INLINE void normalise_body(float *features, size_t frames, size_t mels) {
    double means[HR_MAX_MELS] = {0};
    double scales[HR_MAX_MELS] = {0};
    for (const float *row = features; row < features + frames * mels; row += mels)
        for (size_t filter = 0; filter < mels; filter++) {
            double offset = (double)row[filter] - features[filter];
            means[filter] += offset;
            scales[filter] += offset * offset;
        }
    for (size_t filter = 0; filter < mels; filter++) {
        double offset = means[filter] / (double)frames;
        double variance = fmax(scales[filter] / (double)frames - offset * offset, 0);
        means[filter] = features[filter] + offset;
        scales[filter] = 1 / (sqrt(variance) + DEVIATION_GUARD);
    }
    for (float *row = features; row < features + frames * mels; row += mels)
        for (size_t filter = 0; filter < mels; filter++)
            row[filter] = (float)((row[filter] - means[filter]) * scales[filter]);
}

HR_FOR_EACH_CPU(normalise, (float *features, size_t frames, size_t mels), (features, frames, mels))

/* As torchaudio's mask_along_axis draws it. Returns its length. */
static size_t draw_mask(hr_random *random, int widest, size_t size, size_t *start) {
    *start = 0;
    if (widest < 1)
        return 0;
    float width = hr_random_uniform(random, 0, 1) * (float)widest;
    int64_t first = (int64_t)(hr_random_uniform(random, 0, 1) * ((float)size - width));
    int64_t end = first + (int64_t)width;
    end = end < (int64_t)size ? end : (int64_t)size;
    first = first > 0 ? first : 0;
    *start = end > first ? (size_t)first : 0;
    return end > first ? (size_t)(end - first) : 0;
}

static void augment(const hr_speech_recipe *recipe, hr_random *random, float *features,
                    size_t frames) {
    size_t mels = (size_t)recipe->mel.mels;
    size_t start = 0;
    for (int left = recipe->frequency_masks; left--;) {
        size_t count = draw_mask(random, recipe->frequency_width, mels, &start);
        for (size_t frame = 0; count && frame < frames; frame++)
            memset(features + frame * mels + start, 0, count * sizeof(float));
    }
    double share = recipe->time_share < 1 ? (double)frames * recipe->time_share : INFINITY;
    for (int left = recipe->time_masks; left--;) {
        size_t count = draw_mask(random, (int)fmin(recipe->time_width, share), frames, &start);
        memset(features + start * mels, 0, count * mels * sizeof(float));
    }
}

static hr_status add_features(const speech *self, workspace *space, const hr_sound *sound,
                              hr_random *random, hr_draft *draft, hr_error *error) {
    size_t mels = (size_t)self->recipe.mel.mels;
    size_t splice = (size_t)self->recipe.splice;
    size_t frames = hr_mel_frames(&self->mel, sound);
    size_t rows = (frames + splice - 1) / splice;
    if (frames * mels > MOST_FEATURES)
        return HR_FAIL(error, HR_ERROR_LIMIT, "would have more than the limit of %zu features",
                       MOST_FEATURES);
    float *features = hr_scratch_reserve(&space->features, rows * splice * mels, sizeof(float));
    if (!features || !hr_mel_run(&self->mel, sound, &space->work, features))
        return hr_short_of_memory(error);
    hr_step_ended("log-mel");
    if (self->recipe.normalise)
        normalise(features, frames, mels);
    augment(&self->recipe, random, features, frames);
    memset(features + frames * mels, 0, (rows * splice - frames) * mels * sizeof(float));
    hr_step_ended("normalise and mask");
    hr_draft_add_tensor(
        draft, (hr_array){features, {HR_FLOAT, 32}, 2, {(int64_t)rows, (int64_t)(splice * mels)}});
    return HR_OK;
}

static hr_status run(const hr_routine *routine, void *memory, const hr_input *input,
                     hr_draft *draft, hr_error *error) {
    const speech *self = (const speech *)routine;
    workspace *space = memory;
    hr_bytes file;
    hr_sound sound;
    hr_status status = hr_place_read(&input->place, &space->file, &file, error);
    if (!status)
        status = hr_decode_audio(file, &space->samples, &sound, error);
    hr_step_ended("read and decode");
    if (!status)
        status = hr_resample(&space->resampler, &sound, self->recipe.mel.rate, error);
    hr_step_ended("resample");
    if (status)
        return status;
    draft->fields++;
    if (self->recipe.mel.mels)
        return add_features(self, space, &sound, input->random, draft, error);
    hr_draft_add_tensor(draft,
                        (hr_array){sound.samples, {HR_FLOAT, 32}, 1, {(int64_t)sound.count}});
    return HR_OK;
}

static void free_space(void *memory) {
    workspace *space = memory;
    hr_scratch_free(&space->file);
    hr_scratch_free(&space->samples);
    hr_scratch_free(&space->work);
    hr_scratch_free(&space->features);
    hr_resampler_free(&space->resampler);
}

static void free_members(hr_routine *routine) {
    hr_mel_free(&((speech *)routine)->mel);
}

static bool within(double value, double least, double most) {
    return value >= least && value <= most;
}

/* In the words of headrace.ops.SpeechPipeline. */
static const char *fault_of(const hr_speech_recipe *recipe) {
    const hr_mel_settings *mel = &recipe->mel;
    if (!within(mel->rate, HR_LOWEST_RATE, HR_HIGHEST_RATE))
        return "sample_rate must be 1000 to 768000";
    if (!within(mel->mels, 0, HR_MAX_MELS))
        return "n_mels must be 1 to 1024, or None";
    if (!mel->mels)
        return recipe->normalise || recipe->frequency_masks || recipe->time_masks ||
                       recipe->splice != 1
                   ? "normalize, masks and splice need n_mels"
                   : NULL;
    if (!hr_fft_suits(mel->fft))
        return "n_fft must be even, 4 to 16384, and without a prime factor above 31";
    if (!within(mel->window, 2, mel->fft) || mel->hop < 1)
        return "win_length must be 2 to n_fft, and hop_length at least 1";
    if (!within(mel->low, 0, mel->high - 1) || !(mel->high <= mel->rate / 2.0))
        return "f_min must be at least 0 and below f_max, which is at most half of sample_rate";
    if (!within(mel->floor, FLT_MIN, 1))
        return "log_offset must be above 0, and at most 1";
    if (!within(recipe->frequency_masks, 0, MOST_MASKS) ||
        !within(recipe->time_masks, 0, MOST_MASKS) || recipe->frequency_width < 0 ||
        recipe->time_width < 0 || !within(recipe->time_share, 0, 1))
        return "there are 0 to 1000 masks of each kind, their widths are not negative, and "
               "time_mask_share is 0 to 1";
    return within(recipe->splice, 1, MOST_SPLICED) ? NULL : "splice must be 1 to 1000";
}

hr_status hr_speech_routine(hr_routine **routine, const hr_speech_recipe *recipe, hr_error *error) {
    static const hr_routine_kind kind = {run, sizeof(workspace), free_space, free_members};
    *routine = NULL;
    const char *fault = fault_of(recipe);
    if (fault)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s", fault);
    hr_status status = hr_routine_create(routine, &kind, sizeof(speech), (hr_store_file){0}, error);
    if (status)
        return status;
    speech *self = (speech *)*routine;
    self->recipe = *recipe;
    if (!recipe->mel.mels || hr_mel_init(&self->mel, &recipe->mel))
        return HR_OK;
    hr_routine_release(*routine);
    *routine = NULL;
    return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a filter bank");
}

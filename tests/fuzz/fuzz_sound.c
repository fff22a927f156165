/* The reader of sound files, and the speech steps. */
#include "tests/fuzz/routine.h"

/* libsndfile 1.2 leaks this on a Vorbis file whose header is damaged. */
const char *__lsan_default_suppressions(void);
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:libvorbis";
}

/* A few bytes can stand for hours of silence. */
static bool is_short(hr_bytes file) {
    hr_scratch scratch = {0};
    hr_sound sound;
    bool result = hr_decode_audio(file, &scratch, &sound, NULL) || sound.count < 20000;
    hr_scratch_free(&scratch);
    return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < SETTINGS)
        return 0;
    hr_bytes file = {data + SETTINGS, size - SETTINGS};
    int length = 2 * data[1];
    hr_speech_recipe recipe = {.mel = {8000, 1 + data[0] % 9, length, length - data[3] % 4, data[2],
                                       0, 4000, data[0] % 2, 1e-6F},
                               .normalise = data[3] % 2,
                               .frequency_masks = 1,
                               .frequency_width = data[3],
                               .time_masks = 1,
                               .time_width = data[0],
                               .time_share = 1,
                               .splice = data[3] % 4};
    hr_routine *routine = NULL;
    if (is_short(file) && !hr_speech_routine(&routine, &recipe, NULL))
        run_and_release(routine, (hr_input){.place.body = file}, data[0]);
    return 0;
}

/* A routine turns a file into the fields of a sample. It never changes once it is made, so any
 * number of threads may run it, each with a workspace of its own. */
#ifndef HR_WORKERS_ROUTINES_ROUTINE_H
#define HR_WORKERS_ROUTINES_ROUTINE_H

#include <stdatomic.h>

#include "datasets/store.h"
#include "workers/draft.h"
#include "workers/ops/mel.h"
#include "workers/ops/random.h"
#include "workers/step_times.h"

typedef struct hr_input {
    hr_place place;
    hr_bytes detail; /* from the catalog */
    hr_place mask;   /* of a volume; zeroed for none */
    hr_random *random;
    size_t threads; /* that it may use, as workers/ops/parallel.h allows */
    bool may_pack;  /* masks, as HR_KIND_BITS */
} hr_input;

typedef struct hr_routine hr_routine;

typedef struct hr_routine_kind {
    /* Adds its fields to the draft. An error reads on from the file's path. */
    hr_status (*run)(const hr_routine *routine, void *space, const hr_input *input, hr_draft *draft,
                     hr_error *error);
    size_t space_size; /* a workspace starts out zeroed */
    void (*free_space)(void *space);
    void (*free_members)(hr_routine *routine); /* may be NULL */
} hr_routine_kind;

/* A kind of routine embeds this as its first member. */
struct hr_routine {
    const hr_routine_kind *kind;
    atomic_size_t references;
    hr_store store;
};

/* The file that a routine's store lies in, as for hr_store_map. A size of 0 is for none. */
typedef struct hr_store_file {
    int descriptor;
    size_t size;
} hr_store_file;

/* For the kinds: `size` zeroed bytes with one reference. */
hr_status hr_routine_create(hr_routine **routine, const hr_routine_kind *kind, size_t size,
                            hr_store_file store, hr_error *error);
hr_routine *hr_routine_retain(hr_routine *routine);
void hr_routine_release(hr_routine *routine);
/* `*local` is NULL at first, and serves routines of one kind. */
hr_status hr_routine_run(const hr_routine *routine, void **local, const hr_input *input,
                         hr_draft *draft, hr_error *error);
void hr_routine_free_local(void *local);

/* ---- image.c: one image. The store is its cache. ---- */

hr_status hr_image_routine(hr_routine **routine, const hr_image_recipe *recipe, hr_store_file store,
                           hr_error *error);
/* It only decodes what the recipe needs, and gives no fields. `stock` is as in hr_decoding. */
hr_status hr_decoding_routine(hr_routine **routine, const hr_image_recipe *recipe, bool stock,
                              hr_error *error);

/* ---- detection.c: an image, and a dictionary of its objects. Without a place, only the
 * dictionary, as it is before any step. The recipe must not crop, pad or warp. ---- */

hr_status hr_detection_routine(hr_routine **routine, const hr_image_recipe *recipe, bool masks,
                               hr_store_file store, hr_error *error);

/* ---- speech.c: float32 of shape (frames, mels * splice), or with no mels the samples. ---- */

typedef struct hr_speech_recipe {
    hr_mel_settings mel;
    bool normalise; /* each filter's values, over the clip */
    int frequency_masks, frequency_width;
    int time_masks, time_width;
    double time_share; /* of the clip, that one mask may cover */
    int splice;
} hr_speech_recipe;

hr_status hr_speech_routine(hr_routine **routine, const hr_speech_recipe *recipe, hr_error *error);

/* ---- volume.c: a patch of a volume, and of its mask if it has one. The store keeps what is known
 * of each file. ---- */

typedef struct hr_volume_recipe {
    int sides[3];                                 /* zeros for the whole */
    double foreground, flip, brighten, add_noise; /* probabilities */
    double gain[2], noise;                        /* the most that its deviation may be */
    bool halves;
} hr_volume_recipe;

hr_status hr_volume_routine(hr_routine **routine, const hr_volume_recipe *recipe,
                            hr_store_file store, hr_error *error);
/* It reads all of a volume, and gives no fields. */
hr_status hr_volume_check_routine(hr_routine **routine, hr_error *error);

#endif

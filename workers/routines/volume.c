#include <math.h>
#include <string.h>

#include "workers/ops/foreground.h"
#include "workers/ops/patch.h"
#include "workers/routines/routine.h"

#define MOST_VOXELS ((uint64_t)1 << 31) /* in a patch, over all channels */

typedef struct volume_work {
    hr_routine routine;
    hr_volume_recipe recipe;
} volume_work;

/* The files stay open from `run` to `fill`. */
typedef struct workspace {
    hr_volume image, mask;
    bool has_mask;
    hr_patch patch;
    size_t size, threads;
    hr_patch_memory memory;
} workspace;

static void close_files(workspace *space) {
    hr_file_reader_close(&space->image.reader);
    hr_file_reader_close(&space->mask.reader);
}

static hr_status blame_mask(const workspace *space, hr_status status, hr_error *error) {
    if (!status || !error)
        return status;
    const hr_error cause = *error;
    const char *path = space->mask.reader.file.place.path;
    return HR_FAIL(error, status, "has a mask%s%s that %s", path ? " " : "", path ? path : "",
                   cause.message);
}

static hr_status open_mask(workspace *space, const hr_store *store, const hr_input *input,
                           hr_error *error) {
    space->has_mask = input->mask.path || input->mask.head.size || input->mask.body.size;
    if (!space->has_mask)
        return HR_OK;
    hr_status status = hr_volume_open(&space->mask, &input->mask, store, error);
    const int *own = space->mask.sides;
    const int *sides = space->image.sides;
    if (!status && (space->mask.channels != 1 || memcmp(own, sides, 3 * sizeof(int)) != 0))
        status =
            HR_FAIL(error, HR_ERROR_DATA, "has the shape (%d, %d, %d, %d), not (1, %d, %d, %d)",
                    space->mask.channels, own[0], own[1], own[2], sides[0], sides[1], sides[2]);
    return blame_mask(space, status, error);
}

/* A patch that is larger than the volume has the volume in its middle. */
static hr_status choose_box(const volume_work *self, workspace *space, hr_random *random,
                            hr_error *error) {
    const hr_volume_recipe *recipe = &self->recipe;
    int centre[3] = {-1};
    hr_status status = HR_OK;
    if (recipe->sides[0] && space->has_mask && hr_random_chance(random, recipe->foreground))
        status = hr_foreground_pick(&space->mask, &self->routine.store, space->threads,
                                    &space->memory.reading, random, centre, error);
    if (status)
        return blame_mask(space, status, error);
    uint64_t voxels = (uint64_t)space->image.channels;
    for (size_t axis = 0; axis < 3; axis++) {
        int side = recipe->sides[axis] ? recipe->sides[axis] : space->image.sides[axis];
        int room = space->image.sides[axis] - side;
        int start = room <= 0       ? room / 2
                    : centre[0] < 0 ? hr_random_below(random, room + 1)
                                    : (int)fmin(fmax(centre[axis] - (side >> 1), 0), room);
        space->patch.box.start[axis] = start;
        space->patch.box.sides[axis] = side;
        voxels *= (uint64_t)side;
    }
    return voxels <= MOST_VOXELS
               ? HR_OK
               : HR_FAIL(error, HR_ERROR_LIMIT, "would give more than the limit of 2^31 voxels");
}

static void choose_changes(const hr_volume_recipe *recipe, hr_random *random, hr_patch *patch) {
    for (size_t axis = 0; axis < 3; axis++)
        patch->flips[axis] = hr_random_chance(random, recipe->flip);
    patch->gain = hr_random_chance(random, recipe->brighten)
                      ? hr_random_uniform(random, (float)recipe->gain[0], (float)recipe->gain[1])
                      : 1;
    patch->deviation = 0;
    if (!hr_random_chance(random, recipe->add_noise))
        return;
    patch->deviation = hr_random_uniform(random, 0, (float)recipe->noise);
    for (size_t index = 0; index < 2; index++)
        patch->noise_key[index] = hr_random_bits(random);
}

static hr_status fill(void *context, void *const *places, hr_error *error) {
    workspace *space = context;
    hr_status status = hr_patch_cut(&space->image, &space->patch, space->size, space->threads,
                                    &space->memory, places[0], error);
    if (!status && space->has_mask)
        status = blame_mask(space,
                            hr_patch_cut(&space->mask, &space->patch, 1, space->threads,
                                         &space->memory, places[1], error),
                            error);
    if (!status)
        status = hr_file_check_unchanged(&space->image.reader.file, error);
    if (!status && space->has_mask)
        status = blame_mask(space, hr_file_check_unchanged(&space->mask.reader.file, error), error);
    close_files(space);
    hr_step_ended("read and augment the patch");
    return status;
}

static hr_status run(const hr_routine *routine, void *memory, const hr_input *input,
                     hr_draft *draft, hr_error *error) {
    const volume_work *self = (const volume_work *)routine;
    workspace *space = memory;
    close_files(space);
    space->size = self->recipe.halves ? 2 : 4;
    space->threads =
        input->threads < HR_MOST_VOLUME_THREADS ? input->threads : HR_MOST_VOLUME_THREADS;
    hr_status status = hr_volume_open(&space->image, &input->place, &routine->store, error);
    if (!status)
        status = open_mask(space, &routine->store, input, error);
    hr_step_ended("open");
    if (!status)
        status = choose_box(self, space, input->random, error);
    hr_step_ended("find the foreground");
    if (status) {
        close_files(space);
        return status;
    }
    choose_changes(&self->recipe, input->random, &space->patch);
    const int *sides = space->patch.box.sides;
    hr_array array = {NULL,
                      {HR_FLOAT, (uint8_t)(8 * space->size)},
                      4,
                      {space->image.channels, sides[0], sides[1], sides[2]}};
    hr_draft_add_tensor(draft, array);
    array.dtype = (hr_dtype){HR_UNSIGNED, 8};
    array.shape[0] = 1;
    if (space->has_mask)
        hr_draft_add_tensor(draft, array);
    draft->fields = draft->count;
    draft->fill = fill;
    draft->context = space;
    return HR_OK;
}

static hr_status check_row(void *context, const hr_voxel_row *row, hr_error *error) {
    hr_volume_convert(context, row->stored, row->step, row->count, row->spare);
    int odd = 0;
    for (size_t index = 0; index < row->count; index++)
        odd |= !(fabsf(row->spare[index]) < INFINITY);
    return odd ? HR_FAIL(error, HR_ERROR_DATA, "has a voxel that is infinite or not a number")
               : HR_OK;
}

static hr_status check(const hr_routine *routine, void *memory, const hr_input *input,
                       hr_draft *draft, hr_error *error) {
    (void)draft;
    workspace *space = memory;
    hr_volume *volume = &space->image;
    hr_status status = hr_volume_open(volume, &input->place, &routine->store, error);
    hr_box whole = {{0}, {volume->sides[0], volume->sides[1], volume->sides[2]}};
    if (!status)
        status = hr_slabs_read(volume, &whole, 1, &space->memory.reading, check_row, volume, error);
    close_files(space);
    return status;
}

static void free_space(void *memory) {
    workspace *space = memory;
    close_files(space);
    hr_scratch_free(&space->memory.reading);
    hr_scratch_free(&space->memory.staged);
}

/* In the words of headrace.ops.VolumePipeline. */
static const char *fault_of(const hr_volume_recipe *recipe) {
    for (size_t axis = 0; axis < 3; axis++)
        if (recipe->sides[axis] < 0 || recipe->sides[axis] > HR_MAX_VOLUME_SIDE ||
            !recipe->sides[axis] != !recipe->sides[0])
            return "each side of crop must be 1 to 65535";
    const double shares[] = {recipe->foreground, recipe->flip, recipe->brighten, recipe->add_noise};
    for (size_t index = 0; index < sizeof shares / sizeof *shares; index++)
        if (!(shares[index] >= 0 && shares[index] <= 1))
            return "foreground, flip, brightness and noise are probabilities, from 0 to 1";
    if (!(recipe->gain[0] >= 0 && recipe->gain[0] <= recipe->gain[1] && recipe->gain[1] <= 1e9))
        return "brightness_range must be two factors that are not negative, the lower first";
    return recipe->noise >= 0 && recipe->noise <= 1e9 ? NULL : "noise_std must not be negative";
}

hr_status hr_volume_routine(hr_routine **routine, const hr_volume_recipe *recipe,
                            hr_store_file store, hr_error *error) {
    static const hr_routine_kind kind = {run, sizeof(workspace), free_space, NULL};
    *routine = NULL;
    const char *fault = fault_of(recipe);
    if (fault)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s", fault);
    hr_status status = hr_routine_create(routine, &kind, sizeof(volume_work), store, error);
    if (!status)
        ((volume_work *)*routine)->recipe = *recipe;
    return status;
}

hr_status hr_volume_check_routine(hr_routine **routine, hr_error *error) {
    static const hr_routine_kind kind = {check, sizeof(workspace), free_space, NULL};
    return hr_routine_create(routine, &kind, sizeof(hr_routine), (hr_store_file){0}, error);
}

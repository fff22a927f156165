/* Boxes and masks follow the image's resizes and flips with the arithmetic of torchvision's v2. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "workers/ops/bits.h"
#include "workers/ops/masks.h"
#include "workers/routines/image.h"
#include "workers/routines/scene.h"

typedef struct workspace {
    hr_pipeline pipeline;
    hr_scratch targets, places;
    hr_mask mask;
    hr_scene_head scene;
    const uint8_t *name, *objects;
    bool *kept;                    /* for each object */
    const hr_image_recipe *recipe; /* NULL if there is no image */
    hr_bytes shapes;
    const hr_move *moves;
    size_t move_count;
    int width, height; /* after the moves */
    int64_t original_size[2];
    bool packs;
    hr_scratch plane; /* one mask, before it is packed */
} workspace;

static bool take(hr_bytes *from, size_t size, const uint8_t **taken) {
    if (size > from->size)
        return false;
    *taken = from->data;
    *from = (hr_bytes){from->data + size, from->size - size};
    return true;
}

static hr_scene_object object_at(const workspace *space, size_t index) {
    hr_scene_object result;
    memcpy(&result, space->objects + index * sizeof result, sizeof result);
    return result;
}

static bool is_resize(const hr_move *move) {
    return hr_operations[move->kind].size == HR_SIZE_SCALED;
}

/* One axis of a move: 0 for columns and 1 for rows. */
typedef struct change {
    int from, to;
    bool flip;
} change;

static change change_of(const hr_move *move, size_t axis) {
    return axis ? (change){move->from_height, move->height, move->kind == HR_MOVE_VERTICAL_FLIP}
                : (change){move->from_width, move->width, move->kind == HR_MOVE_FLIP};
}

static void move_box(const hr_move *move, float box[4]) {
    for (size_t axis = 0; axis < 2; axis++) {
        change step = change_of(move, axis);
        float low = box[axis];
        float high = box[axis + 2];
        float ratio = is_resize(move) ? (float)((double)step.to / step.from) : 1;
        box[axis] = step.flip ? (float)step.from - high : low * ratio;
        box[axis + 2] = step.flip ? (float)step.from - low : high * ratio;
    }
}

static bool is_sound(const float box[4], int width, int height, const hr_image_step *step) {
    float across = box[2] - box[0];
    float down = box[3] - box[1];
    bool sound = across >= (float)step->scale[0] && down >= (float)step->scale[0] &&
                 across * down >= (float)step->scale[1];
    for (size_t index = 0; index < 4; index++)
        sound &= box[index] >= 0 && box[index] <= (float)(index % 2 ? height : width);
    return sound;
}

/* Returns false if a step drops it. */
static bool follow_box(const workspace *space, float box[4]) {
    const hr_geometry *geometry = &space->pipeline.geometry;
    int width = space->scene.width;
    int height = space->scene.height;
    size_t done = 0;
    for (size_t index = 0; space->recipe && index < space->recipe->step_count; index++) {
        const hr_image_step *step = &space->recipe->steps[index];
        size_t before = geometry->moves_before[index];
        if (step->kind != HR_STEP_SANITIZE_BOXES || before == SIZE_MAX)
            continue;
        for (; done < before; done++) {
            move_box(&space->moves[done], box);
            width = space->moves[done].width;
            height = space->moves[done].height;
        }
        if (!is_sound(box, width, height, step))
            return false;
    }
    for (; done < space->move_count; done++)
        move_box(&space->moves[done], box);
    return true;
}

/* Which of the original's columns or rows each of the result's shows. */
static void trace_back(const workspace *space, size_t axis, int count, int *places) {
    for (int index = 0; index < count; index++)
        places[index] = index;
    for (size_t move = space->move_count; move--;) {
        change step = change_of(&space->moves[move], axis);
        float scale = (float)step.from / (float)step.to;
        for (int index = 0; index < count; index++) {
            int place = (int)((float)places[index] * scale);
            place = place < step.from ? place : step.from - 1;
            places[index] = step.flip ? step.from - 1 - place : place;
        }
    }
}

static hr_status draw_object(workspace *space, size_t index, hr_error *error) {
    if (!hr_mask_clear(&space->mask, space->scene.width, space->scene.height))
        return hr_short_of_memory(error);
    hr_scene_object found = object_at(space, index);
    for (uint32_t left = found.shapes; left--;) {
        hr_shape_head head = {0};
        const uint8_t *data = NULL;
        bool valid = take(&space->shapes, sizeof head, &data);
        if (valid)
            memcpy(&head, data, sizeof head);
        if (!valid || !take(&space->shapes, head.size, &data) ||
            !hr_mask_add(&space->mask, (hr_shape_kind)head.kind, (hr_bytes){data, head.size}))
            return HR_FAIL(error, HR_ERROR_DATA,
                           "has the annotation %" PRId64
                           ", whose run lengths are damaged or do not add up to %d x %d pixels",
                           found.id, space->scene.width, space->scene.height);
    }
    return HR_OK;
}

static hr_status fill_masks(void *context, void *const *places, hr_error *error) {
    workspace *space = context;
    size_t width = (size_t)space->width;
    size_t height = (size_t)space->height;
    int *columns = hr_scratch_reserve(&space->places, width + height, sizeof(int));
    size_t area = width * height;
    uint8_t *plane = space->packs ? hr_scratch_reserve(&space->plane, area, 1) : places[0];
    if (!columns || !plane)
        return hr_short_of_memory(error);
    trace_back(space, 0, space->width, columns);
    trace_back(space, 1, space->height, columns + width);
    for (size_t index = 0, written = 0; index < space->scene.count; index++) {
        hr_status status = draw_object(space, index, error);
        if (status)
            return status;
        if (!space->kept[index])
            continue;
        hr_mask_write(&space->mask, columns, width, columns + width, height,
                      space->packs ? plane : plane + written * area);
        if (space->packs)
            hr_bits_pack(plane, area, (uint8_t *)places[0] + written * hr_packed_size(area));
        written++;
    }
    return HR_OK;
}

static void add_key(hr_draft *draft, const char *key) {
    hr_draft_add_text(draft, key, strlen(key));
}

static void add_entry(hr_draft *draft, const char *key, hr_array array) {
    add_key(draft, key);
    hr_draft_add_tensor(draft, array);
}

static hr_status add_target(workspace *space, bool masks, hr_draft *draft, hr_error *error) {
    size_t count = space->scene.count;
    int64_t *labels = hr_scratch_reserve(&space->targets, count, 5 * sizeof(int64_t));
    if (!labels)
        return hr_short_of_memory(error);
    int64_t *crowds = labels + count;
    float(*boxes)[4] = (float(*)[4])(crowds + count);
    space->kept = (bool *)(boxes + count);
    count = 0;
    for (size_t index = 0; index < space->scene.count; index++) {
        hr_scene_object found = object_at(space, index);
        space->kept[index] = follow_box(space, found.box);
        memcpy(boxes[count], found.box, sizeof found.box);
        labels[count] = found.label;
        crowds[count] = found.crowd;
        count += space->kept[index];
    }
    int64_t rows = (int64_t)count;
    space->original_size[0] = space->scene.height;
    space->original_size[1] = space->scene.width;
    draft->fields++;
    hr_draft_add(draft, (hr_node){.kind = HR_KIND_DICT, .count = masks ? 12 : 10});
    add_key(draft, "image_id");
    if (space->scene.name_size)
        hr_draft_add_text(draft, (const char *)space->name, space->scene.name_size);
    else
        hr_draft_add(draft, (hr_node){.kind = HR_KIND_INTEGER, .integer = space->scene.id});
    add_entry(draft, "original_size", (hr_array){space->original_size, {HR_SIGNED, 64}, 1, {2}});
    add_entry(draft, "boxes", (hr_array){boxes, {HR_FLOAT, 32}, 2, {rows, 4}});
    add_entry(draft, "labels", (hr_array){labels, {HR_SIGNED, 64}, 1, {rows}});
    add_entry(draft, "iscrowd", (hr_array){crowds, {HR_SIGNED, 64}, 1, {rows}});
    if (!masks)
        return HR_OK;
    if (count > HR_MAX_RECORD_BYTES / 2 / (size_t)space->width / (size_t)space->height)
        return HR_FAIL(error, HR_ERROR_LIMIT,
                       "has %zu masks, which would pass the limit of %zu GiB", count,
                       HR_MAX_RECORD_BYTES >> 31);
    add_entry(draft, "masks",
              (hr_array){NULL, {HR_UNSIGNED, 8}, 3, {rows, space->height, space->width}});
    space->packs &= count > 0;
    if (space->packs) {
        hr_node *node = &draft->nodes[draft->count - 1];
        node->kind = HR_KIND_BITS;
        node->count = count * hr_packed_size((size_t)space->height * (size_t)space->width);
    }
    draft->fill = fill_masks;
    draft->context = space;
    return HR_OK;
}

static bool read_scene(workspace *space, hr_bytes detail, uint64_t max_pixels) {
    const uint8_t *data = NULL;
    hr_scene_head *found = &space->scene;
    if (!take(&detail, sizeof *found, &data))
        return false;
    memcpy(found, data, sizeof *found);
    space->shapes = detail;
    space->recipe = NULL;
    space->move_count = 0;
    space->width = found->width;
    space->height = found->height;
    return found->width >= 1 && found->width <= HR_MAX_IMAGE_SIDE && found->height >= 1 &&
           found->height <= HR_MAX_IMAGE_SIDE &&
           (uint64_t)found->width * (uint64_t)found->height <= max_pixels &&
           take(&space->shapes, found->name_size, &space->name) &&
           take(&space->shapes, found->count * sizeof(hr_scene_object), &space->objects);
}

static hr_status add_image(const hr_routine *routine, workspace *space, const hr_input *input,
                           hr_draft *draft, hr_error *error) {
    hr_status status = hr_image_work_run(routine, &space->pipeline, input, draft, error);
    const hr_header *header = &space->pipeline.header;
    if (status)
        return status;
    if (header->width != space->width || header->height != space->height)
        return HR_FAIL(error, HR_ERROR_DATA, "has %d x %d pixels, and its annotations say %d x %d",
                       header->width, header->height, space->width, space->height);
    space->recipe = &((const hr_image_work *)routine)->recipe;
    space->moves = space->pipeline.geometry.moves;
    space->move_count = space->pipeline.geometry.count;
    hr_pixels result = hr_node_pixels(&draft->nodes[0]);
    space->width = result.width;
    space->height = result.height;
    return HR_OK;
}

static hr_status run(const hr_routine *routine, void *memory, const hr_input *input,
                     hr_draft *draft, hr_error *error) {
    const hr_image_work *self = (const hr_image_work *)routine;
    workspace *space = memory;
    if (!read_scene(space, input->detail, self->recipe.max_pixels))
        return HR_FAIL(error, HR_ERROR_DATA, "has annotations for an image that is too large");
    hr_status status = input->place.path || input->place.head.size || input->place.body.size
                           ? add_image(routine, space, input, draft, error)
                           : HR_OK;
    space->packs = input->may_pack;
    status = status ? status : add_target(space, self->masks, draft, error);
    hr_step_ended("boxes and masks");
    return status;
}

static void free_space(void *memory) {
    workspace *space = memory;
    hr_pipeline_free(&space->pipeline);
    hr_scratch_free(&space->targets);
    hr_scratch_free(&space->places);
    hr_scratch_free(&space->plane);
    hr_scratch_free(&space->mask.memory);
}

static bool keeps_all_in_view(hr_step_kind kind) {
    return kind != HR_STEP_RANDOM_RESIZED_CROP && kind != HR_STEP_CENTER_CROP &&
           kind != HR_STEP_PAD && kind != HR_STEP_RANDOM_CROP && kind != HR_STEP_RAND_AUGMENT &&
           kind != HR_STEP_TRIVIAL_AUGMENT_WIDE;
}

hr_status hr_detection_routine(hr_routine **routine, const hr_image_recipe *recipe, bool masks,
                               hr_store_file store, hr_error *error) {
    static const hr_routine_kind kind = {run, sizeof(workspace), free_space, NULL};
    *routine = NULL;
    bool valid = !recipe->reduce;
    for (size_t index = 0; index < recipe->step_count && index < HR_MAX_IMAGE_STEPS; index++)
        valid &= keeps_all_in_view(recipe->steps[index].kind);
    if (!valid)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "in C, boxes follow only resizes and flips");
    hr_status status = hr_image_work_create(routine, &kind, recipe, store, error);
    if (!status)
        ((hr_image_work *)*routine)->masks = masks;
    return status;
}

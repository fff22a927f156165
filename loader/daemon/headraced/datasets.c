#include "loader/daemon/headraced/datasets.h"

#include <sys/mman.h>
#include <unistd.h>

#include "datasets/folder.h"
#include "loader/catalog_source.h"
#include "loader/daemon/headraced/pipelines.h"
#include "loader/private.h"
#include "sched/keytable.h"
#include "sched/order.h"

#define VOLUME_INDEX_BYTES ((uint64_t)512 << 20)

typedef struct described {
    const char *folder, *masks;
    yaml_node_t *images, *speech, *volumes;
    uint64_t cache;
    bool is_random;
    hr_routine *routine;
    const char *const *extensions;
} described;

/* Those that only Pillow reads are listed too, so that each is an error and none is left out. */
static const char *const images[] = {".jpg", ".jpeg", ".png",  ".ppm",  ".bmp",
                                     ".pgm", ".tif",  ".tiff", ".webp", NULL};
static const char *const sounds[] = {".wav", ".flac", ".ogg",  ".opus",
                                     ".mp3", ".aif",  ".aiff", NULL};
static const char *const volumes[] = {".npy", ".nii", ".nii.gz", NULL};

static bool has_random_step(const hr_image_recipe *recipe) {
    for (size_t index = 0; index < recipe->step_count; index++) {
        const hr_image_step *step = &recipe->steps[index];
        hr_step_kind kind = step->kind;
        if (kind != HR_STEP_RESIZE && kind != HR_STEP_RESIZE_SHORTER && kind != HR_STEP_PAD &&
            kind != HR_STEP_CENTER_CROP && kind != HR_STEP_GRAYSCALE &&
            (kind != HR_STEP_GAUSSIAN_BLUR || step->scale[0] < step->scale[1]))
            return true;
    }
    return false;
}

static hr_status describe_images(hr_document *document, described *self, hr_store_file store) {
    hr_image_recipe recipe;
    hr_error cause;
    hr_status status = hr_read_images(document, self->images, &recipe);
    if (status)
        return status;
    self->extensions = images;
    self->is_random = has_random_step(&recipe);
    status = hr_image_routine(&self->routine, &recipe, store, &cause);
    return status ? hr_document_fail(document, self->images, "%s", cause.message) : HR_OK;
}

static hr_status describe_speech(hr_document *document, described *self) {
    hr_speech_recipe recipe;
    hr_error cause;
    hr_status status = hr_read_speech(document, self->speech, &recipe);
    if (status)
        return status;
    self->extensions = sounds;
    self->is_random = recipe.frequency_masks || recipe.time_masks;
    status = hr_speech_routine(&self->routine, &recipe, &cause);
    return status ? hr_document_fail(document, self->speech, "%s", cause.message) : HR_OK;
}

static hr_status describe_volumes(hr_document *document, described *self, hr_store_file store) {
    hr_volume_recipe recipe;
    hr_error cause;
    hr_status status = hr_read_volumes(document, self->volumes, &recipe, &self->masks);
    if (status)
        return status;
    self->extensions = volumes;
    self->is_random = recipe.sides[0] || recipe.flip + recipe.brighten + recipe.add_noise > 0;
    status = hr_volume_routine(&self->routine, &recipe, store, &cause);
    return status ? hr_document_fail(document, self->volumes, "%s", cause.message) : HR_OK;
}

static hr_status make_routine(hr_document *document, described *self) {
    hr_store_file store = {-1, self->volumes ? VOLUME_INDEX_BYTES : self->cache};
    hr_status status = HR_OK;
    if (store.size && ((store.descriptor = memfd_create("headrace-store", MFD_CLOEXEC)) < 0 ||
                       ftruncate(store.descriptor, (off_t)store.size)))
        status = HR_FAIL(document->error, HR_ERROR_SYSTEM, "cannot make a cache: %m");
    if (!status)
        status = self->images   ? describe_images(document, self, store)
                 : self->speech ? describe_speech(document, self)
                                : describe_volumes(document, self, store);
    if (store.descriptor >= 0)
        close(store.descriptor);
    return status;
}

/* Returns where the text starts. The stream keeps any error. */
static uint64_t add_to_heap(FILE *heap, const char *text) {
    long start = ftell(heap);
    (void)fwrite(text, 1, strlen(text) + 1, heap);
    return (uint64_t)start;
}

static hr_status make_source(const described *self, const hr_listing *files,
                             const hr_listing *masks, hr_source **source, hr_error *error) {
    char *text = NULL;
    size_t size = 0;
    hr_entry *entries = calloc(files->count, sizeof *entries);
    FILE *heap = entries ? open_memstream(&text, &size) : NULL;
    for (size_t index = 0; heap && index < files->count; index++) {
        const hr_listed *file = &files->files[index];
        hr_entry *entry = &entries[index];
        *entry = (hr_entry){
            .path = add_to_heap(heap, file->path), .size = HR_WHOLE_FILE, .label = file->label};
        entry->folder = entry->member = entry->path + strlen(file->path);
        if (masks->count) {
            entry->detail = add_to_heap(heap, masks->files[index].path);
            entry->detail_size = strlen(masks->files[index].path) + 1;
        }
    }
    bool failed = !heap || ferror(heap);
    failed |= heap && fclose(heap);
    hr_status status =
        HR_FAIL(error, HR_ERROR_MEMORY, "no memory for the list of %s", self->folder);
    const hr_entries all = {.own = (1U << HR_ENTRY_FIELDS) - 1,
                            .values = {(uint8_t *)entries, files->count * sizeof *entries}};
    if (!failed)
        status =
            hr_source_create_catalog(source, self->routine, &all, (hr_bytes){(uint8_t *)text, size},
                                     masks->count ? HR_LABEL_NONE : HR_LABEL_INTEGER, error);
    free(entries);
    free(text);
    return status;
}

/* By the files' own names, so that the folder may move. */
static uint64_t fingerprint(const hr_listing *listing) {
    uint64_t print = 0;
    for (const hr_listed *file = listing->files; file < listing->files + listing->count; file++) {
        for (const char *next = strrchr(file->path, '/'); *next; next++)
            print = print * 0x100000001b3U + (unsigned char)*next;
        print = hr_mix(print, (uint64_t)file->label);
    }
    return print;
}

static hr_status open_files(const described *self, hr_source **source, hr_served_dataset *served,
                            hr_error *error) {
    hr_listing files = {0};
    hr_listing masks = {0};
    hr_status status = hr_list_folder(&files, self->folder, self->extensions, error);
    if (!status && self->masks)
        status = hr_list_folder(&masks, self->masks, self->extensions, error);
    if (!status && self->masks && masks.count != files.count)
        status = HR_FAIL(error, HR_ERROR_ARGUMENT, "there are %zu volumes and %zu masks",
                         files.count, masks.count);
    if (!status)
        status = make_source(self, &files, &masks, source, error);
    served->keys.count = files.count;
    served->fingerprint = fingerprint(&files);
    hr_listing_free(&files);
    hr_listing_free(&masks);
    return status;
}

hr_status hr_read_dataset(hr_document *document, yaml_node_t *name, yaml_node_t *node,
                          size_t workers, hr_served_dataset *served) {
    hr_settings settings = hr_settings_default();
    *served = (hr_served_dataset){.name = hr_node_text(name) ? hr_node_text(name) : "",
                                  .batch_size = 1,
                                  .max_errors = 100,
                                  .max_delay = settings.max_delay,
                                  .weight = 1};
    described self = {0};
    bool in_order = false;
    const hr_field fields[] = {
        {"folder", HR_FIELD_PATH, &self.folder, 1, NULL},
        {"images", HR_FIELD_NODE, &self.images, 1, NULL},
        {"speech", HR_FIELD_NODE, &self.speech, 1, NULL},
        {"volumes", HR_FIELD_NODE, &self.volumes, 1, NULL},
        {"cache", HR_FIELD_SIZE, &self.cache, 1, NULL},
        {"batch_size", HR_FIELD_COUNT, &served->batch_size, 1, NULL},
        {"shuffle", HR_FIELD_FLAG, &served->shuffled, 1, NULL},
        {"in_order", HR_FIELD_FLAG, &in_order, 1, NULL},
        {"drop_last", HR_FIELD_FLAG, &served->drop_last, 1, NULL},
        {"collate", HR_FIELD_CHOICE, &settings.collation.kind, 1, "stacked, padded, listed"},
        {"channels_last", HR_FIELD_FLAG, &settings.collation.channels_last, 1, NULL},
        {"on_error", HR_FIELD_CHOICE, &served->on_error, 1, "raise, skip, replace"},
        {"max_errors", HR_FIELD_COUNT, &served->max_errors, 1, NULL},
        {"max_delay", HR_FIELD_COUNT, &served->max_delay, 1, NULL},
        {"keep", HR_FIELD_FLAG, &served->keep, 1, NULL},
        {"weight", HR_FIELD_DOUBLE, &served->weight, 1, NULL},
        {0}};
    hr_status status = hr_read_fields(document, node, fields);
    if (status)
        return status;
    /* A kind with no settings has the default ones; but beside another, it is one that was unset.
     */
    yaml_node_t **kinds[] = {&self.images, &self.speech, &self.volumes};
    size_t with_settings = 0;
    for (size_t index = 0; index < 3; index++)
        with_settings += *kinds[index] && !hr_node_is_null(*kinds[index]);
    for (size_t index = 0; with_settings && index < 3; index++)
        *kinds[index] = *kinds[index] && hr_node_is_null(*kinds[index]) ? NULL : *kinds[index];
    if (!self.folder || !!self.images + !!self.speech + !!self.volumes != 1)
        return hr_document_fail(document, name,
                                "%s needs a folder, and one of images, speech and volumes",
                                served->name);
    if (self.cache && !self.images)
        return hr_document_fail(document, name, "%s: only images have a cache", served->name);
    served->free_order =
        hr_order_choose(&(hr_order_signs){.shuffled = served->shuffled, .in_order = in_order},
                        &(const char *){NULL}) == HR_ORDER_SAMPLES;
    settings.workers = workers;
    hr_source *source = NULL;
    hr_error cause;
    status = make_routine(document, &self);
    if (!status && served->keep && self.is_random)
        status = hr_document_fail(document, name,
                                  "%s has random steps, and keep would give each epoch the same",
                                  served->name);
    if (!status && (open_files(&self, &source, served, &cause) ||
                    hr_loader_create(&served->loader, source, &settings, &cause)))
        status = hr_document_fail(document, name, "%s: %s", served->name, cause.message);
    hr_source_release(source);
    hr_routine_release(self.routine);
    return status;
}

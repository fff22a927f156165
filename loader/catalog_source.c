/* The source that runs a routine on the entries of a catalog. */
#include <string.h>

#include "datasets/fetched.h"
#include "loader/source.h"

typedef struct catalog_source {
    hr_source source;
    hr_catalog catalog;
    hr_routine *routine;
} catalog_source;

/* A web address may hold a password before its host, or a signature in its query. */
static void drop_secrets(char *path) {
    if (!hr_is_url(path) || strncmp(path, "http", 4) != 0)
        return;
    path[strcspn(path, "?#")] = '\0';
    char *host = strchr(path, '/') + 2;
    const char *at = memrchr(host, '@', strcspn(host, "/"));
    if (at)
        memmove(host, at + 1, strlen(at + 1) + 1);
}

static void explain(const hr_source *source, int64_t key, hr_error *error) {
    const hr_catalog *catalog = &((const catalog_source *)source)->catalog;
    hr_entry entry = hr_catalog_entry(catalog, (size_t)key);
    char path[PATH_MAX + 1];
    const char *member = catalog->heap + entry.member;
    const hr_error cause = *error;
    (void)hr_catalog_place(catalog, &entry, path);
    drop_secrets(path);
    hr_error_set(error, cause.status, "%s%s%s %s", path, *member ? ":" : "", member, cause.message);
}

static void add_label(const hr_catalog *catalog, const hr_entry *entry, hr_draft *draft) {
    hr_label_kind kind = catalog->label_kind;
    draft->fields += kind != HR_LABEL_NONE;
    if (kind == HR_LABEL_TEXT)
        hr_draft_add_text(draft, catalog->heap + entry->detail, entry->detail_size);
    else if (kind != HR_LABEL_NONE)
        hr_draft_add(draft,
                     (hr_node){.kind = kind == HR_LABEL_REAL ? HR_KIND_REAL : HR_KIND_INTEGER,
                               .integer = entry->label});
}

static hr_status make(const hr_source *source, void **local, const hr_request *request,
                      hr_draft *draft, hr_error *error) {
    const catalog_source *self = (const catalog_source *)source;
    const hr_catalog *catalog = &self->catalog;
    if ((uint64_t)request->key >= catalog->count)
        return HR_FAIL(error, HR_ERROR_DATA, "there are only %zu samples", catalog->count);
    static _Thread_local char
        path[PATH_MAX + 1]; /* a draft may keep its file until it is written */
    hr_entry entry = hr_catalog_entry(catalog, (size_t)request->key);
    hr_input input = {.place = hr_catalog_place(catalog, &entry, path),
                      .random = request->random,
                      .threads = request->threads,
                      .may_pack = request->may_pack};
    if (catalog->label_kind == HR_LABEL_NONE)
        input.detail = (hr_bytes){(uint8_t *)catalog->heap + entry.detail, entry.detail_size};
    if (input.detail.size && !input.detail.data[input.detail.size - 1]) /* it may be a path */
        input.mask = (hr_place){.path = (const char *)input.detail.data,
                                .directory = catalog->directory,
                                .size = HR_WHOLE_FILE};
    hr_status status = hr_fetched_place(request->fetched, 0, &input.place, error);
    if (!status)
        status = hr_fetched_place(request->fetched, 1, &input.mask, error);
    if (!status)
        status = hr_routine_run(self->routine, local, &input, draft, error);
    if (status)
        explain(source, request->key, error);
    else
        add_label(catalog, &entry, draft);
    return status;
}

static void prefetch(const hr_source *source, int64_t key) {
    const hr_catalog *catalog = &((const catalog_source *)source)->catalog;
    if ((uint64_t)key >= catalog->count)
        return;
    hr_entry entry = hr_catalog_entry(catalog, (size_t)key);
    char path[PATH_MAX + 1];
    hr_place place = hr_catalog_place(catalog, &entry, path);
    hr_place_prefetch(&place);
}

static void destroy(hr_source *source) {
    catalog_source *self = (catalog_source *)source;
    hr_catalog_free(&self->catalog);
    hr_routine_release(self->routine);
    free(self);
}

/* Takes over the catalog, whose making has ended with `status`. */
static hr_status create(hr_source **source, hr_routine *routine, hr_catalog *catalog,
                        hr_status status, hr_error *error) {
    catalog_source *self = status ? NULL : malloc(sizeof *self);
    *source = self ? &self->source : NULL;
    if (!self) {
        hr_catalog_free(catalog);
        if (status)
            return status;
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for a source");
    }
    *self = (catalog_source){
        {1, catalog->count, make, explain, prefetch, hr_routine_free_local, destroy},
        *catalog,
        hr_routine_retain(routine)};
    return HR_OK;
}

hr_status hr_source_create_catalog(hr_source **source, hr_routine *routine,
                                   const hr_entries *entries, hr_bytes heap,
                                   hr_label_kind label_kind, hr_error *error) {
    hr_catalog catalog;
    hr_status status = hr_catalog_copy(&catalog, entries, heap, label_kind, error);
    return create(source, routine, &catalog, status, error);
}

hr_status hr_source_create_images(hr_source **source, const char *const *paths,
                                  const int64_t *labels, size_t count,
                                  const hr_image_recipe *recipe, hr_error *error) {
    *source = NULL;
    hr_routine *routine = NULL;
    hr_status status = hr_image_routine(&routine, recipe, (hr_store_file){0}, error);
    if (status)
        return status;
    hr_catalog catalog;
    status = hr_catalog_of_paths(&catalog, paths, labels, count, error);
    status = create(source, routine, &catalog, status, error);
    hr_routine_release(routine);
    return status;
}

#include "datasets/folder.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct visit {
    hr_listing *listing;
    const char *const *extensions;
    const struct visit *above; /* NULL for the root */
    const char *path;
    struct stat identity;
    int64_t label;
} visit;

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.' && strcmp(entry->d_name, "__MACOSX") != 0;
}

static int by_name(const struct dirent **left, const struct dirent **right) {
    return strcmp((*left)->d_name, (*right)->d_name);
}

static bool has_extension(const char *name, const char *const *extensions) {
    for (; *extensions; extensions++)
        if (strlen(name) >= strlen(*extensions) &&
            !strcasecmp(name + strlen(name) - strlen(*extensions), *extensions))
            return true;
    return false;
}

/* Takes over the path. */
static bool add(hr_listing *listing, char *path, int64_t label) {
    if (listing->count == listing->capacity) {
        size_t capacity = 2 * listing->capacity + 256;
        hr_listed *files = reallocarray(listing->files, capacity, sizeof *files);
        if (!files) {
            free(path);
            return false;
        }
        listing->files = files;
        listing->capacity = capacity;
    }
    listing->files[listing->count++] = (hr_listed){path, label};
    return true;
}

static hr_status walk(const visit *self, hr_error *error);

static hr_status visit_entry(const visit *self, const struct dirent *entry, int64_t *classes,
                             hr_error *error) {
    char *path = NULL;
    if (asprintf(&path, "%s/%s", self->path, entry->d_name) < 0)
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory to list %s", self->path);
    visit inner = {self->listing, self->extensions, self, path, {0}, self->label};
    hr_status status = HR_OK;
    if (entry->d_type != DT_REG && !stat(path, &inner.identity) &&
        S_ISDIR(inner.identity.st_mode)) {
        inner.label = self->above ? self->label : (*classes)++;
        status = walk(&inner, error);
    } else if (has_extension(entry->d_name, self->extensions)) {
        if (add(self->listing, path, self->label))
            return HR_OK;
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory to list %s", self->path);
    }
    free(path);
    return status;
}

static hr_status walk(const visit *self, hr_error *error) {
    for (const visit *outer = self->above; outer; outer = outer->above)
        if (outer->identity.st_dev == self->identity.st_dev &&
            outer->identity.st_ino == self->identity.st_ino)
            return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s is a link to a folder that it lies in",
                           self->path);
    struct dirent **entries = NULL;
    int count = scandir(self->path, &entries, is_visible, by_name);
    if (count < 0)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "cannot list %s: %m", self->path);
    hr_status status = HR_OK;
    int64_t classes = 0;
    for (int index = 0; index < count; index++) {
        status = status ? status : visit_entry(self, entries[index], &classes, error);
        free(entries[index]);
    }
    free(entries);
    return status;
}

static int by_class_folder_and_name(const void *left, const void *right) {
    const hr_listed *files[] = {left, right};
    if (files[0]->label != files[1]->label)
        return files[0]->label > files[1]->label ? 1 : -1;
    size_t first = (size_t)(strrchr(files[0]->path, '/') - files[0]->path);
    size_t second = (size_t)(strrchr(files[1]->path, '/') - files[1]->path);
    int order = memcmp(files[0]->path, files[1]->path, first < second ? first : second);
    return order             ? order
           : first != second ? (first > second) - (first < second)
                             : strcmp(files[0]->path, files[1]->path);
}

hr_status hr_list_folder(hr_listing *listing, const char *root, const char *const *extensions,
                         hr_error *error) {
    *listing = (hr_listing){0};
    visit top = {listing, extensions, NULL, root, {0}, -1};
    if (stat(root, &top.identity))
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "cannot list %s: %m", root);
    hr_status status = walk(&top, error);
    if (status)
        return status;
    if (!listing->count)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s holds no files of that kind, such as %s", root,
                       *extensions);
    qsort(listing->files, listing->count, sizeof *listing->files, by_class_folder_and_name);
    if (listing->files[0].label < 0 && listing->files[listing->count - 1].label >= 0)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "%s is in no class's folder",
                       listing->files[0].path);
    return HR_OK;
}

void hr_listing_free(hr_listing *listing) {
    while (listing->count)
        free(listing->files[--listing->count].path);
    free(listing->files);
    *listing = (hr_listing){0};
}

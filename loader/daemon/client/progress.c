/* What a job has had of its epoch, and the format in which that is saved. */
#include <inttypes.h>
#include <string.h>
#include <zlib.h>

#include "loader/daemon/client/state.h"
#include "sched/share.h"

#define STATE_VERSION 1

/* Then the set of items, unless there are none. */
typedef struct saved_state {
    char magic[8];
    uint32_t version, crc; /* of all that follows */
    uint64_t identity, rank, ranks;
    uint64_t epoch, mark, checksum, items;
} saved_state;

static const char magic[8] = {'H', 'D', 'R', 'C', '-', 'J', 'O', 'B'};

static size_t set_bytes(uint64_t items) {
    return hr_set_words(items) * sizeof(uint64_t);
}

bool hr_progress_begin(hr_progress *progress, const hr_begun *begun) {
    if (!progress->had && !(progress->had = calloc(set_bytes(begun->items) + 1, 1)))
        return false;
    progress->checksum = begun->checksum;
    progress->items = begun->items;
    progress->left = begun->due;
    progress->known = true;
    return true;
}

bool hr_progress_copy(hr_progress *to, const hr_progress *from) {
    uint64_t *had = from->had ? malloc(set_bytes(from->items) + 1) : NULL;
    if (had)
        memcpy(had, from->had, set_bytes(from->items));
    else if (from->had)
        return false;
    free(to->had);
    *to = *from;
    to->had = had;
    return true;
}

bool hr_progress_note(hr_progress *progress, const hr_arrival *arrival) {
    size_t noted = 0;
    while (noted < arrival->count && noted < progress->left &&
           arrival->items[noted] < progress->items &&
           !hr_set_has(progress->had, arrival->items[noted]))
        hr_set_add(progress->had, arrival->items[noted++]);
    if (noted < arrival->count) {
        while (noted)
            hr_set_remove(progress->had, arrival->items[--noted]);
        return false;
    }
    progress->left -= noted;
    progress->mark = arrival->mark > progress->mark ? arrival->mark : progress->mark;
    return true;
}

void hr_progress_go_on(hr_progress *progress) {
    free(progress->had);
    *progress = (hr_progress){.epoch = progress->epoch + 1, .mark = progress->mark};
}

static uint32_t crc_of(const void *state, size_t size) {
    size_t start = offsetof(saved_state, identity);
    return (uint32_t)crc32_z(0, (const Bytef *)state + start, size - start);
}

size_t hr_progress_save(const hr_client *client, void *state, size_t capacity) {
    const hr_progress *progress = &client->delivered;
    const hr_hello *hello = &client->contact.hello;
    saved_state saved = {.version = STATE_VERSION,
                         .identity = client->welcome.identity,
                         .rank = hello->rank,
                         .ranks = hello->ranks,
                         .epoch = progress->epoch + client->over,
                         .mark = progress->mark,
                         .checksum = client->over ? 0 : progress->checksum,
                         .items = client->over ? 0 : progress->items};
    memcpy(saved.magic, magic, sizeof magic);
    size_t size = sizeof saved + set_bytes(saved.items);
    if (size > capacity)
        return size;
    memcpy(state, &saved, sizeof saved);
    if (saved.items)
        memcpy((char *)state + sizeof saved, progress->had, set_bytes(saved.items));
    saved.crc = crc_of(state, size);
    memcpy(state, &saved, sizeof saved);
    return size;
}

hr_status hr_progress_load(const hr_client *client, const void *state, size_t size,
                           hr_progress *progress, hr_error *error) {
    const hr_hello *hello = &client->contact.hello;
    saved_state saved = {0};
    if (size >= sizeof saved)
        memcpy(&saved, state, sizeof saved);
    if (memcmp(saved.magic, magic, sizeof magic) != 0)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "this is not the state of a daemon's job");
    if (saved.version != STATE_VERSION)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "the job's state has version %" PRIu32
                       ", and this Headrace reads version %d; "
                       "upgrade Headrace",
                       saved.version, STATE_VERSION);
    if (saved.crc != crc_of(state, size) || saved.items > HR_MAX_ITEMS ||
        size != sizeof saved + set_bytes(saved.items) || !saved.epoch ||
        saved.epoch >= HR_MAX_EPOCH)
        return HR_FAIL(error, HR_ERROR_ARGUMENT, "the job's state is damaged");
    if (saved.identity != client->welcome.identity)
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "the job's state is of another dataset, order or seed than %s serves",
                       client->contact.address.url);
    if (saved.items && (saved.rank != hello->rank || saved.ranks != hello->ranks))
        return HR_FAIL(error, HR_ERROR_ARGUMENT,
                       "the job's state is from within an epoch of rank %" PRIu64 " of %" PRIu64
                       ", and this is rank %" PRIu64 " of %" PRIu64
                       "; save and load each rank's own",
                       saved.rank, saved.ranks, hello->rank, hello->ranks);
    *progress = (hr_progress){saved.epoch, saved.mark, saved.checksum, saved.items, NULL, false, 0};
    if (saved.items && !(progress->had = malloc(set_bytes(saved.items))))
        return HR_FAIL(error, HR_ERROR_MEMORY, "no memory for the job's state");
    if (saved.items)
        memcpy(progress->had, (const char *)state + sizeof saved, set_bytes(saved.items));
    return HR_OK;
}
